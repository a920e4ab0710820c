"""What an activation is fitted to: the distribution of its input, channel by channel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphfix.calibrate.pixels import pixel_sample
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import Statistic
from graphfix.data.inputs import Feeds
from graphfix.ir.nodes import Tensor

_PIXELS = 384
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
        own = slice(edge := (_BINS - self.x.shape[1]) // 2, _BINS - edge)
        x = np.where(self.weight > 0, self.x, _CENTRES[own])
        return Points(x, activation(x.ravel()).reshape(x.shape), self.weight + _UNSEEN[own])

    def relative_error(self, function: Callable[[np.ndarray], np.ndarray]) -> float:
        """As a share of the activation's variance."""
        mean = (self.weight * self.y).sum(axis=1, keepdims=True) / (self.weight.sum(axis=1, keepdims=True) + 1e-30)
        return self.errors(function).sum() / ((self.weight * (self.y - mean) ** 2).sum() + 1e-30)


@dataclass(frozen=True)
class FitProblem:
    """All that the fit of one activation needs, in any mode."""

    points: Points
    free_gain: bool
    """Whether a gain for each channel would fold into the next convolutions. Likewise `free_offset`."""
    free_offset: bool
    importance: np.ndarray | None = None
    """How much an error in each channel counts, with a mean of 1. None if all count alike."""


class Bins(Statistic[np.ndarray]):
    """The distribution of each channel of an activation's input, in bounded memory."""

    def __init__(self, source: Tensor) -> None:
        super().__init__([source], Need.DISTRIBUTIONS)
        self._totals = np.zeros((2, source.shape[1], _BINS))

    def look(self, seen: Feeds, index: int) -> np.ndarray:
        x = np.nan_to_num(pixel_sample(seen[self.tensors[0].name], _PIXELS, index), copy=False, posinf=0, neginf=0)
        bins = np.clip(np.arcsinh(x) * _BINS_PER_UNIT + _BINS / 2, 0, _BINS - 1).astype(np.intp)
        bins += np.arange(len(x))[:, None] * _BINS
        return np.stack([np.bincount(bins.ravel(), weights, self._totals[0].size) for weights in (None, x.ravel())])

    def add(self, found: np.ndarray) -> None:
        self._totals += found.reshape(self._totals.shape)

    def points(self, activation: Callable[[np.ndarray], np.ndarray]) -> Points:
        """Without the outer bins that are empty on both sides."""
        is_used = self._totals[0].any(axis=0) | (_UNSEEN > 0)
        counts, sums = self._totals[..., (edge := (is_used | is_used[::-1]).argmax()) : _BINS - edge]
        x = sums / np.maximum(counts, 1)
        return Points(x, activation(x.ravel()).reshape(x.shape), counts / counts[0].sum())
