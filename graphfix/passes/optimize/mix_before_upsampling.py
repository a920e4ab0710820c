"""Spares the NPU the copies of a Concat after upsampling."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, repeat_pixels
from graphfix.ir.nodes import Tensor, axis_of, kind, producer
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import repeats_pixels
from graphfix.ir.windows import pair
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class MixBeforeUpsampling(Rewrite):
    """Split a 1x1 convolution over an upsampled map and a skip connection in two, and upsample after the first.

    The Concat goes, an Add comes, and fewer channels are upsampled.
    """

    name = "mix-before-upsampling"
    fidelity = Fidelity.EXACT
    pattern = op("Conv", op("Concat", "first", "second"))

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        conv, joined, network = Convolution.of(match.node), match.node.inputs[0], match.network
        if conv is None or (conv.kernel, conv.strides, conv.group) != ((1, 1), (1, 1), 1) or any(conv.pads):
            return None
        parts = list(joined.inputs[0].inputs)
        makers = [producer(part) if network.sole_consumer(part) else None for part in parts]
        is_doubled = [maker is not None and kind(maker) == "Resize" and repeats_pixels(maker, 2) for maker in makers]
        if is_doubled not in ([True, False], [False, True]) or axis_of(joined.inputs[0]) != 1:
            return None
        if network.sole_consumer(joined) is None:
            return None
        small, weights = is_doubled.index(True), np.split(conv.weights, [parts[0].shape[1]], axis=1)
        mixed = Convolution(weights[small]).apply(build, parts[small].inputs[0].inputs[0])
        skip = replace(conv, weights=weights[1 - small]).apply(build, parts[1 - small])
        return build.op("Add", repeat_pixels(build, mixed, pair(joined.shape[2:])), skip)
