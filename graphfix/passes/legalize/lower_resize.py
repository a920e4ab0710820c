"""Writes bilinear resizing and whole-factor shrinking with operators that reach the NPU."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, repeat_edges, repeat_pixels
from graphfix.ir.lines import with_size
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import source_positions
from graphfix.ir.windows import Pair, pads_of, pair
from graphfix.passes.base import Fidelity, Rewrite

LARGEST_FACTOR = 32


@dataclass(frozen=True)
class LowerResize(Rewrite):
    """Replace bilinear upsampling with nearest upsampling, repeated edges and a depthwise blur.

    Repeating the edges makes the borders exact too. Whole factors that are not doublings repeat pixels
    by concatenating copies. Shrinking by a whole factor, bilinear or nearest, is one strided depthwise Conv.
    """

    name = "lower-resize"
    fidelity = Fidelity.EXACT
    pattern = op("Resize", "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        image, positions = match["x"], source_positions(match.node)
        if positions is None:
            match.decline("it is not a nearest or linear resize of an image's height and width")
        sizes = list(zip(image.shape[2:], positions, strict=True))
        if all(len(axis) <= size for size, axis in sizes):
            return _shrink(match, build, positions)
        is_nearest = match.node.attrs.get("mode", "nearest") == "nearest"
        axes = [found for size, axis in sizes if (found := _upsampling(size, axis, is_nearest=is_nearest))]
        if len(axes) < 2:
            match.decline(f"its weights differ from pixel to pixel; it needs whole factors up to {LARGEST_FACTOR}")
        rows, columns = axes
        if rows.factor == columns.factor and rows.factor.bit_count() == 1:
            if is_nearest:
                return None  # That is for resize-to-deconv.
            for _ in range(rows.factor.bit_length() - 1):
                image = repeat_pixels(build, image, (2 * image.shape[2], 2 * image.shape[3]))
        else:
            image = _repeat_by_copies(build, image, rows.factor, columns.factor)
        padded = repeat_edges(build, image, pads_of(rows.pads, columns.pads))
        blur = Convolution.depthwise(np.outer(rows.taps, columns.taps), image.shape[1])
        return padded if is_nearest else blur.apply(build, padded)


@dataclass(frozen=True)
class _Upsampling:
    """Along one axis: repeat each pixel `factor` times, repeat the edges by `pads`, and blur with `taps`."""

    factor: int
    taps: np.ndarray
    pads: Pair


def _upsampling(size: int, positions: np.ndarray, *, is_nearest: bool) -> _Upsampling | None:
    index = np.arange(len(positions))
    for factor in range(-(-len(positions) // size), LARGEST_FACTOR + 1):
        # Aligned corners on DeepLab's odd sizes stop short, at the last input pixel.
        missing, box = size * factor - len(positions), np.ones(factor) / factor
        centred = box if factor % 2 else np.convolve(box, [0.5, 0.5])
        forms: list[tuple[np.ndarray, np.ndarray, int]] = [(index // factor, np.ones(1), 0)]
        if not is_nearest:
            forms = [((index + 0.5) / factor - 0.5, centred, factor // 2), (index / factor, box, 0)]
        for expected, taps, before in forms:
            if missing < factor and np.allclose(positions, np.clip(expected, 0, size - 1)):
                return _Upsampling(factor, taps, (before, len(taps) - 1 - before - missing))
    return None


def _repeat_by_copies(build: Builder, image: Tensor, down: int, across: int) -> Tensor:
    height, width = image.shape[2:]
    if across > 1:
        columns = build.concat([with_size(build, image, height * width, 1)] * across, 3)
        image = with_size(build, columns, height, across * width)
    return with_size(build, build.concat([image] * down, 3), down * height, across * width)


def _shrink(match: Match, build: Builder, positions: tuple[np.ndarray, np.ndarray]) -> Tensor:
    image = match["x"]
    taps, strides, pads = [], [], []
    for size, axis in zip(image.shape[2:], positions, strict=True):
        stride, first = round(axis[1] - axis[0]) if len(axis) > 1 else 1, int(axis[0])
        if not np.allclose(axis, axis[0] + stride * np.arange(len(axis))):
            match.decline("it does not shrink by a whole factor")
        fraction = axis[0] - first
        taps.append([0.0] * first + ([1 - fraction, fraction] if fraction else [1.0]))
        strides.append(stride)
        pads.append((0, min(len(axis) * stride + len(taps[-1]) - 1 - size, 0)))
    return Convolution.depthwise(np.outer(taps[0], taps[1]), image.shape[1], pair(strides), pads_of(*pads)).apply(
        build, image
    )
