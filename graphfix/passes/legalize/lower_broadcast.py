"""Writes broadcasting with operators that copy, since the NPU stretches no axis by itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, repeat_pixels
from graphfix.ir.gates import is_product
from graphfix.ir.nodes import Tensor, consumers, has_constant_parameters, is_feature_map, variables
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import source_positions
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class LowerBroadcast(Rewrite):
    """Stretch an axis of size 1 by concatenating copies, for a sum, an Expand, a Tile or a Resize.

    That keeps pooled context, as in ASPP, on the NPU. A gate is left small for a product on the CPU. With `gates`,
    for a target that multiplies tensors, it is spread to full size: from a single pixel, by doubling it.
    """

    name = "lower-broadcast"
    fidelity = Fidelity.EXACT
    pattern = op(("Add", "Sub", "Mul", "Expand", "Tile", "Resize"), "x")
    gates: bool = False

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, result = match.node, match.node.outputs[0]
        operands = variables(node)
        if node.op == "Mul" and not (self.gates and is_product(node)):
            return None
        if not all(map(is_feature_map, [*operands, result])) or all(t.shape == result.shape for t in operands):
            return None
        if not all(_stretches_to(tensor, result) for tensor in operands):
            if node.op != "Resize":  # That has passes of its own.
                match.decline("it stretches the batch, or an axis that is longer than 1")
            return None
        if node.op in ("Add", "Sub"):
            return build.like(node, *(_stretch(build, t, result) for t in operands))[0] if operands[1:] else None
        if node.op == "Mul":
            return build.like(node, *(_spread(build, tensor, result) for tensor in operands))[0]
        is_gate = any(map(is_product, consumers(result)))
        if is_gate and not self.gates:
            match.decline("it stretches a gate, whose product runs on the CPU")
        if not has_constant_parameters(node) or (node.op == "Resize" and not source_positions(node)):
            match.decline("its sizes are computed at run time, or it is not a plain resize")
        return (_spread if is_gate else _stretch)(build, operands[0], result)


def _stretches_to(tensor: Tensor, result: Tensor) -> bool:
    sizes = zip(tensor.shape, result.shape, strict=True)
    return tensor.shape[0] == result.shape[0] and all(size in (1, wanted) for size, wanted in sizes)


def _spread(build: Builder, image: Tensor, like: Tensor) -> Tensor:
    """Doublings stay in the NPU's own memory, where concatenations go through DRAM."""
    if list(image.shape[2:]) == [1, 1]:
        image = _doubled_to(build, image, *like.shape[2:])
    return _stretch(build, image, like)


def _doubled_to(build: Builder, pixel: Tensor, height: int, width: int) -> Tensor:
    """A doubling gives two even sides or two odd ones, of at least 2. A convolution drops a line that is left over."""
    if height == width == 1:
        return pixel
    half = -(-height // 2), -(-width // 2)
    size = (height, width) if height % 2 == width % 2 and min(height, width) > 1 else (2 * half[0], 2 * half[1])
    image = repeat_pixels(build, _doubled_to(build, pixel, *half), size)
    if size == (height, width):
        return image
    pads = (0, 0, height - size[0] + 1, width - size[1] + 1)
    return Convolution.depthwise(np.array([[1, 0], [0, 0]]), image.shape[1], pads=pads).apply(build, image)


def _stretch(build: Builder, image: Tensor, like: Tensor) -> Tensor:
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
