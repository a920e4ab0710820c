"""Moves a resize's sampling to pixel centres, where a convolution can do it."""

from dataclasses import dataclass

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, kind
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import source_positions
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.legalize.lower_resize import LARGEST_FACTOR

_FACTORS = range(2, LARGEST_FACTOR + 1)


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
        if not has_uneven_corners(node):
            return None
        shape = list(node.outputs[0].shape)
        if not any(shape[2:] == [factor * size for size in image.shape[2:]] for factor in _FACTORS):
            match.decline(f"its factor is not a whole number up to {LARGEST_FACTOR}")
        if not image.inputs and node.outputs[0].outputs:
            match.decline("it resizes an input, which the CPU can do exactly before the NPU starts")
        return build.op("Resize", image, None, None, shape, mode="linear", coordinate_transformation_mode="half_pixel")


def has_uneven_corners(node: Node) -> bool:
    """Whether it is a bilinear resize whose aligned corners give each pixel its own weights."""
    spelling = (kind(node), node.attrs.get("mode"), node.attrs.get("coordinate_transformation_mode"))
    if spelling != ("Resize", "linear", "align_corners") or source_positions(node) is None:
        return False
    before, after = node.inputs[0].shape[2:], list(node.outputs[0].shape[2:])
    return not any(after == [factor * (size - 1) + 1 for size in before] for factor in _FACTORS)
