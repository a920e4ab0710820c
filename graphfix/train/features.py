"""Pairs the student's feature maps with the teacher's, though passes have scaled, moved and removed channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import clip_bounds, element_count, is_feature_map, kind
from graphfix.train.stages import FloatStage
from graphfix.train.student import Student

_LEAST_CORRELATION = 0.3
_FEWEST_PIXELS = 100
_SHARE_OF_VALUES, _FEW_VALUES = 0.25, 10**5
"""Comparing all features nearly doubles a step's time, and those on large maps add the least."""


def candidates(teacher: Network, student: Student) -> dict[str, str]:
    """For each activation, sum or unactivated layer of the student, the teacher's tensor that it stands for.

    In a large network, only those on the smallest maps.
    """
    makers, found = {node.name: node for node in teacher.nodes}, {}
    for network in (module.network for module in student.modules if isinstance(module, FloatStage)):
        for node in network.nodes:
            own, maker = node.outputs[0], makers.get(network.provenance.origin(node))
            is_layer = Convolution.of(node) is not None or kind(node) in ("Add", "Mul", "LeakyRelu", "HardSwish")
            is_activated = any(
                clip_bounds(reader) or kind(reader) in ("LeakyRelu", "Sigmoid") for reader in own.outputs
            )
            if maker is None or not (is_layer or clip_bounds(node)) or is_activated:
                continue
            theirs = maker.outputs[0]
            if is_feature_map(theirs) and [theirs.shape[0], *theirs.shape[2:]] == [own.shape[0], *own.shape[2:]]:
                found[theirs.name] = own.name
    tensors = teacher.tensors()
    smallest = sorted(found, key=lambda name: math.prod(tensors[name].shape[2:]))
    totals = np.cumsum([0, *(element_count(tensors[name]) for name in smallest)])
    count = np.count_nonzero(totals[1:] <= max(_SHARE_OF_VALUES * totals[-1], _FEW_VALUES))
    return {found[theirs]: theirs for theirs in smallest[:count]}


@dataclass(frozen=True)
class Feature:
    """The student's map should be `gain * theirs[channels] + offset`."""

    own: str
    theirs: str
    channels: torch.Tensor | None
    """None where they are all there, in order."""
    gain: torch.Tensor
    offset: torch.Tensor
    weight: torch.Tensor

    @classmethod
    def fitted(
        cls, own: str, theirs: str, got: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor]
    ) -> Feature | None:
        """From some pixels of each, as [channels, pixels]. None if the two do not hold the same thing."""
        x, y = torch.cat(list(got), 1), torch.cat(list(wanted), 1)
        if x.shape[1] < _FEWEST_PIXELS:  # Too few to tell channels apart.
            return None
        (x_spread, x_mean), (y_spread, y_mean) = torch.std_mean(x, 1), torch.std_mean(y, 1)
        correlations = (
            (x - x_mean[:, None]) @ (y - y_mean[:, None]).T / (x.shape[1] * x_spread[:, None] * y_spread + 1e-20)
        )
        in_order = len(x) == len(y) and correlations.diagonal().median() > _LEAST_CORRELATION
        channels = torch.arange(len(x), device=x.device) if in_order else correlations.argmax(1)
        is_matched = correlations.gather(1, channels[:, None])[:, 0] > _LEAST_CORRELATION
        if is_matched.float().mean() < 0.5:
            return None
        gain = torch.where(is_matched, x_spread / (y_spread[channels] + 1e-20), 1.0)
        # Errors count in the teacher's units, which its next layer was trained for.
        weight = is_matched / (gain.square() * y_spread.square().sum())
        by_channel = (values[None, :, None, None] for values in (gain, x_mean - gain * y_mean[channels], weight))
        return cls(own, theirs, None if in_order else channels, *by_channel)

    def errors(self, got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """For each pixel."""
        wanted = wanted if self.channels is None else wanted[:, self.channels]
        difference = got - torch.addcmul(self.offset, wanted, self.gain).contiguous(memory_format=torch.channels_last)
        return torch.nn.functional.conv2d(difference.square(), self.weight)
