"""Streams the values of a tensor into a histogram, and picks the range that int8 should cover."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphfix.ir.quant_params import INT8_STEPS, outlier_limit

Method = Literal["minmax", "percentile", "mse"]
Range = tuple[float, float]

CLIPPED_SHARE = 1e-5
"""What `percentile` leaves out on each side of a tensor whose effect is not known."""
_LEAST_TAIL_WEIGHT = 0.3
"""Added to the measured one, which comes from a few samples."""
_EXCESSES, _SHARES = np.array([0, 1, 3]), np.array([0.7, 0.25, 0.05])
"""Other inputs are taken to go so many mean excesses further than the samples, so often."""
_MOST_EXCESS = 0.4
_LIMIT_EXCESSES = 2
_COUNT_OF_AN_EXTREME = 0.1
_VALUES_PER_SAMPLE = 2**15
_DROPPED_BITS = 17
# A bin is a float's sign, exponent and first six mantissa bits, so no range is needed in advance.
_BIN_COUNT = 2 ** (32 - _DROPPED_BITS)
_CENTRES = ((np.arange(_BIN_COUNT, dtype=np.uint32) << _DROPPED_BITS) + 2 ** (_DROPPED_BITS - 1)).view(np.float32)


Counted = tuple[Range, np.ndarray, np.ndarray]
"""Of one sample: the extremes, the bins that have values, and their counts."""


def counted(values: np.ndarray) -> Counted:
    flat = values.reshape(-1)
    stride = flat.size // _VALUES_PER_SAMPLE + 1
    while np.gcd(stride, values.shape[-1]) > 1:  # Or the same few columns would be all that is seen.
        stride += 1
    counts = np.bincount(flat[::stride].view(np.uint32) >> _DROPPED_BITS)
    bins = np.flatnonzero(counts > 0)
    return (float(flat.min()), float(flat.max())), bins, counts[bins]


class Histogram:
    """Exact extremes, and the distribution of an even spread of the values, in bounded memory."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BIN_COUNT, np.uint32)
        self._extremes: list[Range] = []

    def add(self, found: Counted) -> None:
        self._extremes.append(found[0])
        self._counts[found[1]] += found[2].astype(np.uint32)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._extremes).all())

    def distribution(self) -> Distribution:
        bins, extremes = np.flatnonzero(self._counts), np.array(self._extremes)
        bins = bins[np.argsort(_CENTRES[bins])]
        values = _CENTRES[bins].astype(np.float64).clip(min(extremes.min(), 0), max(extremes.max(), 0))
        return Distribution(values, self._counts[bins].astype(np.int64), extremes)


@dataclass(frozen=True)
class Distribution:
    """Every range that it gives holds zero."""

    values: np.ndarray
    """In rising order."""
    counts: np.ndarray
    extremes: np.ndarray
    """The lowest and the highest value of each sample."""

    def through(self, rising: Callable[[np.ndarray], np.ndarray]) -> Distribution:
        return Distribution(rising(self.values), self.counts, rising(self.extremes))

    def range(self, method: Method, steps: int = INT8_STEPS) -> Range:
        ends = _ends(self.extremes)
        if method == "minmax" or ends[0] == ends[1]:
            return ends
        low, high = _least_error(self.values, self.counts, ends, steps) if method == "mse" else self._percentile(ends)
        return max(low, -self._limit), min(high, self._limit)

    def range_by_effect(self, tail_weight: float, matters: Range, roundings: float = 1.0) -> Range:
        """Where clipping and rounding together harm the outputs least. Values beyond `matters` may be clipped freely.

        It leaves room for other inputs: the more, the fewer the samples and the more their largest peaks differ.
        `roundings` is the effect of all the rounding that this range decides, over that of the tensor's own.
        """
        peaks = np.abs(self.extremes.clip(*matters)).max(axis=1)
        if not peaks.any():
            return 0.0, 0.0
        is_judged = np.isfinite(outlier_limit(peaks.tolist()))
        usual = np.sort(peaks)[: -1 - len(peaks) // 100] if is_judged else np.sort(peaks)
        # Hill's estimate of how far, in logarithms, a new record lies beyond the last one.
        top = np.log(usual[usual > 0] if usual.any() else [peaks.max()])[-max(len(peaks) // 8, 3) - 1 :]
        excess = min(np.mean(top - top[0]) + 0.5 / len(peaks), _MOST_EXCESS)
        # Squared errors would let one sample in a hundred set the range, though it can spoil no more than itself.
        limit = np.exp(top[-1] + _LIMIT_EXCESSES * excess) if is_judged else np.inf
        values = np.outer(np.exp(_EXCESSES * excess), np.append(self.values, self.extremes)).ravel()
        counts = np.outer(_SHARES, np.append(self.counts, np.full(self.extremes.size, _COUNT_OF_AN_EXTREME))).ravel()
        values = values.clip(max(matters[0], -limit), min(matters[1], limit))
        return _least_error(values, counts, _ends(values), INT8_STEPS, (tail_weight + _LEAST_TAIL_WEIGHT) / roundings)

    @property
    def _limit(self) -> float:
        return outlier_limit(np.abs(self.extremes).max(axis=1).tolist()) or np.inf

    def _percentile(self, ends: Range) -> Range:
        below, allowed = np.cumsum(self.counts), int(CLIPPED_SHARE * self.counts.sum())
        if not allowed:
            return ends
        low = self.values[np.searchsorted(below, allowed, "right")]
        high = self.values[np.searchsorted(below, below[-1] - allowed)]
        # A bin's centre may lie a little inside a bound that many values sit on.
        low, high = max(min(low * 1.01, 0.0), ends[0]), min(max(high * 1.01, 0.0), ends[1])
        return (low, high) if low < high else ends


def _ends(values: np.ndarray) -> Range:
    return min(float(values.min()), 0.0), max(float(values.max()), 0.0)


def _least_error(values: np.ndarray, counts: np.ndarray, ends: Range, steps: int, clip_weight: float = 1.0) -> Range:
    shares = np.geomspace(1, 0.05 if steps == INT8_STEPS else 0.01, 60)
    lows, highs = ends[0] * shares, ends[1] * shares
    is_low, is_high = values < lows[-1], values > highs[-1]
    cut_below = (np.minimum(values[is_low] - lows[:, None], 0) ** 2) @ counts[is_low]
    cut_above = (np.maximum(values[is_high] - highs[:, None], 0) ** 2) @ counts[is_high]
    rounding = ((highs - lows[:, None]) / steps) ** 2 / 12 * counts[np.abs(values) > 1e-30].sum()
    errors = clip_weight * (cut_below[:, None] + cut_above) + rounding
    low, high = np.unravel_index(np.argmin(errors), errors.shape)
    return float(lows[low]), float(highs[high])
