"""The processes that train together: one, or all those that `torchrun` started."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    rank: int
    size: int
    device: torch.device

    def average(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if self.size == 1:
            return list(tensors)
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
        distributed.all_reduce(flat)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def from_first(self, value: Value) -> Value:
        """The first process's value, on every process."""
        held = [value]
        if self.size > 1:
            distributed.broadcast_object_list(held)
        return held[0]


@contextmanager
def joined() -> Iterator[Team]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        yield Team(0, 1, device)
        return
    is_ours = not distributed.is_initialized()
    if is_ours:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        if is_ours:
            distributed.destroy_process_group()
