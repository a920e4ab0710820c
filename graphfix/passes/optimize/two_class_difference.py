"""Halves what the CPU must read of a map with two classes."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, downstream
from graphfix.ir.nodes import Tensor, axis_of, element_count, kind
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import source_positions
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class TwoClassDifference(Rewrite):
    """Give the logits of two classes as their difference, where only a last Softmax or ArgMax over them reads them.

    The first class gets a constant zero. A map of under `least_pixels` is read so quickly that it stays as it is.
    """

    name = "two-class-difference"
    fidelity = Fidelity.EXACT
    pattern = op(("Conv", "ConvTranspose"), "x")
    least_pixels: int = 16384

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        conv, logits = Convolution.of(match.node), match.node.outputs[0]
        if conv is None or (conv.output_count, conv.group) != (2, 1) or element_count(logits) < 2 * self.least_pixels:
            return None
        if not _are_only_compared(match.network, logits):
            return None
        weights, bias = (np.diff(each, axis=0) for each in (conv.weights, conv.offsets))
        difference = replace(conv, weights=weights, bias=bias).apply(build, match["x"])
        return build.op("Concat", np.zeros(difference.shape, np.float32), difference, axis=1)


def _are_only_compared(network: Network, logits: Tensor) -> bool:
    axis = 1
    while reader := network.sole_consumer(logits):
        if kind(reader) in ("Softmax", "LogSoftmax", "ArgMax"):
            after = set(downstream([reader]))
            is_last = not any(Convolution.of(node) for node in network.nodes if node.name in after)
            return is_last and axis_of(reader, 0 if reader.op == "ArgMax" else -1) == axis
        if kind(reader) == "Transpose" and "perm" in reader.attrs:
            axis = list(reader.attrs["perm"]).index(axis)
        elif kind(reader) != "Resize" or axis != 1 or source_positions(reader) is None:
            return False
        logits = reader.outputs[0]
    return False
