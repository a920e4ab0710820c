"""Streams the values of a tensor into a histogram, and picks the range that int8 should cover."""

from __future__ import annotations

from typing import Literal

import numpy as np

from graphfix.ir.quant_params import INT8_STEPS, outlier_limit

Method = Literal["minmax", "percentile", "mse"]

CLIPPED_SHARE = 1e-5
"""What `percentile` leaves out on each side. On the benchmark models, neither other method scores better."""
_VALUES_PER_SAMPLE = 2**16
_DROPPED_BITS = 17
# A bin is a float's sign, exponent and first six mantissa bits, so no range is needed in advance.
_BIN_COUNT = 2 ** (32 - _DROPPED_BITS)
_CENTRES = ((np.arange(_BIN_COUNT, dtype=np.uint32) << _DROPPED_BITS) + 2 ** (_DROPPED_BITS - 1)).view(np.float32)


class Histogram:
    """Exact extremes, and the distribution of an even spread of the values, in bounded memory."""

    def __init__(self) -> None:
        self.low, self.high = 0.0, 0.0
        self._counts: dict[int, np.ndarray] = {}
        self._peaks: list[float] = []

    def add(self, values: np.ndarray) -> None:
        flat = values.reshape(-1)
        low, high = float(flat.min()), float(flat.max())
        self.low, self.high = min(low, self.low), max(high, self.high)
        self._peaks.append(max(-low, high))
        stride = flat.size // _VALUES_PER_SAMPLE + 1
        while np.gcd(stride, values.shape[-1]) > 1:  # Or the same few columns would be all that is seen.
            stride += 1
        counts = np.bincount(flat[::stride].view(np.uint32) >> _DROPPED_BITS, minlength=_BIN_COUNT)
        rows = counts.reshape(-1, 64)
        for row in np.flatnonzero(rows.any(axis=1)).tolist():
            self._counts[row] = self._counts.get(row, 0) + rows[row]

    def range(self, method: Method, steps: int = INT8_STEPS) -> tuple[float, float]:
        """It always holds zero."""
        if method == "minmax" or self.low == self.high:
            return self.low, self.high
        low, high = self._clipped(method, steps)
        limit = outlier_limit(self._peaks) or np.inf
        return max(low, -limit), min(high, limit)

    def _clipped(self, method: Method, steps: int) -> tuple[float, float]:
        bins = np.concatenate([np.arange(64) + 64 * row for row in self._counts])
        order = np.argsort(_CENTRES[bins])
        values = np.clip(_CENTRES[bins][order].astype(np.float64), self.low, self.high)
        counts = np.concatenate(list(self._counts.values()))[order]
        if method == "mse":
            return self._least_error(values, counts, steps)
        below, allowed = np.cumsum(counts), int(CLIPPED_SHARE * counts.sum())
        if not allowed:
            return self.low, self.high
        low = values[np.searchsorted(below, allowed, "right")]
        high = values[np.searchsorted(below, counts.sum() - allowed)]
        # A bin's centre may lie a little inside a bound that many values sit on.
        low, high = max(min(low * 1.01, 0.0), self.low), min(max(high * 1.01, 0.0), self.high)
        return (low, high) if low < high else (self.low, self.high)

    def _least_error(self, values: np.ndarray, counts: np.ndarray, steps: int) -> tuple[float, float]:
        shares = np.geomspace(1, 0.05 if steps == INT8_STEPS else 0.01, 60)
        lows, highs = self.low * shares, self.high * shares
        cut_below = (np.minimum(values - lows[:, None], 0) ** 2) @ counts
        cut_above = (np.maximum(values - highs[:, None], 0) ** 2) @ counts
        rounding = ((highs - lows[:, None]) / steps) ** 2 / 12 * counts[np.abs(values) > 1e-30].sum()
        low, high = np.unravel_index(np.argmin(cut_below[:, None] + cut_above + rounding), rounding.shape)
        return float(lows[low]), float(highs[high])
