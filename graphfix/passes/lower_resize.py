"""Writes bilinear resizing and whole-factor shrinking with operators that reach the NPU."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter, repeat_edges, repeat_pixels
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Match, op
from graphfix.ir.resizes import source_positions
from graphfix.ir.windows import Pair, pads_of, pair
from graphfix.passes.base import Fidelity, Rewrite

_FACTORS = (2, 4, 8, 16)


@dataclass(frozen=True)
class LowerResize(Rewrite):
    """Replace bilinear upsampling with nearest upsampling, repeated edges and a depthwise blur.

    Repeating the edges makes the borders exact too. Shrinking by a whole factor, bilinear or nearest,
    becomes one strided depthwise Conv.
    """

    name = "lower-resize"
    fidelity = Fidelity.EXACT
    pattern = op("Resize", "x")
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        image, positions = match["x"], source_positions(match.node)
        if positions is None:
            match.decline("it is not a nearest or linear resize of height and width")
        sizes = list(zip(image.shape[2:], positions, strict=True))
        if all(len(axis) <= size for size, axis in sizes):
            return _shrink(match, build, positions)
        if match.node.attrs.get("mode", "nearest") == "nearest":
            return None
        factor = len(positions[0]) // image.shape[2]
        blurs = [_blur(size, axis, factor) for size, axis in sizes]
        if factor not in _FACTORS or blurs[0] is None or blurs[1] is None:
            match.decline("its weights differ from pixel to pixel; a Conv needs a factor of 2, 4, 8 or 16")
        (row_taps, row_pads), (column_taps, column_pads) = blurs[0], blurs[1]
        size = (factor * image.shape[2], factor * image.shape[3])
        while image.shape[2] < size[0]:
            image = repeat_pixels(build, image, (2 * image.shape[2], 2 * image.shape[3]))
        padded = repeat_edges(build, image, pads_of(row_pads, column_pads))
        return Filter.depthwise(np.outer(row_taps, column_taps), image.shape[1]).apply(build, padded)


def _blur(size: int, positions: np.ndarray, factor: int) -> tuple[np.ndarray, Pair] | None:
    """The taps and edge padding that turn repeated pixels into interpolated ones."""
    index = np.arange(size * factor)
    if len(positions) != len(index):
        return None
    if np.allclose(positions, np.clip((index + 0.5) / factor - 0.5, 0, size - 1)):
        return np.convolve(np.ones(factor), [0.5, 0.5]) / factor, (factor // 2, factor // 2)
    if np.allclose(positions, np.clip(index / factor, 0, size - 1)):
        return np.ones(factor) / factor, (0, factor - 1)
    return None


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
    return Filter.depthwise(np.outer(taps[0], taps[1]), image.shape[1], pair(strides), pads_of(*pads)).apply(
        build, image
    )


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
        shape = list(node.outputs[0].shape)
        if not any(shape[2:] == [factor * size for size in image.shape[2:]] for factor in _FACTORS):
            match.decline("its factor is not 2, 4, 8 or 16")
        return build.op("Resize", image, None, None, shape, mode="linear", coordinate_transformation_mode="half_pixel")
