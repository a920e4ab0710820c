"""Builds a convolution of any geometry from the ones that the NPU has."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, crop
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import NO_PADS, Pads, Pair, Window, pads_of, pair
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class LowerConv(Rewrite):
    """Give each Conv a kernel, stride and padding that the NPU takes.

    Zeros grow the kernel to the next of `kernel_sizes`, which mends most sizes, paddings and dilations
    at no cost. Failing that, other strides become subsampling, larger kernels a sum of tiles, and other
    paddings convolutions that only move the image. `widest_strided` is the largest kernel at stride 2.
    """

    name = "lower-conv"
    fidelity = Fidelity.EXACT
    pattern = op("Conv", "x")
    only_where_unsupported = True
    kernel_sizes: tuple[int, ...] = (1, 2, 3, 5, 7, 9)
    widest_strided: int = 7

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        conv, image = Convolution.of(match.node), match["x"]
        if conv is None or not (conv.group == 1 or conv.is_depthwise):
            return None
        if conv.dilations == (1, 1) and conv.strides in ((1, 1), (2, 2)):
            grown = self._grown(conv, image)
            if grown is not None and (grown.kernel, grown.pads) == (conv.kernel, conv.pads):
                return None
        return self._lower(build, conv.undilated(), image)

    def _lower(self, build: Builder, conv: Convolution, image: Tensor) -> Tensor:
        window = conv.window(image)
        if conv.strides not in ((1, 1), (2, 2)):
            stride = 2 if conv.strides[0] % 2 == conv.strides[1] % 2 == 0 else 1
            rest = pair(step // stride for step in conv.strides)
            dense = self._lower(build, replace(conv, strides=(stride, stride)), image)
            return self._subsample(build, dense, rest, window.output)
        if max(conv.kernel) > self._sizes(conv)[-1]:
            return self._sum_of_tiles(build, conv, image)
        grown = self._grown(conv, image)
        if grown is not None:
            return grown.apply(build, image)
        # No kernel has this padding: pad the image itself, for the smallest kernel that holds the weights.
        kernel = self._kernels(conv)[0]
        extra = [new - old for new, old in zip(kernel, conv.kernel, strict=True)]
        top, left, bottom, right = window.tight_pads
        framed = self._reframe(build, image, (top, left, bottom + extra[0], right + extra[1]))
        weights = np.pad(conv.weights, ((0, 0), (0, 0), (0, extra[0]), (0, extra[1])))
        return replace(conv, weights=weights, pads=NO_PADS).apply(build, framed)

    def _sizes(self, conv: Convolution) -> list[int]:
        if conv.strides == (1, 1):
            return sorted(self.kernel_sizes)
        return sorted(size for size in self.kernel_sizes if conv.is_depthwise < size <= self.widest_strided)

    def _kernels(self, conv: Convolution) -> list[Pair]:
        """The supported kernels that hold this one, smallest first."""
        kernels = [
            (rows, columns)
            for rows, columns in product(self._sizes(conv), repeat=2)
            if rows >= conv.kernel[0] and columns >= conv.kernel[1] and (rows == columns or not conv.is_depthwise)
        ]
        return sorted(kernels, key=lambda kernel: kernel[0] * kernel[1])

    def _grown(self, conv: Convolution, image: Tensor) -> Convolution | None:
        """The same function as one supported convolution, by zeros around the weights."""
        window = conv.window(image)
        for kernel in self._kernels(conv):
            candidate = Window(window.size, kernel, conv.strides)
            for pads in sorted(candidate.standard_pads(), key=lambda pads: pads != conv.pads):
                before = [pads[axis] - conv.pads[axis] for axis in (0, 1)]
                margins = [(b, kernel[axis] - conv.kernel[axis] - b) for axis, b in enumerate(before)]
                if min(map(min, margins)) >= 0 and replace(candidate, pads=pads).output == window.output:
                    return replace(conv, weights=np.pad(conv.weights, ((0, 0), (0, 0), *margins)), pads=pads)
        return None

    def _sum_of_tiles(self, build: Builder, conv: Convolution, image: Tensor) -> Tensor:
        pads, widest = conv.window(image).tight_pads, self._sizes(conv)[-1]
        used = np.abs(conv.weights).max(axis=(0, 1)) > 0
        tiles: list[Tensor] = []
        for rows, columns in product(_runs(used.any(axis=1), widest), _runs(used.any(axis=0), widest)):
            tile_pads = pads_of(
                (pads[0] - rows.start, pads[2] - (conv.kernel[0] - rows.stop)),
                (pads[1] - columns.start, pads[3] - (conv.kernel[1] - columns.stop)),
            )
            tile = replace(conv, weights=conv.weights[:, :, rows, columns], pads=tile_pads)
            tiles.append(self._lower(build, replace(tile, bias=None) if tiles else tile, image))
        return reduce(lambda total, tile: build.op("Add", total, tile), tiles)

    def _reframe(self, build: Builder, image: Tensor, pads: Pads) -> Tensor:
        """Pad with zeros, or crop where a pad is negative."""
        channels, reach = image.shape[1], max(self.kernel_sizes) // 2
        top, left, bottom, right = pads
        # A 2x2 kernel padded on every side is the one form whose output is larger than its input.
        while max(top + bottom, left + right) > 0:
            down, across = int(top > 0), int(left > 0)
            kernel = np.zeros((2, 2))
            kernel[1 - down, 1 - across] = 1
            image = Convolution.depthwise(kernel, channels, pads=(1, 1, 1, 1)).apply(build, image)
            top, bottom, left, right = top - down, bottom - (1 - down), left - across, right - (1 - across)
        while max(top, left, bottom, right) > 0:
            down = min(top, reach) if top > 0 else -min(max(bottom, 0), reach)
            across = min(left, reach) if left > 0 else -min(max(right, 0), reach)
            half = max(abs(down), abs(across))
            kernel = np.zeros((2 * half + 1, 2 * half + 1))
            kernel[half - down, half - across] = 1
            image = Convolution.depthwise(kernel, channels, pads=(half, half, half, half)).apply(build, image)
            top, bottom, left, right = top - down, bottom + down, left - across, right + across
        return crop(build, image, [-top, -left, -bottom, -right])

    def _subsample(self, build: Builder, image: Tensor, steps: Pair, size: Pair) -> Tensor:
        """Keep every `steps`-th row and column, from the first."""
        channels = image.shape[1]
        while steps[0] % 2 == steps[1] % 2 == 0:
            image = self._lower(build, Convolution.depthwise(np.ones((1, 1)), channels, (2, 2)), image)
            steps = (steps[0] // 2, steps[1] // 2)
        steps = pair(step if count > 1 else 1 for step, count in zip(steps, size, strict=True))
        height, width = size[0] * steps[0], size[1] * steps[1]
        image = self._reframe(build, image, (0, 0, height - image.shape[2], width - image.shape[3]))
        if steps[0] > 1:  # Lay each group of rows end to end, and keep the first.
            image = build.op("Reshape", image, [1, channels, size[0], steps[0] * width])
            image = crop(build, image, [0, 0, 0, (steps[0] - 1) * width])
        if steps[1] > 1:
            image = build.op("Reshape", image, [1, channels, size[0] * size[1], steps[1]])
            image = build.op("Reshape", crop(build, image, [0, 0, 0, steps[1] - 1]), [1, channels, *size])
        return image


def _runs(used: np.ndarray, widest: int) -> list[slice]:
    """Spans of at most `widest` taps that cover every used one."""
    runs: list[slice] = []
    for tap in np.flatnonzero(used).tolist() or [0]:
        if runs and tap - runs[-1].start < widest:
            runs[-1] = slice(runs[-1].start, tap + 1)
        else:
            runs.append(slice(tap, tap + 1))
    return runs
