"""One layer on the layer engine: what its registers say, as `PleRegisters.cpp` sets them, and what its stripes move."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from graphfix.backends.ethos_n.kernels import SIGMOID_REACH
from graphfix.backends.ethos_n.read_back.cascading.mac_engine import MacLayer
from graphfix.backends.ethos_n.read_back.cascading.memory import Sram
from graphfix.backends.ethos_n.read_back.cascading.stream import ADDRESS_UNIT, kernel_of, pools_along_x
from graphfix.backends.ethos_n.read_back.errors import Miscompiled
from graphfix.backends.ethos_n.read_back.labels import Shape, counted_from
from graphfix.backends.ethos_n.read_back.meaning import Meaning
from graphfix.backends.ethos_n.read_back.steps import Ple, ple_step

_FED_BY = ("dense", "depthwise")
"""By the input mode. The next two are for one input in SRAM, and for two."""
_TOP, _BOTTOM, _LEFT, _RIGHT = 1, 2, 4, 8


@dataclass(frozen=True)
class _Stripe:
    step: Ple
    shape: Shape
    input_shape: Shape
    sources: list[int]
    target: int
    edges: int | None = None
    """Of the tensor, that it touches. Some kernels are not told."""


class PleLayer:
    """Its results first get labels by the stripe, from `first_label` on, since later layers start before it ends."""

    def __init__(
        self, agent: list[int], starts: Sequence[list[int]], source: MacLayer | None, first_label: int
    ) -> None:
        mode, self.kernel_id, self.kernel_address = agent[1] & 0xFF, agent[1] >> 16, agent[2]
        if (source and source.layer.kernel.operation) != (_FED_BY[mode] if mode < len(_FED_BY) else None):
            raise Miscompiled("the layer engine takes its input from the wrong place")
        self._stripes = [_read_stripe(self.kernel_id, mode, words) for words in starts]
        self.source, self._step = source, self._stripes[0].step
        if any(stripe.step != self._step for stripe in self._stripes):
            raise Miscompiled("a layer's stripes have different settings")
        self._starts = np.cumsum([first_label, *(math.prod(stripe.shape) for stripe in self._stripes)]).tolist()
        self.labels = slice(first_label, self._starts[-1])
        self._seen: list[list[np.ndarray]] = []

    @property
    def is_done(self) -> bool:
        return len(self._seen) == len(self._stripes)

    def run_stripe(self, sram: Sram) -> None:
        stripe, first = self._stripes[len(self._seen)], self._starts[len(self._seen)]
        self._seen.append([sram.read(address, stripe.input_shape) for address in stripe.sources])
        if all(stripe.shape):  # An empty one lets a pool finish its last row.
            sram.write(stripe.target, counted_from(first, stripe.shape))

    def resolve(self, meaning: Meaning, table: np.ndarray, banks: int) -> None:
        """Writes in `table` what its labels stand for. It can then run again."""

        def translate(labels: np.ndarray) -> np.ndarray:
            return table.take(labels, mode="clip")

        tilings, seen, self._seen = list(self._tilings()), self._seen, []
        if self.source is not None:
            self._check_range(self.source)
            fed = [self.source.result(meaning, translate)]
        error = Miscompiled("a layer's stripes do not tile its result")
        for shape, corners in [each for each in tilings if each[0] in meaning.shapes] or tilings:
            inputs = fed if self.source else self._inputs(seen, corners, translate)
            try:
                result = meaning.run_ple(self._step, inputs, shape, banks)[0]
            except Miscompiled as other:
                error = other
                continue
            for stripe, corner, start, end in zip(self._stripes, corners, self._starts, self._starts[1:], strict=False):
                table[start:end].reshape(stripe.shape)[...] = result[_box(corner, stripe.shape)]
            return
        raise error

    def _check_range(self, source: MacLayer) -> None:
        if self._step.kernel == "SIGMOID":
            farthest = max(abs(bound - self._step.input_zero_points[0]) for bound in source.layer.bounds)
            if farthest * self._step.factors[0] > SIGMOID_REACH:
                raise Miscompiled("a sigmoid's input can pass the range of its kernel, where it changes sign")

    def _tilings(self) -> Iterator[tuple[Shape, list[Shape]]]:
        """Each tensor that the stripes could make up, along rows first, and where each would start."""
        count, shapes = len(self._stripes), [stripe.shape for stripe in self._stripes]
        divisors = [n for n in range(1, count + 1) if count % n == 0]
        for rows, columns in product(divisors, divisors):
            if count % (rows * columns):
                continue
            counts, usual, last = (rows, columns, count // (rows * columns)), shapes[0], shapes[-1]
            places = [(y, x, z) for z, y, x in product(range(counts[2]), range(rows), range(columns))]
            if all(
                _is_at(stripe, place, counts, usual, last) for stripe, place in zip(self._stripes, places, strict=True)
            ):
                shape = (1, *((n - 1) * size + end for n, size, end in zip(counts, usual, last, strict=True)))
                yield shape, [tuple(n * size for n, size in zip(place, usual, strict=True)) for place in places]

    def _inputs(
        self, seen: Sequence[list[np.ndarray]], corners: Sequence[Shape], translate: Callable[[np.ndarray], np.ndarray]
    ) -> list[np.ndarray]:
        inputs = np.zeros((len(seen[0]), 1, *np.add(corners[-1], self._stripes[-1].input_shape)), np.uint32)
        for parts, corner in zip(seen, corners, strict=True):
            for whole, part in zip(inputs, parts, strict=True):
                whole[0][_box(corner, part.shape)] = translate(part)
        return list(inputs)


def _box(corner: Shape, shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(corner, shape, strict=True))


def _is_at(stripe: _Stripe, place: Shape, counts: Shape, usual: Shape, last: Shape) -> bool:
    ends = [index == count - 1 for index, count in zip(place, counts, strict=True)]
    edges = _TOP * (place[0] == 0) + _BOTTOM * ends[0] + _LEFT * (place[1] == 0) + _RIGHT * ends[1]
    return stripe.edges in (None, edges) and stripe.shape == tuple((usual, last)[ends[a]][a] for a in range(3))


def _read_stripe(kernel_id: int, mode: int, words: list[int]) -> _Stripe:
    kernel, content = kernel_of(kernel_id)[0], struct.pack("<8I", *words)
    if kernel == "MAXPOOL1D":
        width, height, depth, length, source, target, pad, side = words
        is_x = pools_along_x(kernel_id)
        step, before = Ple(kernel, window=("yx"[is_x], side, pad)), (height, length) if is_x else (length, width)
        return _Stripe(step, (height, width, depth), (*before, depth), [source], target)
    if kernel == "MULTIPLICATION":
        width, height, depth, zero_point, multiplier, shift, *zero_points = struct.unpack_from("<2HIh2x2H2h", content)
        step, shape = ple_step(kernel, zero_points, zero_point, [multiplier / 2**shift]), (height, width, depth)
        return _Stripe(step, shape, shape, words[5:7], words[7])
    edges, *inputs, target, zero_point, width, height, depth, fed_by = struct.unpack("<I Hh2H Hh2H Hh 4H", content)
    if mode < len(_FED_BY) and fed_by != mode:
        raise Miscompiled("the layer engine takes its input from the wrong place")
    count, shape = max(mode - 1, 0), (height, width, depth)
    factors = [multiplier / 2**shift for multiplier, shift in (inputs[2:4], inputs[6:8])]
    step = ple_step(kernel, inputs[1::4][: count or 1], zero_point, factors)
    return _Stripe(step, shape, shape, [ADDRESS_UNIT * at for at in inputs[::4][:count]], ADDRESS_UNIT * target, edges)
