"""Puts a layer's decoded weights back in place, in the order in which the MAC engine takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from graphfix.backends.ethos_n.read_back.errors import Miscompiled
from graphfix.backends.ethos_n.read_back.labels import Shape, groups
from graphfix.backends.ethos_n.read_back.steps import Mce
from graphfix.backends.ethos_n.read_back.weight_codec import WeightDecoder
from graphfix.backends.ethos_n.shapes import BLOCK_SIDE


@dataclass(frozen=True)
class Kernel:
    """How the engine walks a filter."""

    operation: str
    is_winograd: bool
    is_wide: bool
    """Whether it goes by blocks of 3x3."""
    sides: tuple[Shape, ...]
    """At stride 2, of a smaller filter for each of the input's four phases."""
    pads: tuple[Shape, ...]

    @property
    def stride(self) -> int:
        return 1 if len(self.sides) == 1 else 2

    def offsets(self, phase: int, axis: int) -> np.ndarray:
        """Of the pixels under its taps, from an output pixel's place in the input."""
        return self.stride * (np.arange(self.sides[phase][axis]) - self.pads[phase][axis]) + divmod(phase, 2)[axis]


@cache
def _order(kernel: Kernel, channels: int, banks: int) -> np.ndarray:
    """The row's offset, the column's offset and the input channel of each weight of a filter, as three rows."""
    phases = [[kernel.offsets(phase, axis) for axis in (0, 1)] for phase in range(len(kernel.sides))]
    if kernel.operation == "depthwise":
        grids = [np.meshgrid(*offsets, [0], indexing="ij") for offsets in phases]
    else:
        blocks, grids = [phases], []
        if kernel.is_wide:
            sides = (np.split(offsets, groups(len(offsets), BLOCK_SIDE)) for offsets in phases[0])
            blocks = [[list(block)] for block in product(*sides)]
        for block in blocks:
            if kernel.is_winograd:
                depth, rows, columns = np.meshgrid(np.arange(channels), *block[0], indexing="ij")
                grids.append((rows, columns, depth))
                continue
            for first, offsets in product(range(0, channels, banks), block):
                end = min(first + banks, channels) if offsets is block[-1] else first + banks
                grids.append(np.meshgrid(*offsets, np.arange(first, end), indexing="ij"))
    return np.concatenate([np.reshape(grid, (3, -1)) for grid in grids], axis=1)


class Filters:
    """Of one layer. A stripe has some of its filters, for some of its input channels."""

    def __init__(self, kernel: Kernel, banks: int) -> None:
        self._kernel, self._banks, self._decoder = kernel, banks, WeightDecoder(banks)
        self._stripes: list[tuple[range, range, np.ndarray]] = []

    def read_stripe(self, content: bytes, lane_starts: Sequence[int], filters: range, inputs: range) -> None:
        inputs = range(1) if self._kernel.operation == "depthwise" else inputs
        order = _order(self._kernel, len(inputs), self._banks)
        self._decoder.read_stripe(content, lane_starts, len(filters), order.shape[1])
        self._stripes.append((filters, inputs, order))

    def step(self, upsample: str, input_zero_point: int, *, is_signed: bool = True) -> Mce:
        """`is_signed` is of the result. Its zero point is given as for int8."""
        decoded, (filters, inputs, order) = self._decoder.decoded(), self._stripes[-1]
        (top, left), (bottom, right) = order[:2].min(axis=1), order[:2].max(axis=1)
        weights = np.zeros((filters.stop, bottom - top + 1, right - left + 1, inputs.stop), np.int16)
        headers, read, filled = np.zeros(filters.stop, int), 0, 0
        for filters, inputs, order in self._stripes:
            values = decoded.weights[filled : filled + len(filters) * order.shape[1]].reshape(len(filters), -1)
            is_real = order[2] < len(inputs)
            if values[:, ~is_real].any():
                raise Miscompiled("a filter has weights for channels that its input lacks")
            rows, columns, channels = order[:, is_real]
            weights[filters.start : filters.stop, rows - top, columns - left, inputs.start + channels] = values[
                :, is_real
            ]
            headers[filters] = np.arange(read, read + len(filters))  # The last part of a sum brings its bias.
            read, filled = read + len(filters), filled + values.size
        zero_points = (decoded.zero_point[headers] ^ (0x80 if is_signed else 0)) - 128
        kernel, pad = self._kernel, (-int(top), -int(left))
        return Mce(
            *(kernel.operation, kernel.stride, pad, upsample, input_zero_point),
            *(weights, decoded.bias[headers], decoded.multiplier[headers], zero_points),
        )
