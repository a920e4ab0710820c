"""Writes grouped convolutions as dense ones."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.trials import Trials, zero_weights

_NARROWEST_PART = 64
"""Below this many channels, another NPU pass costs more than multiplying by zeros."""


@dataclass(frozen=True)
class LowerGroups(Rewrite):
    """Replace a grouped Conv, or a depthwise one with a depth multiplier, with block-diagonal dense ones.

    A wide one is first split into parts of at least 64 channels, where the target takes those, so that few
    of the weights are zeros.
    """

    name = "lower-groups"
    fidelity = Fidelity.EXACT
    pattern = op("Conv", "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        conv = Convolution.of(match.node)
        if conv is None or conv.group == 1 or conv.is_depthwise:
            return None
        count = self._part_count(Trials.at(match), conv, match["x"])
        conv = conv.regrouped(count)
        images = build.split(match["x"], 1, [conv.input_count // count] * count)
        parts = zip(images, np.split(conv.weights, count), np.split(conv.offsets, count), strict=True)
        return build.concat([replace(conv, weights=w, bias=b, group=1).apply(build, x) for x, w, b in parts], 1)

    def _part_count(self, trials: Trials, conv: Convolution, image: Tensor) -> int:
        for count in range(min(conv.group, conv.input_count // _NARROWEST_PART), 1, -1):
            if conv.group % count == 0 and trials.accepts(image.shape, partial(_in_parts, conv, count)):
                return count
        return 1


def _in_parts(conv: Convolution, count: int, build: Builder, image: Tensor) -> Tensor:
    """Only the channels matter here: a later pass sees to the kernel."""
    part = Convolution(zero_weights(conv.output_count // count, conv.input_count // count, 1, 1))
    images = build.split(image, 1, [part.input_count] * count)
    return build.concat([part.apply(build, each) for each in images], 1)
