"""Writes grouped convolutions as dense ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite

_ALIGNMENT = 16
_NARROWEST_PART = 64
"""Below this many channels, another NPU pass costs more than multiplying by zeros."""


@dataclass(frozen=True)
class LowerGroups(Rewrite):
    """Replace a grouped Conv, or a depthwise one with a depth multiplier, with block-diagonal dense ones.

    A wide one is first split into parts of at least 64 channels, so that few of the weights are zeros.
    """

    name = "lower-groups"
    fidelity = Fidelity.EXACT
    pattern = op("Conv", "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        conv = Convolution.of(match.node)
        if conv is None or conv.group == 1 or conv.is_depthwise:
            return None
        count = max(parts for parts in range(1, conv.group + 1) if parts == 1 or _splits_well(conv, parts))
        conv = conv.regrouped(count)
        images = build.split(match["x"], 1, [conv.input_count // count] * count)
        parts = zip(images, np.split(conv.weights, count), np.split(conv.offsets, count), strict=True)
        return build.concat([replace(conv, weights=w, bias=b, group=1).apply(build, x) for x, w, b in parts], 1)


def _splits_well(conv: Convolution, parts: int) -> bool:
    widths = (conv.input_count // parts, conv.output_count // parts)
    return conv.group % parts == 0 and widths[0] >= _NARROWEST_PART and all(w % _ALIGNMENT == 0 for w in widths)
