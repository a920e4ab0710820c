"""Moves a resize's sampling to pixel centres, where a convolution can do it."""

from __future__ import annotations

from dataclasses import dataclass

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import source_positions
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.legalize.lower_resize import LARGEST_FACTOR


@dataclass(frozen=True)
class UnalignCorners(Rewrite):
    """Sample bilinear upsampling at pixel centres where the model aligned the corners.

    Aligned corners give every pixel its own weights, which no convolution has. The picture moves by
    less than half an input pixel, most at the borders.
    """

    name = "unalign-corners"
    fidelity = Fidelity.APPROXIMATE
    pattern = op("Resize", "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, image = match.node, match["x"]
        spelling = (node.attrs.get("mode"), node.attrs.get("coordinate_transformation_mode"))
        if spelling != ("linear", "align_corners") or source_positions(node) is None:
            return None
        shape, factors = list(node.outputs[0].shape), range(2, LARGEST_FACTOR + 1)
        if any(shape[2:] == [factor * (size - 1) + 1 for size in image.shape[2:]] for factor in factors):
            return None  # Every pixel then has the same weights, and lower-resize is exact.
        if not any(shape[2:] == [factor * size for size in image.shape[2:]] for factor in factors):
            match.decline(f"its factor is not a whole number up to {LARGEST_FACTOR}")
        return build.op("Resize", image, None, None, shape, mode="linear", coordinate_transformation_mode="half_pixel")
