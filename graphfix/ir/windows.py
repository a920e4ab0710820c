"""The geometry of convolutions, pools and resizes, however the exporter spelt it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from graphfix.ir.nodes import Node, has_constant_parameters, kind, parameter

Pair = tuple[int, int]
Pads = tuple[int, int, int, int]
"""Top, left, bottom, right."""
SameForm = Literal["after", "before", "both"]
NO_PADS: Pads = (0, 0, 0, 0)
TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def pair(values: object) -> Pair:
    first, second = values  # type: ignore[misc]
    return int(first), int(second)  # type: ignore[has-type]


def pads_of(rows: Pair, columns: Pair) -> Pads:
    return rows[0], columns[0], rows[1], columns[1]


@dataclass(frozen=True)
class Window:
    """A kernel sliding over a padded image. For a ConvTranspose, the convolution that it transposes."""

    size: Pair
    kernel: Pair
    strides: Pair = (1, 1)
    pads: Pads = NO_PADS
    dilations: Pair = (1, 1)

    @classmethod
    def of(cls, node: Node) -> Window:
        """With `auto_pad`, `ceil_mode`, `output_shape` and `output_padding` turned into plain pads."""
        attrs = node.attrs
        image, result = node.inputs[0], node.outputs[0]
        if kind(node) == "ConvTranspose":
            image, result = result, image
        size = pair(image.shape[2:])
        if kind(node).startswith("Global"):
            return cls(size, size)
        kernel = pair(attrs.get("kernel_shape") or node.inputs[1].shape[2:])
        strides, dilations = pair(attrs.get("strides", (1, 1))), pair(attrs.get("dilations", (1, 1)))
        auto_pad = attrs.get("auto_pad", "NOTSET")
        given = attrs.get("pads", NO_PADS)
        if node.op == "Conv" and auto_pad == "NOTSET":  # By far the most asked for.
            return cls(size, kernel, strides, pads_of(given[::2], given[1::2]), dilations)
        window = cls(size, kernel, strides, NO_PADS, dilations)

        def axis_pads(axis: int) -> Pair:
            total = (result.shape[2 + axis] - 1) * window.strides[axis] + window.extent[axis] - size[axis]
            if kind(node) == "ConvTranspose":
                if not auto_pad.startswith("SAME") and "output_shape" not in attrs:
                    return given[axis], total - given[axis]
                split = max(total + attrs.get("output_padding", (0, 0))[axis], 0)
                before = split // 2 if auto_pad == "SAME_UPPER" else split - split // 2
                return before, total - before
            if auto_pad.startswith("SAME"):
                total = max(total, 0)
                before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
                return before, total - before
            return given[axis], max(given[axis + 2], total - given[axis])

        return replace(window, pads=pads_of(axis_pads(0), axis_pads(1)))

    @property
    def extent(self) -> Pair:
        return pair((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def output(self) -> Pair:
        return pair(
            (self.size[a] + self.pads[a] + self.pads[a + 2] - self.extent[a]) // self.strides[a] + 1 for a in (0, 1)
        )

    @property
    def tight_pads(self) -> Pads:
        """The pads that the last window ends on exactly; negative where it stops short of the edge."""
        bottom, right = (
            (self.output[a] - 1) * self.strides[a] + self.extent[a] - self.size[a] - self.pads[a] for a in (0, 1)
        )
        return self.pads[0], self.pads[1], bottom, right

    def same_pads(self, form: SameForm) -> Pads:
        """The pads that give ceil(size / stride) outputs. An odd one goes after, before, or on both sides."""

        def axis_pads(axis: int) -> Pair:
            size, stride = self.size[axis], self.strides[axis]
            total = max((-(-size // stride) - 1) * stride + self.extent[axis] - size, 0)
            less, more = total // 2, total - total // 2
            return {"after": (less, more), "before": (more, less), "both": (more, more)}[form]

        return pads_of(axis_pads(0), axis_pads(1))

    @property
    def tflite_padding(self) -> Literal["VALID", "SAME"] | None:
        return "VALID" if self.pads == NO_PADS else "SAME" if self.pads == self.same_pads("after") else None

    def standard_pads(self) -> list[Pads]:
        """No padding, and the three SAME forms."""
        return [NO_PADS, self.same_pads("after"), self.same_pads("both"), self.same_pads("before")]


def explicit_pads(node: Node) -> np.ndarray | None:
    """A Pad node's amounts: one row before and one after, one column an axis. None if they are computed."""
    if not has_constant_parameters(node):
        return None
    rank, axes = len(node.inputs[0].shape), parameter(node, 3)
    sides = np.zeros((2, rank), np.int64)
    sides[:, np.arange(rank) if axes is None else axes] = node.inputs[1].values.reshape(2, -1)
    return sides
