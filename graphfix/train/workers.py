"""The workers that train together: the threads of one process, or of each process that `torchrun` started."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from graphfix.errors import GraphfixError
from graphfix.ir.cores import chosen_jobs

Value = TypeVar("Value")

_THREADS = (2, 16)
"""On a CPU each thread has samples of its own, since small layers split badly between cores."""


@dataclass(frozen=True)
class Workers:
    rank: int
    size: int
    device: torch.device
    threads: Executor
    shares: int
    """Into how many parts a step is split, which run side by side."""
    patient_group: Any = None
    """The same processes, for a wait that may take hours."""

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

    def wait_for_first(self, value: Any) -> Any:
        """As `from_first`, however long that process takes to have it."""
        held = [value]
        try:
            if self.size > 1:
                distributed.broadcast_object_list(held, group=self.patient_group)
        except RuntimeError as error:
            raise GraphfixError("the first process ended without a build; its own message says why") from error
        return held[0]


@contextmanager
def joined() -> Iterator[Workers]:
    device, usual = _device(), torch.get_num_threads()
    cores = chosen_jobs() or usual
    is_launched = distributed.is_torchelastic_launched()
    is_ours = is_launched and not distributed.is_initialized()
    if is_ours:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, size = (distributed.get_rank(), distributed.get_world_size()) if is_launched else (0, 1)
    patient = distributed.new_group(backend="gloo", timeout=timedelta(days=7)) if size > 1 else None
    shares = min(max(cores, _THREADS[0]), _THREADS[1])
    torch.set_num_threads(max(cores // shares, 1))
    try:
        with ThreadPoolExecutor(min(cores, shares), initializer=_use, initargs=(device,)) as threads:
            yield Workers(rank, size, device, threads, shares if device.type == "cpu" else 1, patient)
    finally:
        torch.set_num_threads(usual)
        if is_ours:
            distributed.destroy_process_group()


def _device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        raise GraphfixError(f"torchrun started more processes on this machine than it has GPUs ({count})")
    return _use(torch.device("cuda", index))


def _use(device: torch.device) -> torch.device:
    """The current GPU is a setting of each thread."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
