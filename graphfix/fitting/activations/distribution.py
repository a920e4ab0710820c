"""What an activation is fitted to: the distribution of its input, channel by channel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_BINS = 96
_BINS_PER_UNIT = 12
"""Of asinh(x): fine where activations bend, coarse in the tails, out to about 27."""
_CENTRES = np.sinh((np.arange(_BINS) + 0.5 - _BINS / 2) / _BINS_PER_UNIT)
_UNSEEN = 2e-6 * (np.abs(_CENTRES) < 8)


@dataclass(frozen=True)
class Points:
    """What a fit aims at. Each array is [channels, points], and each channel's weights add up to 1."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def errors(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The mean square, for each channel."""
        return (self.weight * (function(self.x) - self.y) ** 2).sum(axis=1)

    def with_unseen(self, activation: Callable[[np.ndarray], np.ndarray]) -> Points:
        """With a little weight all along the bend, for a channel that other images may take further."""
        x = np.where(self.weight > 0, self.x, _CENTRES)
        return Points(x, activation(x.ravel()).reshape(x.shape), self.weight + _UNSEEN)

    def relative_error(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """As a share of the activation's variance."""
        mean = (self.weight * self.y).sum(axis=1, keepdims=True) / (self.weight.sum(axis=1, keepdims=True) + 1e-30)
        return self.errors(function).sum() / ((self.weight * (self.y - mean) ** 2).sum() + 1e-30)


class Bins:
    """The distribution of each channel of an activation's input, in bounded memory."""

    def __init__(self, channels: int) -> None:
        self._counts, self._sums = np.zeros((2, channels, _BINS))

    def add(self, x: np.ndarray) -> None:
        """`x` is [channels, values]."""
        x = np.nan_to_num(x, posinf=0, neginf=0)
        index = np.clip(np.arcsinh(x) * _BINS_PER_UNIT + _BINS / 2, 0, _BINS - 1).astype(np.intp)
        index += np.arange(len(x))[:, None] * _BINS
        self._counts += np.bincount(index.ravel(), minlength=self._counts.size).reshape(-1, _BINS)
        self._sums += np.bincount(index.ravel(), x.ravel(), self._counts.size).reshape(-1, _BINS)

    def points(self, activation: Callable[[np.ndarray], np.ndarray]) -> Points:
        x = self._sums / np.maximum(self._counts, 1)
        return Points(x, activation(x.ravel()).reshape(x.shape), self._counts / self._counts[0].sum())
