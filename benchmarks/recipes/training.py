"""Trains a recipe's source model with its labels."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor
from trainable import Trainable

Lesson = Callable[[int], tuple[Tensor, Callable[[Sequence[Tensor]], Tensor]]]
"""For a step's number: a batch, and the loss of its outputs."""
_SECONDS_UNSAVED, _WARM_UP, _MOMENTUM = 60, 0.02, 0.9
_WIDEST = 128
"""Of a matrix's shorter side. To make a wider one orthogonal takes longer than a step."""


def train(network: Trainable, lesson: Lesson, steps: int, rate: float, checkpoint: Path) -> onnx.ModelProto:
    """At a rate that rises quickly, and later falls to 0. It goes on from `checkpoint`, if there is one."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network.to(device, memory_format=torch.channels_last).train()
    parts, first, losses = [network, *(optimizers := _optimizers(network))], 0, []
    if checkpoint.exists():
        first, *states = torch.load(checkpoint, device)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    has_bfloat16, saved = device.type == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16"), time.monotonic()
    for step in range(first, steps):
        images, loss_of = lesson(step)
        with torch.autocast(device.type, torch.bfloat16, bool(has_bfloat16)):
            outputs = network(images.to(device))
        loss = loss_of([output.cpu() for output in outputs])
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        now = rate * min((step + 1) / math.ceil(_WARM_UP * steps), 2 * (1 - step / steps), 1)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = now * group["factor"]
            optimizer.step()
        losses.append(loss.item())
        if time.monotonic() - saved > _SECONDS_UNSAVED or step + 1 == steps:
            torch.save((step + 1, *(part.state_dict() for part in parts)), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
            print(f"step {step + 1} of {steps}: loss {np.mean(losses):.4f}", flush=True)
            saved, losses = time.monotonic(), []
    return network.as_onnx()


def _optimizers(network: Trainable) -> list[torch.optim.Optimizer]:
    adam, muon = [], []
    for layer in network.layers():
        for values in (each for each in layer.parameters if each.requires_grad):
            inputs = values[0].numel()
            if values.ndim == 1 or values.shape[1] == 1:
                adam.append({"params": values, "factor": 3.0})
            elif layer.is_last or min(len(values) // layer.groups, inputs) > _WIDEST:
                # All the weights of a filter move at once, and no batch norm holds a last layer's sum back.
                adam.append({"params": values, "factor": 0.15 if layer.is_last else 8 / inputs**0.5})
            else:
                muon.append({"params": values, "factor": 5.0, "groups": layer.groups})
    return [torch.optim.Adam(adam, betas=(_MOMENTUM, 0.98), fused=True), _Muon(muon, {})]


class _Muon(torch.optim.Optimizer):
    """Each step is a nearly orthogonal matrix, as in Jordan et al. (2024). torch's own takes no grouped filters."""

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            (weights,) = group["params"]
            mean = self.state[weights].setdefault("mean", torch.zeros_like(weights)).lerp_(weights.grad, 1 - _MOMENTUM)
            blocks = weights.grad.lerp(mean, _MOMENTUM).flatten(1).unflatten(0, (group["groups"], -1))
            is_tall = blocks.shape[1] > blocks.shape[2]
            move = _orthogonal(blocks.mT).mT if is_tall else _orthogonal(blocks)
            weights.sub_(move.reshape(weights.shape), alpha=group["lr"])


def _orthogonal(wide: Tensor) -> Tensor:
    """By Newton and Schulz's iteration, with the paper's factors."""
    wide = wide / (wide.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = wide @ wide.mT
        wide = 3.4445 * wide + (2.0315 * gram @ gram - 4.775 * gram) @ wide
    return wide
