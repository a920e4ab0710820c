"""How a tensor with any number of axes is held as a feature map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.lines import with_size
from graphfix.ir.movement import RESHAPES, only_moves
from graphfix.ir.nodes import Node, Tensor, element_count, is_feature_map
from graphfix.ir.windows import TO_NCHW, TO_NHWC


@dataclass(frozen=True)
class Layout:
    """The tensor's elements, in order, are those of a feature map of this shape: in NHWC order, or else in NCHW.

    Any layout with the right number of elements gives right results. A poor one only leaves data to be moved.
    """

    shape: tuple[int, ...]
    is_channels_last: bool = False
    image: Tensor | None = None
    """That feature map, if the graph has it."""

    @classmethod
    def of_image(cls, image: Tensor, is_channels_last: bool = False) -> Layout:
        return cls(tuple(image.shape), is_channels_last, image)

    @classmethod
    def channels_first(cls, shape: Sequence[int]) -> Layout:
        """With five axes, the depth joins the channels."""
        sides = [1, 1, *shape[2:]]
        return cls((shape[0], math.prod([shape[1], *sides[:-2]]), *sides[-2:]))

    @classmethod
    def channels_last(cls, shape: Sequence[int]) -> Layout:
        rows = math.prod(shape[:-1])
        height = max(side for side in range(1, math.isqrt(rows) + 1) if rows % side == 0)
        if len(shape) == 4 and shape[0] == 1:
            height = shape[1]
        return cls((1, shape[-1], height, rows // height), True)

    @property
    def pixels(self) -> int:
        return self.shape[2] * self.shape[3]

    def channel_axis(self, shape: Sequence[int]) -> int | None:
        """The axis of a tensor in this layout that is just its channels."""
        after = 1 if self.is_channels_last else self.pixels
        found = [a for a, size in enumerate(shape) if size == self.shape[1] and math.prod(shape[a + 1 :]) == after]
        return max(found, key=lambda axis: axis if self.is_channels_last else -abs(axis - 1), default=None)

    def resized(self, before: Sequence[int], after: Sequence[int]) -> Layout | None:
        """For a tensor whose axes mean the same, but have other sizes."""
        axis = self.channel_axis(before)
        if axis is None or len(before) != len(after):
            return None
        batch, pixels = self.shape[0], math.prod(after) // after[axis] // self.shape[0]
        if math.prod(after) != batch * after[axis] * pixels or (batch > 1 and after[0] != before[0]):
            return None
        if not self.is_channels_last and math.prod(after[:axis]) != batch:
            return None
        sides = [size for at, size in enumerate(after) if at != axis][-2:]
        size = self.shape[2:] if pixels == self.pixels else sides if len(after) > 3 else (1, pixels)
        return Layout(
            (batch, after[axis], *(size if math.prod(size) == pixels else (1, pixels))), self.is_channels_last
        )

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """Values of the tensor's shape as a feature map, less the axes along which they do not change."""
        if self.is_channels_last:
            values = values.reshape([self.shape[axis] for axis in TO_NHWC]).transpose(TO_NCHW)
        values = values.reshape(self.shape)
        for axis in (3, 2, 0, 1):
            if (values == (first := values.take([0], axis))).all():
                values = first
        return np.ascontiguousarray(values)

    def to_image(self, build: Builder, tensor: Tensor, known: Layout | None) -> Tensor:
        """`known` is the layout that the tensor already has."""
        is_in_order = known and (known.is_channels_last == self.is_channels_last or 1 in (self.pixels, self.shape[1]))
        if known and known.image and is_in_order and known.shape[:2] == self.shape[:2]:
            return with_size(build, known.image, *self.shape[2:])
        if self.is_channels_last and self.pixels > 1:
            return build.op("Transpose", _shaped(build, tensor, [self.shape[axis] for axis in TO_NHWC]), perm=TO_NCHW)
        return _shaped(build, tensor, self.shape)

    def to_tensor(self, build: Builder, shape: Sequence[int]) -> Tensor:
        assert self.image is not None
        is_turned = self.is_channels_last and (self.pixels > 1 or len(shape) == 4)
        return _shaped(build, build.op("Transpose", self.image, perm=TO_NHWC) if is_turned else self.image, shape)


def _shaped(build: Builder, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor if list(tensor.shape) == list(shape) else build.op("Reshape", tensor, list(shape))


def after_move(node: Node, result: Tensor, layout: Layout) -> Layout | None:
    """Of a result of a node that only moves data, from that of its input."""
    source = node.inputs[0]
    if not only_moves(node) or not element_count(result):
        return None
    if node.op in RESHAPES:
        keeps_channels = is_feature_map(result) and tuple(result.shape[:2]) == layout.shape[:2]
        return Layout.of_image(result) if keeps_channels and not layout.is_channels_last else layout
    if node.op != "Transpose":
        return layout.resized(source.shape, result.shape)
    order = [axis for axis in node.attrs.get("perm", range(len(source.shape))[::-1]) if source.shape[axis] > 1]
    if order == sorted(order):
        return layout
    axis = layout.channel_axis(source.shape)
    others = [each for each in order if each != axis]
    if axis not in order or others != sorted(others):
        return None
    if order[-1] == axis:
        return replace(layout, is_channels_last=True)
    is_first = math.prod(source.shape[each] for each in order[: order.index(axis)]) == layout.shape[0]
    return replace(layout, is_channels_last=False) if is_first else None
