"""Decodes the NPU's compressed weights. The format is that of the driver stack's `WeightEncoder.cpp`.

A stripe's bytes are dealt to the SRAM banks 16 at a time. A *lane* is a row of filters in one bank, which one decoder
reads. A filter has a header, and then chunks of Golomb-Rice codes: for its weights and, if it has many zeros, for the
runs of those. Python only finds where each chunk lies, and NumPy then decodes them all at once.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphfix.backends.ethos_n.read_back.errors import Miscompiled

_WORD_BYTES = 16
_OFF = 7
"""As a count of bits: there are no runs of zeros, or the weights have no quotients."""
_HEADER_BYTES = 16


@dataclass
class _Lane:
    """What a decoder keeps from one filter to the next, across stripes too."""

    rescaling: tuple[int, ...] = ()
    coding: tuple[int, ...] = ()
    palette: tuple[int, ...] = ()


class _Headers(NamedTuple):
    length: np.ndarray
    bias: np.ndarray
    coded_weights: np.ndarray
    weight_bits: np.ndarray
    mantissa: np.ndarray
    shift: np.ndarray
    zero_point: np.ndarray
    run_bits: np.ndarray
    offset: np.ndarray
    palette_start: np.ndarray
    palette_size: np.ndarray
    palette_bits: np.ndarray


@dataclass
class _Chunks:
    codes: list[tuple[int, int, int, int]] = field(default_factory=list)
    """The first and second bits of its digits, the least digit that does not end a quotient, and how many end here."""
    remainders: list[int] = field(default_factory=list)
    """Where each chunk's lie."""


@dataclass(frozen=True)
class Decoded:
    """For the filters in the order in which they were read."""

    weights: np.ndarray
    """All in one row."""
    bias: np.ndarray
    multiplier: np.ndarray
    zero_point: np.ndarray
    """As an unsigned byte."""


class WeightDecoder:
    """For one layer. Its stripes must come in the order in which the NPU first uses them."""

    def __init__(self, banks: int) -> None:
        self._banks, self._bytes = banks, bytearray()
        self._lanes: dict[int, _Lane] = defaultdict(_Lane)
        self._headers: list[tuple[int, ...]] = []
        self._weights, self._runs = _Chunks(), _Chunks()

    def read_stripe(self, content: bytes, lane_starts: Sequence[int], filters: int, length: int) -> None:
        """Lane n starts at `lane_starts[n]` in bank n, counted round. Each filter has `length` weights."""
        content += bytes(-len(content) % (self._banks * _WORD_BYTES))  # The last banks may get a word less.
        first, share = len(self._bytes), len(content) // self._banks
        self._bytes += np.frombuffer(content, np.uint8).reshape(-1, self._banks, _WORD_BYTES).swapaxes(0, 1).tobytes()
        banks = [first + lane % self._banks * share for lane in range(len(lane_starts))]
        positions = [8 * (bank + start) for bank, start in zip(banks, lane_starts, strict=True)]
        for number in range(filters):
            lane = number % len(positions)
            positions[lane] = self._read_filter(self._lanes[lane], positions[lane], length)
            if not 0 <= lane_starts[lane] < positions[lane] / 8 - banks[lane] <= share:
                raise Miscompiled("a filter lies outside its stripe of weights")

    def _read_filter(self, lane: _Lane, start: int, length: int) -> int:
        """Positions are in bits."""
        header = int.from_bytes(self._bytes[start >> 3 : (start >> 3) + _HEADER_BYTES], "little") >> (start & 7)
        position = start

        def take(bits: int) -> int:
            nonlocal position
            position += bits
            return header >> (position - bits - start) & (1 << bits) - 1

        words, bias = take(16), take(32)
        if take(1):
            lane.rescaling = take(16), take(6), take(8)
        count = take(17)
        if take(1):
            lane.coding = take(3), take(3), take(1), take(5)
            if take(1):
                last, bits = take(5), take(3) + 2
                lane.palette = position, last and last + 1, bits
                position += lane.palette[1] * bits
        if not (lane.rescaling and lane.coding and lane.palette) or count > length:
            raise Miscompiled("a filter's header lacks its settings, or counts too many weights")
        run_bits, bits, is_truncated, offset = lane.coding
        is_raw, (_, size, entry_bits) = bits == _OFF, lane.palette
        if is_raw:
            bits = (size - 1).bit_length() if size else entry_bits
        self._headers.append((length, bias, count, bits, *lane.rescaling, run_bits, offset, *lane.palette))
        end = self._find_chunks(position, count, bits, run_bits, is_raw=is_raw, is_truncated=bool(is_truncated))
        if words != -(-end // (8 * _WORD_BYTES)) - start // (8 * _WORD_BYTES):
            raise Miscompiled("a filter's weights do not end where its header says")
        return end

    def _find_chunks(
        self, position: int, count: int, bits: int, run_bits: int, *, is_raw: bool, is_truncated: bool
    ) -> int:
        """A chunk has the quotients of both kinds, and then the remainders of the chunk before."""
        data, weights, runs, half = self._bytes, self._weights, self._runs, self._banks // 2
        slots = half if is_raw and bits > 5 else 3 * half // 2
        run_slots, first_bits = 3 * half // 2 if run_bits < 3 else half, 0 if is_raw else slots
        weights_left, runs_left = count, 0 if run_bits == _OFF else count + 1
        weights_due = runs_due = -1
        while weights_left or runs_left or weights_due >= 0 or runs_due >= 0:
            lead = runs_left - 1 - weights_left  # Neither kind may get far ahead of the other.
            has_weights, has_runs = weights_left and lead < half, runs_left and lead >= 0
            window = int.from_bytes(data[position >> 3 : (position >> 3) + 6], "little") >> (position & 7)
            used, ended, runs_ended = first_bits if has_weights else 0, -1, -1
            first = window & (1 << used) - 1
            if has_runs:
                ones = window >> used & (1 << run_slots) - 1
                runs_ended, used = min(run_slots - ones.bit_count(), runs_left), used + run_slots
                runs.codes.append((ones, 0, 1, runs_ended))
                runs_left -= runs_ended
            if has_weights:
                second = window >> used & (1 << first.bit_count()) - 1
                ended = min(slots if is_truncated else slots - second.bit_count(), weights_left)
                weights.codes.append((first, second, 2 + is_truncated, ended))
                weights_left -= ended
                used += first.bit_count()
            position += used
            if weights_due >= 0:
                weights.remainders.append(position)
                position += weights_due * bits
            if runs_due >= 0:
                runs.remainders.append(position)
                position += runs_due * run_bits
            weights_due, runs_due = ended, runs_ended
        return position

    def decoded(self) -> Decoded:
        header = _Headers(*np.array(self._headers, np.int64).T)
        data = np.frombuffer(self._bytes + bytes(2), np.uint8)
        pairs = data[:-1] | data[1:].astype(np.uint16) << 8

        def by_weight(values: np.ndarray) -> np.ndarray:
            return np.repeat(values, header.coded_weights)

        symbols = self._symbols(self._weights, by_weight(header.weight_bits), pairs)
        sizes = by_weight(header.palette_size)
        direct = symbols - sizes + by_weight(header.offset)
        values, listed = np.where(direct & 1, -(direct + 1 >> 1), direct >> 1), symbols < sizes
        widths = by_weight(header.palette_bits)[listed]
        entries = _fields(pairs, by_weight(header.palette_start)[listed] + symbols[listed] * widths, widths)
        values[listed] = np.where(entries >> widths - 1, (1 << widths - 1) - entries, entries)
        weights = np.zeros(header.length.sum(), np.int16)
        weights[self._places(header, pairs)] = values
        multipliers = np.ldexp(header.mantissa.astype(np.float64), -header.shift)
        return Decoded(weights, header.bias.astype(np.uint32).view(np.int32), multipliers, header.zero_point)

    def _places(self, header: _Headers, pairs: np.ndarray) -> np.ndarray:
        """Of the coded weights. A run of zeros comes before each, and one after a filter's last."""
        has_runs = np.repeat(header.run_bits != _OFF, header.coded_weights + 1)
        ends = np.cumsum(header.coded_weights + 1) - 1
        steps = np.ones(len(has_runs), np.int64)
        steps[has_runs] += self._symbols(
            self._runs, np.repeat(header.run_bits, header.coded_weights + 1)[has_runs], pairs
        )
        steps[ends] -= 1
        places = np.cumsum(steps)
        if not np.array_equal(places[ends], np.cumsum(header.length)):
            raise Miscompiled("a filter has another number of weights than the engine reads")
        return np.delete(places, ends) - 1

    def _symbols(self, chunks: _Chunks, bits: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """A quotient is the sum of its digits. A digit is 0, or 1 plus a second bit."""
        first, second, limits, counts = np.array(chunks.codes, np.int16).reshape(-1, 4, 1).swapaxes(0, 1)
        ones = first >> np.arange(3 * self._banks // 4, dtype=np.int16) & 1
        digits = ones + (ones & second >> ones.cumsum(axis=1, dtype=np.int16) - ones)
        ends = digits < limits
        ends &= ends.cumsum(axis=1, dtype=np.int16) <= counts
        quotients, counts = np.diff(digits.cumsum()[ends.ravel()], prepend=0), counts.ravel()
        order = np.arange(len(bits)) - np.repeat(np.cumsum(counts) - counts, counts)
        starts = np.repeat(np.array(chunks.remainders, np.int64), counts)
        return np.asarray(quotients << bits | _fields(pairs, starts + order * bits, bits))


def _fields(pairs: np.ndarray, positions: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Of up to 9 bits. `pairs` has each byte together with the next."""
    return np.asarray(pairs[positions >> 3] >> (positions & 7) & (1 << bits) - 1)
