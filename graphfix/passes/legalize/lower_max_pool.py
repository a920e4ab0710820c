"""Builds any max pool from the few stride-2 ones that the NPU has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, repeat_edges, repeat_pixels
from graphfix.ir.nodes import Tensor, is_feature_map
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import NO_PADS, Window
from graphfix.passes.base import Fidelity, Rewrite

_MAX_STEPS = 32


@dataclass(frozen=True)
class LowerMaxPool(Rewrite):
    """Replace a max pool of any size, stride and padding with 2x2 and 3x3 pools of stride 2.

    Padding becomes repeated edges, which never change a maximum, whatever the int8 zero point.
    Doubling the image and pooling it 3x3 with stride 2 gives the 2x2 pool of stride 1, and k - 1 of
    those give the k x k one. `widest_input` is the widest image that the NPU's 3x3 pool takes.
    """

    name = "lower-max-pool"
    fidelity = Fidelity.EXACT
    pattern = op(("MaxPool", "GlobalMaxPool"), "x")
    only_where_unsupported = True
    widest_input: int = 417

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        image = match["x"]
        if not is_feature_map(image) or len(match.node.outputs) > 1:
            return None
        window = Window.of(match.node)
        if self._is_basic(window) and match.node.op == "MaxPool":
            return None
        if window.output == (1, 1) and window.tight_pads == NO_PADS and window.dilations == (1, 1):
            while max(image.shape[2:]) > 1:  # Halving reaches one pixel in few steps.
                image = repeat_edges(build, image, (0, 0, image.shape[2] % 2, image.shape[3] % 2))
                image = _pool(build, image, 2)
            return image
        if window.dilations != (1, 1) or max(window.kernel) > _MAX_STEPS:
            match.decline(f"it is dilated, or wider than {_MAX_STEPS}")
        side, last = min(window.kernel), 1
        if window.strides == (2, 2) and side > 1:
            last = 3 if side > 2 and window.size[1] + window.kernel[1] <= self.widest_input else 2
        top, left, bottom, right = window.tight_pads
        # A doubled image's pool may overhang at the end, which stands in for that much padding.
        overhangs = max(min(bottom, right, side - last), 0) if self._can_double(window) else 0
        image = repeat_edges(build, image, (top, left, bottom - overhangs, right - overhangs))
        for step in range(side - last):
            if self._can_double(window):
                short = 0 if step < overhangs else 1
                doubled = repeat_pixels(build, image, (2 * image.shape[2] - short, 2 * image.shape[3] - short))
                image = _pool(build, doubled, 3, overhang=1 - short)
            else:
                image = _max_of_neighbours(build, _max_of_neighbours(build, image, 0), 1)
        for axis in (0, 1):
            for _ in range(window.kernel[axis] - side):
                image = _max_of_neighbours(build, image, axis)
        if last > 1:
            return _pool(build, image, last)
        if window.strides == (1, 1):
            return image
        return Convolution.depthwise(np.ones((1, 1)), image.shape[1], window.strides).apply(build, image)

    def _can_double(self, window: Window) -> bool:
        return 2 * (window.size[1] + window.kernel[1]) <= self.widest_input

    def _is_basic(self, window: Window) -> bool:
        if window.strides != (2, 2) or window.dilations != (1, 1) or window.pads != window.tight_pads:
            return False
        if window.kernel == (3, 3):
            fits = min(window.size) >= 3 and window.size[1] <= self.widest_input
            return fits and window.pads in (NO_PADS, (0, 0, 1, 1))
        return window.kernel == (2, 2) and window.pads == NO_PADS


def _pool(build: Builder, image: Tensor, side: int, overhang: int = 0) -> Tensor:
    return build.op("MaxPool", image, kernel_shape=[side, side], strides=[2, 2], pads=[0, 0, overhang, overhang])


def _max_of_neighbours(build: Builder, image: Tensor, axis: int) -> Tensor:
    """max(a, b) = a + relu(b - a) along one axis, which gets one shorter."""
    shape, channels = ((2, 1), (1, 2))[axis], image.shape[1]
    first = Convolution.depthwise(np.reshape([1, 0], shape), channels).apply(build, image)
    rise = Convolution.depthwise(np.reshape([-1, 1], shape), channels).apply(build, image)
    return build.op("Add", first, build.op("Relu", rise))
