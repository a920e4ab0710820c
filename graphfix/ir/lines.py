"""Rearranges the rows and columns of feature maps with Split, Concat and Reshape, which an NPU does by addresses."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Tensor
from graphfix.ir.windows import TO_NCHW, TO_NHWC


def with_size(build: Builder, image: Tensor, height: int, width: int) -> Tensor:
    """The same pixels in the same order."""
    if list(image.shape[2:]) == [height, width]:
        return image
    return build.op("Reshape", image, [*image.shape[:2], height, width])


def repacked(build: Builder, image: Tensor, height: int, width: int) -> Tensor:
    """The same values in the same NHWC order, so neighbouring pixels become the channels of one, or the reverse."""
    batch, channels, rows, columns = image.shape
    if rows * columns == height * width:
        return with_size(build, image, height, width)
    shape = [batch, height, width, channels * rows * columns // (height * width)]
    return build.op("Transpose", build.op("Reshape", build.op("Transpose", image, perm=TO_NHWC), shape), perm=TO_NCHW)


def interleaved(build: Builder, phases: Sequence[Tensor], axis: int) -> Tensor:
    """Line `i` of phase `p` becomes line `i * len(phases) + p`."""
    height, width = phases[0].shape[2:]
    if len(phases) == 1 or phases[0].shape[axis] == 1:
        return build.concat(phases, axis)
    if axis == 2:
        return with_size(build, build.concat(phases, 3), height * len(phases), width)
    columns = [with_size(build, phase, height * width, 1) for phase in phases]
    return with_size(build, build.concat(columns, 3), height, width * len(phases))


def taken(build: Builder, image: Tensor, axis: int, lines: np.ndarray) -> Tensor:
    """These lines in this order. -1 is a line of zeros."""
    size = image.shape[axis]
    is_zero = lines < 0
    runs = np.split(lines, np.flatnonzero((np.diff(lines) != ~is_zero[1:]) | (is_zero[1:] != is_zero[:-1])) + 1)
    cuts = sorted({0, size, *(int(end) for run in runs if run[0] >= 0 for end in (run[0], run[-1] + 1))})
    parts = build.split(image, axis, np.diff(cuts).tolist())
    spans = dict(zip(pairwise(cuts), parts, strict=True))
    chosen: list[Tensor] = []
    for run in runs:
        if run[0] < 0:
            chosen += _zeros(build, parts, axis, len(run))
        else:
            chosen += [part for (start, _), part in spans.items() if run[0] <= start <= run[-1]]
    return build.concat(chosen, axis)


def framed(build: Builder, image: Tensor, axis: int, before: int, after: int) -> Tensor:
    """With so many lines of zeros on each side. A negative number crops."""
    lines = np.arange(-before, image.shape[axis] + after)
    return taken(build, image, axis, np.where((lines >= 0) & (lines < image.shape[axis]), lines, -1))


def swapped(build: Builder, image: Tensor) -> Tensor:
    """Rows become columns."""
    height, width = image.shape[2:]
    if 1 in (height, width):
        return with_size(build, image, width, height)
    axis = 2 if height <= width else 3
    lines = build.split(image, axis, [1] * image.shape[axis])
    return build.concat([with_size(build, line, line.shape[3], line.shape[2]) for line in lines], 5 - axis)


def _zeros(build: Builder, parts: Sequence[Tensor], axis: int, count: int) -> list[Tensor]:
    """An NPU has no constant tensors, so they are some lines of the image times zero."""
    part = min(parts, key=lambda part: (part.shape[axis] < count, abs(part.shape[axis] - count)))
    size = min(part.shape[axis], count)
    lines = taken(build, part, axis, np.arange(size))
    zeros = Convolution.depthwise(np.zeros((1, 1)), part.shape[1]).apply(build, lines)
    return [zeros, *(_zeros(build, parts, axis, count - size) if size < count else [])]
