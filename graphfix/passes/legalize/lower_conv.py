"""Builds a convolution of any geometry from the ones that the NPU has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, crop
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Declined, Match, op
from graphfix.ir.windows import NO_PADS, Pads, Pair, Window, pads_of, pair
from graphfix.passes.base import Fidelity, Rewrite
from graphfix.passes.legalize.dilations import by_shifts, without_idle_taps
from graphfix.passes.trials import Trials, zero_weights


@dataclass(frozen=True)
class LowerConv(Rewrite):
    """Give each Conv a kernel, stride and padding that the target takes.

    Zeros grow the kernel to the next size that it takes, which mends most sizes, paddings and dilations
    at no cost. Failing that, other strides become subsampling, larger kernels a sum of tiles, and other
    paddings convolutions that only move the image. A dilated kernel loses the taps that never touch the image. If it is
    still too wide, its taps become 1x1 convolutions that share their shifts. It tries `kernel_sizes`,
    at stride 2 up to `widest_strided`.
    """

    name = "lower-conv"
    fidelity = Fidelity.EXACT
    pattern = op("Conv", "x")
    only_where_unsupported = True
    kernel_sizes: tuple[int, ...] = (1, 2, 3, 5, 7, 9)
    widest_strided: int = 7

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        conv, image = Convolution.of(match.node), match["x"]
        if conv is None:
            match.decline("it is not a 2-D float convolution with constant weights")
        if conv.group > 1 and not conv.is_depthwise:
            match.decline("it is grouped, which lower-groups must mend first")
        lowering = _Lowering(self, build, Trials.at(match))
        if lowering.is_done(conv, image):
            return None
        if conv.dilations != (1, 1):
            conv = without_idle_taps(conv, image)
            if max(conv.window(image).extent) > max(self.kernel_sizes) and conv.dilations != (1, 1):
                return lowering.dilated(conv, image)
        return lowering.lower(conv.undilated(), image)


@dataclass
class _Lowering:
    options: LowerConv
    build: Builder
    trials: Trials
    answers: dict[object, bool] = field(default_factory=dict)

    def is_done(self, conv: Convolution, image: Tensor) -> bool:
        if conv.dilations != (1, 1) or conv.strides not in ((1, 1), (2, 2)):
            return False
        grown = self._grown(conv, image)
        return grown is not None and (grown.kernel, grown.pads) == (conv.kernel, conv.pads)

    def lower(self, conv: Convolution, image: Tensor) -> Tensor:
        window = conv.window(image)
        stride = 2 if self._can_halve(conv, image) else 1
        if conv.strides != (stride, stride):
            dense = self.lower(replace(conv, strides=(stride, stride)), image)
            return self._subsample(dense, pair(step // stride for step in conv.strides), window.output)
        if not self._sizes(conv, image):
            raise Declined(f"the target takes none of the kernel sizes {self.options.kernel_sizes}")
        if max(conv.kernel) > self._sizes(conv, image)[-1]:
            return self._sum_of_tiles(conv, image)
        grown = self._grown(conv, image)
        if grown is not None:
            return grown.apply(self.build, image)
        # No kernel has this padding: pad the image itself, for the smallest kernel that holds the weights.
        kernel = next(self._kernels(conv, image))
        extra = [new - old for new, old in zip(kernel, conv.kernel, strict=True)]
        top, left, bottom, right = window.tight_pads
        framed = self._reframe(image, (top, left, bottom + extra[0], right + extra[1]))
        weights = np.pad(conv.weights, ((0, 0), (0, 0), (0, extra[0]), (0, extra[1])))
        return replace(conv, weights=weights, pads=NO_PADS).apply(self.build, framed)

    def dilated(self, conv: Convolution, image: Tensor) -> Tensor:
        stacks = self.trials.accepts(image.shape, lambda build, x: build.concat([x, x], 1))
        size = conv.window(image).output
        dense = by_shifts(self.build, replace(conv, strides=(1, 1)), image, stacks=stacks)
        return dense if conv.strides == (1, 1) else self._subsample(dense, conv.strides, size)

    def _takes(self, conv: Convolution, image: Tensor, kernel: Pair, pads: Pads | None = None) -> bool:
        """Whether the target takes this convolution with another kernel. The padding is SAME unless given."""
        pads = pads or Window(pair(image.shape[2:]), kernel, conv.strides).same_pads("after")
        trial = replace(conv, weights=zero_weights(*conv.weights.shape[:2], *kernel), pads=pads)
        question = (trial.weights.shape, conv.strides, pads, *image.shape)
        if question not in self.answers:
            self.answers[question] = self.trials.accepts(image.shape, trial.apply)
        return self.answers[question]

    def _can_halve(self, conv: Convolution, image: Tensor) -> bool:
        is_even = conv.strides[0] % 2 == conv.strides[1] % 2 == 0
        return is_even and bool(self._sizes(replace(conv, strides=(2, 2)), image))

    def _sizes(self, conv: Convolution, image: Tensor) -> list[int]:
        sizes = sorted(self.options.kernel_sizes)
        if conv.strides != (1, 1):
            sizes = [size for size in sizes if size <= self.options.widest_strided]
        return [size for size in sizes if self._takes(conv, image, (size, size))]

    def _kernels(self, conv: Convolution, image: Tensor) -> Iterator[Pair]:
        """The kernels that hold this one and that the target takes, smallest first."""
        sizes = self._sizes(conv, image)
        for rows, columns in sorted(product(sizes, sizes), key=math.prod):
            if rows >= conv.kernel[0] and columns >= conv.kernel[1] and self._takes(conv, image, (rows, columns)):
                yield rows, columns

    def _grown(self, conv: Convolution, image: Tensor) -> Convolution | None:
        """The same function as one supported convolution, by zeros around the weights."""
        window = conv.window(image)
        for kernel in self._kernels(conv, image):
            candidate = Window(window.size, kernel, conv.strides)
            extended = pads_of(*((conv.pads[a], window.tight_pads[a + 2] + kernel[a] - conv.kernel[a]) for a in (0, 1)))
            for pads in [*sorted(candidate.standard_pads(), key=lambda pads: pads != conv.pads), extended]:
                before = [pads[axis] - conv.pads[axis] for axis in (0, 1)]
                margins = [(b, kernel[axis] - conv.kernel[axis] - b) for axis, b in enumerate(before)]
                fits = min(*pads, *map(min, margins)) >= 0 and replace(candidate, pads=pads).output == window.output
                if fits and self._takes(conv, image, kernel, pads):
                    return replace(conv, weights=np.pad(conv.weights, ((0, 0), (0, 0), *margins)), pads=pads)
        return None

    def _sum_of_tiles(self, conv: Convolution, image: Tensor) -> Tensor:
        pads, widest = conv.window(image).tight_pads, self._sizes(conv, image)[-1]
        used = np.abs(conv.weights).max(axis=(0, 1)) > 0
        tiles: list[Tensor] = []
        for rows, columns in product(_runs(used.any(axis=1), widest), _runs(used.any(axis=0), widest)):
            tile_pads = pads_of(
                (pads[0] - rows.start, pads[2] - (conv.kernel[0] - rows.stop)),
                (pads[1] - columns.start, pads[3] - (conv.kernel[1] - columns.stop)),
            )
            tile = replace(conv, weights=conv.weights[:, :, rows, columns], pads=tile_pads)
            tiles.append(self.lower(replace(tile, bias=None) if tiles else tile, image))
        return reduce(lambda total, tile: self.build.op("Add", total, tile), tiles)

    def _reframe(self, image: Tensor, pads: Pads) -> Tensor:
        """Pad with zeros, or crop where a pad is negative."""
        channels = image.shape[1]
        copy = Convolution.depthwise(np.ones((1, 1)), channels)
        reach = max(self._sizes(copy, image), default=0) // 2
        if max(pads) > 0 and not reach:
            raise Declined("its padding needs a depthwise convolution, which the target refuses")
        top, left, bottom, right = pads
        if max(top + bottom, left + right) > 0 and not self._takes(copy, image, (2, 2), (1, 1, 1, 1)):
            for most in range(min(max(pads), 2 * reach), 0, -1):
                added = pads_of(*(np.clip(pads[axis::2], 0, most).tolist() for axis in (0, 1)))
                if step := self._grown(replace(copy, pads=added), image):
                    rest = pads_of(*(np.subtract(pads, added)[axis::2].tolist() for axis in (0, 1)))
                    return self._reframe(step.apply(self.build, image), rest)
            raise Declined("its padding needs a convolution that grows the image, which the target refuses")
        # With SAME padding, a 2x2 kernel padded on every side is the one form whose output is larger than its input.
        while max(top + bottom, left + right) > 0:
            down, across = int(top > 0), int(left > 0)
            kernel = np.zeros((2, 2))
            kernel[1 - down, 1 - across] = 1
            image = Convolution.depthwise(kernel, channels, pads=(1, 1, 1, 1)).apply(self.build, image)
            top, bottom, left, right = top - down, bottom - (1 - down), left - across, right - (1 - across)
        while max(top, left, bottom, right) > 0:
            down = min(top, reach) if top > 0 else -min(max(bottom, 0), reach)
            across = min(left, reach) if left > 0 else -min(max(right, 0), reach)
            half = max(abs(down), abs(across))
            kernel = np.zeros((2 * half + 1, 2 * half + 1))
            kernel[half - down, half - across] = 1
            image = Convolution.depthwise(kernel, channels, pads=(half, half, half, half)).apply(self.build, image)
            top, bottom, left, right = top - down, bottom + down, left - across, right + across
        return crop(self.build, image, [-top, -left, -bottom, -right])

    def _subsample(self, image: Tensor, steps: Pair, size: Pair) -> Tensor:
        """Keep every `steps`-th row and column, from the first."""
        channels = image.shape[1]
        while self._can_halve(Convolution.depthwise(np.ones((1, 1)), channels, steps), image):
            image = self.lower(Convolution.depthwise(np.ones((1, 1)), channels, (2, 2)), image)
            steps = (steps[0] // 2, steps[1] // 2)
        steps = pair(step if count > 1 else 1 for step, count in zip(steps, size, strict=True))
        height, width = size[0] * steps[0], size[1] * steps[1]
        image = self._reframe(image, (0, 0, height - image.shape[2], width - image.shape[3]))
        if steps[0] > 1:  # Lay each group of rows end to end, and keep the first.
            image = self.build.op("Reshape", image, [*image.shape[:2], size[0], steps[0] * width])
            image = crop(self.build, image, [0, 0, 0, (steps[0] - 1) * width])
        if steps[1] > 1:
            image = self.build.op("Reshape", image, [*image.shape[:2], size[0] * size[1], steps[1]])
            image = self.build.op(
                "Reshape", crop(self.build, image, [0, 0, 0, steps[1] - 1]), [*image.shape[:2], *size]
            )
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
