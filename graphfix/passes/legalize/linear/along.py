"""The ways to apply a matrix along the rows or the columns of a feature map."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, repeat_edges
from graphfix.ir.lines import interleaved, repacked, taken
from graphfix.ir.nodes import Tensor
from graphfix.ir.windows import Pair, pads_of
from graphfix.passes.trials import Make

MOST_PARTS = 256
_LONGEST_PERIOD = 8
_MOST_WEIGHTS = 2**22
_EXACT = 1e-6


def ways_along(axis: int, matrix: np.ndarray, channels: int) -> Iterator[Make]:
    """`matrix` is [the result's lines, the image's lines]."""
    selects = np.isin(matrix, (0, 1)).all() and matrix.sum(axis=1).max() == 1
    if selects:
        lines = np.where(matrix.any(axis=1), matrix.argmax(axis=1), -1)
        if np.count_nonzero(np.diff(lines) != 1) < MOST_PARTS:
            yield lambda build, image: taken(build, image, axis, lines)
            if np.count_nonzero(np.diff(lines) != 1) < 2:
                return
    if repeating := _repeating(matrix):
        yield partial(_by_phases, axis, repeating)
    if not selects and np.count_nonzero(matrix) <= MOST_PARTS:
        yield partial(_by_lines, axis, matrix)
    if matrix.size * channels**2 <= _MOST_WEIGHTS and (axis == 3 or max(matrix.shape) <= MOST_PARTS):
        yield partial(_as_channels, axis, matrix)


@dataclass(frozen=True)
class _Repeating:
    """Line `i * len(taps) + p` of the result is `taps[p]` times the image's lines from `firsts[p] + i * stride` on."""

    taps: list[np.ndarray]
    firsts: list[int]
    stride: int
    repeats_edges: bool
    """Otherwise there are zeros beyond them."""
    length: int

    def matrix(self, size: int) -> np.ndarray:
        matrix = np.zeros((self.length, size))
        for line in range(self.length):
            step, phase = divmod(line, len(self.taps))
            places = self.firsts[phase] + step * self.stride + np.arange(len(self.taps[phase]))
            counts = self.repeats_edges | ((places >= 0) & (places < size))
            np.add.at(matrix[line], places.clip(0, size - 1), self.taps[phase] * counts)
        return matrix


def _repeating(matrix: np.ndarray) -> _Repeating | None:
    length, size = matrix.shape
    spans = [np.flatnonzero(np.abs(row) > _EXACT) for row in matrix]
    if not all(map(len, spans)):
        return None
    for period in range(1, min(max(length // 2, 1), _LONGEST_PERIOD) + 1):
        step = (length // period - 1) // 2  # The middle, where the edges have no say.
        lines = range(step * period, (step + 1) * period)
        stride = int(spans[lines[0] + period][0] - spans[lines[0]][0]) if length > 1 else 1
        taps = [matrix[line, spans[line][0] : spans[line][-1] + 1] for line in lines]
        firsts = [int(spans[line][0]) - step * stride for line in lines]
        for repeats_edges in (False, True) if stride > 0 else ():
            found = _Repeating(taps, firsts, stride, repeats_edges, length)
            if np.allclose(found.matrix(size), matrix, rtol=0, atol=4 * _EXACT):
                return found
    return None


def _by_phases(axis: int, form: _Repeating, build: Builder, image: Tensor) -> Tensor:
    """A strided depthwise convolution for each line of the period."""

    def on_axis(own: Pair, other: Pair) -> tuple[Pair, Pair]:
        return (own, other) if axis == 2 else (other, own)

    steps, size = -(-form.length // len(form.taps)), image.shape[axis]
    pads = [
        (-first, first + (steps - 1) * form.stride + len(taps) - size)
        for first, taps in zip(form.firsts, form.taps, strict=True)
    ]
    if form.repeats_edges:
        before, after = (max(*side, 0) for side in zip(*pads, strict=True))
        image = repeat_edges(build, image, pads_of(*on_axis((before, after), (0, 0))))
        pads = [(own[0] - before, own[1] - after) for own in pads]
    strides = (form.stride, 1) if axis == 2 else (1, form.stride)
    phases = [
        Convolution.depthwise(np.expand_dims(taps, 3 - axis), image.shape[1], strides, pads_of(*on_axis(own, (0, 0))))
        for taps, own in zip(form.taps, pads, strict=True)
    ]
    whole = interleaved(build, [phase.apply(build, image) for phase in phases], axis)
    return taken(build, whole, axis, np.arange(form.length))


def _by_lines(axis: int, matrix: np.ndarray, build: Builder, image: Tensor) -> Tensor:
    """Each line is a sum of scaled lines. Neighbours that only have the same factor stay together."""
    if np.array_equal(matrix, np.diag(factors := np.diag(matrix))):
        runs = np.split(factors, np.flatnonzero(np.diff(factors)) + 1)
        parts = build.split(image, axis, list(map(len, runs)))
        return build.concat([build.affine(part, run[0]) for part, run in zip(parts, runs, strict=True)], axis)
    lines = build.split(image, axis, [1] * image.shape[axis])
    sums = [[build.affine(lines[at], row[at]) for at in np.flatnonzero(row).tolist() or [0]] for row in matrix]
    return build.concat([reduce(lambda total, term: build.op("Add", total, term), terms) for terms in sums], axis)


def _as_channels(axis: int, matrix: np.ndarray, build: Builder, image: Tensor) -> Tensor:
    """All lines become the channels of one, where a 1x1 convolution can mix them."""
    channels, height = image.shape[1:3]
    conv = Convolution(np.kron(matrix.astype(np.float32), np.eye(channels, dtype=np.float32))[:, :, None, None])
    if axis == 3:
        return repacked(build, conv.apply(build, repacked(build, image, height, 1)), height, len(matrix))
    mixed = conv.apply(build, build.concat(build.split(image, 2, [1] * height), 1))
    return build.concat(build.split(mixed, 1, [channels] * len(matrix)), 2)
