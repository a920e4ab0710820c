"""Builds any max pool from the few stride-2 ones that the NPU has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, repeat_edges, repeat_pixels
from graphfix.ir.nodes import Tensor, is_feature_map
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import NO_PADS, Window, pair
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.trials import Trials

_MAX_STEPS = 32


@dataclass(frozen=True)
class LowerMaxPool(Rewrite):
    """Replace a max pool of any size, stride and padding with 2x2 and 3x3 pools of stride 2.

    Padding becomes repeated edges, which never change a maximum, whatever the int8 zero point.
    Doubling the image and pooling it 3x3 with stride 2 gives the 2x2 pool of stride 1, and k - 1 of
    those give the k x k one. Where the target refuses a 3x3 pool, or the image is wider than `widest_input`,
    differences and a Relu take its place.
    """

    name = "lower-max-pool"
    fidelity = Fidelity.EXACT
    pattern = op(("MaxPool", "GlobalMaxPool"), "x")
    only_where_unsupported = True
    widest_input: int = 417

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, image, trials = match.node, match["x"], Trials.at(match)
        if not is_feature_map(image) or len(node.outputs) > 1:
            match.decline("it is not a 2-D pool of float values without indices")
        window = Window.of(node)
        if node.op == "MaxPool" and self._is_basic(window) and _takes_pool(trials, image.shape, window.kernel[0]):
            return None
        is_global = window.output == (1, 1) and window.tight_pads == NO_PADS and window.dilations == (1, 1)
        if is_global and _takes_pool(trials, image.shape, 2):
            return _halved_to_one_pixel(build, image)
        if window.dilations != (1, 1) or max(window.kernel) > _MAX_STEPS:
            match.decline(f"it is dilated, or wider than {_MAX_STEPS}")
        side, last = min(window.kernel), self._last_side(trials, image, window)
        can_double = self._can_double(trials, image, window)
        top, left, bottom, right = window.tight_pads
        # A doubled image's pool may overhang at the end, which stands in for that much padding.
        overhangs = max(min(bottom, right, side - last), 0) if can_double else 0
        image = repeat_edges(build, image, (top, left, bottom - overhangs, right - overhangs))
        for step in range(side - last):
            if can_double:
                image = _doubled_and_pooled(build, image, overhang=1 if step < overhangs else 0)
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

    def _last_side(self, trials: Trials, image: Tensor, window: Window) -> int:
        """Of the pool of stride 2 that comes last; 1 if there is none."""
        if window.strides != (2, 2):
            return 1
        widest = 3 if window.size[1] + window.kernel[1] <= self.widest_input else 2
        sides = range(min(widest, *window.kernel), 1, -1)
        return next((side for side in sides if _takes_pool(trials, _padded_shape(image, window), side)), 1)

    def _can_double(self, trials: Trials, image: Tensor, window: Window) -> bool:
        shape = _padded_shape(image, window)
        return 2 * shape[3] <= self.widest_input and trials.accepts(shape, _doubled_and_pooled)

    def _is_basic(self, window: Window) -> bool:
        """Whether it is one of the pools that this pass writes."""
        if window.strides != (2, 2) or window.dilations != (1, 1) or window.pads != window.tight_pads:
            return False
        if window.kernel == (3, 3):
            fits = min(window.size) >= 3 and window.size[1] <= self.widest_input
            return fits and window.pads in (NO_PADS, (0, 0, 1, 1))
        return window.kernel == (2, 2) and window.pads == NO_PADS


def _padded_shape(image: Tensor, window: Window) -> list[int]:
    """No smaller than any padding makes it."""
    return [*image.shape[:2], *(size + side for size, side in zip(window.size, window.kernel, strict=True))]


def _takes_pool(trials: Trials, shape: Sequence[int], side: int) -> bool:
    """Of stride 2, on about this shape, with the last window ending at the edge."""
    sizes = [max(size + (size - side) % 2, side) for size in shape[2:]]
    return trials.accepts([*shape[:2], *sizes], partial(_pool, side=side))


def _halved_to_one_pixel(build: Builder, image: Tensor) -> Tensor:
    while max(image.shape[2:]) > 1:
        image = _pool(build, repeat_edges(build, image, (0, 0, image.shape[2] % 2, image.shape[3] % 2)), 2)
    return image


def _doubled_and_pooled(build: Builder, image: Tensor, overhang: int = 0) -> Tensor:
    """The 2x2 pool of stride 1."""
    size = pair(2 * side - 1 + overhang for side in image.shape[2:])
    return _pool(build, repeat_pixels(build, image, size), 3, overhang)


def _pool(build: Builder, image: Tensor, side: int, overhang: int = 0) -> Tensor:
    return build.op("MaxPool", image, kernel_shape=[side, side], strides=[2, 2], pads=[0, 0, overhang, overhang])


def _max_of_neighbours(build: Builder, image: Tensor, axis: int) -> Tensor:
    """max(a, b) = a + relu(b - a) along one axis, which gets one shorter."""
    shape, channels = ((2, 1), (1, 2))[axis], image.shape[1]
    first = Convolution.depthwise(np.reshape([1, 0], shape), channels).apply(build, image)
    rise = Convolution.depthwise(np.reshape([-1, 1], shape), channels).apply(build, image)
    return build.op("Add", first, build.op("Relu", rise))
