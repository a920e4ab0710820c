"""Writes broadcasting with operators that copy, since the NPU stretches no axis by itself."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, doubled
from graphfix.ir.gates import is_product
from graphfix.ir.nodes import Tensor, consumers, has_constant_parameters, is_feature_map, variables
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import repeats_pixels, sampling, source_positions
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class LowerBroadcast(Rewrite):
    """Stretch an axis of size 1 for a sum, an Expand, a Tile or a Resize.

    One pixel is doubled by resizes, which stay in the NPU's own memory. Otherwise copies are concatenated.
    That keeps pooled context, as in ASPP, on the NPU. A gate is left small, for the CPU or for `spread-gates`.
    """

    name = "lower-broadcast"
    fidelity = Fidelity.EXACT
    pattern = op(("Add", "Sub", "Expand", "Tile", "Resize"), "x")

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, result = match.node, match.node.outputs[0]
        operands = variables(node)
        if not all(map(is_feature_map, [*operands, result])) or all(t.shape == result.shape for t in operands):
            return None
        if node.op == "Resize" and sampling(node) == "asymmetric" and repeats_pixels(node, 2):
            return None
        if not all(stretches_to(tensor, result) for tensor in operands):
            if node.op != "Resize":  # That has passes of its own.
                match.decline("it stretches the batch, or an axis that is longer than 1")
            return None
        if node.op in ("Add", "Sub"):
            return build.like(node, *(stretched(build, t, result) for t in operands))[0] if operands[1:] else None
        if any(map(is_product, consumers(result))):
            match.decline("it stretches a gate, which the CPU needs no larger")
        if not has_constant_parameters(node) or (node.op == "Resize" and not source_positions(node)):
            match.decline("its sizes are computed at run time, or it is not a plain resize")
        return stretched(build, operands[0], result)


def stretches_to(tensor: Tensor, result: Tensor) -> bool:
    sizes = zip(tensor.shape, result.shape, strict=True)
    return tensor.shape[0] == result.shape[0] and all(size in (1, wanted) for size, wanted in sizes)


def stretched(build: Builder, image: Tensor, like: Tensor) -> Tensor:
    if list(image.shape[2:]) == [1, 1]:
        image = _doubled_to(build, image, *like.shape[2:])
    if image.shape[1] != like.shape[1]:
        image = Convolution.selecting(np.zeros(like.shape[1]), 1).apply(build, image)
    for axis in (2, 3):
        size, doublings = like.shape[axis], [image]
        if image.shape[axis] == size:
            continue
        while 2 ** len(doublings) <= size:
            doublings.append(build.concat([doublings[-1]] * 2, axis))
        image = build.concat([part for power, part in enumerate(doublings) if size >> power & 1], axis)
    return image


def _doubled_to(build: Builder, pixel: Tensor, height: int, width: int) -> Tensor:
    if height == width == 1:
        return pixel
    return doubled(build, _doubled_to(build, pixel, -(-height // 2), -(-width // 2)), (height, width))
