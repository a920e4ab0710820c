"""Writes average pools as depthwise convolutions."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, Tensor, is_feature_map
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import Window, pair
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.trials import Trials, zero_weights


@dataclass(frozen=True)
class LowerAveragePool(Rewrite):
    """Replace average and global average pools of any size with depthwise convolutions.

    Large pools halve the image until the target takes one kernel, of `kernel_sizes`, for the rest. The result
    gets its own int8 scale, which the NPU's own pools cannot give it, so those are replaced too, unless
    `keep_supported` is set.
    """

    name = "lower-average-pool"
    fidelity = Fidelity.EXACT
    pattern = op(("AveragePool", "GlobalAveragePool"), "x")
    kernel_sizes: tuple[int, ...] = (1, 2, 3, 5, 7, 9)
    keep_supported: bool = False

    @property
    def only_where_unsupported(self) -> bool:  # type: ignore[override]
        return self.keep_supported

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, image = match.node, match["x"]
        if not is_feature_map(image):
            match.decline("it is not a 2-D pool of float values")
        window, channels = Window.of(node), image.shape[1]
        if window.dilations != (1, 1):
            match.decline("it is dilated")
        if window.kernel == window.size and not any(window.pads):
            return self._global(build, Trials.at(match), image)
        kernel, strides = window.kernel, window.strides
        while not any(window.pads) and all(n % 2 == 0 for n in (*kernel, *strides)) and max(kernel) > 2:
            image = Convolution.depthwise(np.full((2, 2), 0.25), channels, (2, 2)).apply(build, image)
            kernel, strides = pair(n // 2 for n in kernel), pair(n // 2 for n in strides)
        mean = Convolution.depthwise(np.full(kernel, 1 / math.prod(kernel)), channels, strides, window.pads)
        image = mean.apply(build, image)
        for axis in (0, 1):
            runs = [(gain, len(list(run))) for gain, run in groupby(_border_gains(node, window, axis))]
            parts = build.split(image, 2 + axis, [length for _, length in runs])
            scaled = [build.affine(part, gain) for part, (gain, _) in zip(parts, runs, strict=True)]
            image = build.concat(scaled, 2 + axis)
        return image

    def _global(self, build: Builder, trials: Trials, image: Tensor) -> Tensor:
        channels, divisor = image.shape[1], float(image.shape[2] * image.shape[3])
        while not self._one_kernel_covers(trials, image):
            height, width = image.shape[2:]
            # Zeros pad an odd side, so keep each step a mean and settle the sum at the end.
            shrink = height * width / (-(-height // 2) * -(-width // 2))
            halve = Convolution.depthwise(np.full((2, 2), 1 / shrink), channels, (2, 2), (0, 0, height % 2, width % 2))
            image, divisor = halve.apply(build, image), divisor / shrink
        if image.shape[2] == 1:
            return image
        return Convolution.depthwise(np.full(image.shape[2:], 1 / divisor), channels).apply(build, image)

    def _one_kernel_covers(self, trials: Trials, image: Tensor) -> bool:
        _, channels, height, width = image.shape
        if height == width == 1:
            return True
        whole = Convolution(zero_weights(channels, 1, height, width), group=channels)
        return height == width and height in self.kernel_sizes and trials.accepts(image.shape, whole.apply)


def _border_gains(node: Node, window: Window, axis: int) -> list[float]:
    """For each output line, the kernel's length over the number of values that the pool counts."""
    size, length = window.size[axis], window.kernel[axis]
    starts = np.arange(window.output[axis]) * window.strides[axis] - window.pads[axis]
    low, high = 0, size
    if node.attrs.get("count_include_pad"):  # The overhang of ceil mode is never counted.
        automatic = node.attrs.get("auto_pad", "NOTSET").startswith("SAME")
        after = window.pads[axis + 2] if automatic else node.attrs.get("pads", (0, 0, 0, 0))[axis + 2]
        low, high = -window.pads[axis], size + after
    return (length / (np.minimum(starts + length, high) - np.maximum(starts, low))).tolist()
