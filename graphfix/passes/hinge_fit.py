"""Fits a clip and a LeakyRelu to an activation, channel by channel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

_BINS = 96
_BINS_PER_UNIT = 12
"""Of asinh(x): fine where activations bend, coarse in the tails, out to about 27."""
_ROUNDS = 12


@dataclass(frozen=True)
class Hinge:
    """`gain * (LeakyRelu(max(scale * x + shift, floor), alpha) + lift) + offset`.

    The arrays hold one value a channel, and fold into the convolutions on either side. The
    numbers belong to the layer, since the NPU has one clip, one slope and one zero point for a tensor.
    A `beta` below 1 is a second LeakyRelu, which bends the first one's result at `knee`.
    """

    scale: np.ndarray
    shift: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    floor: float
    alpha: float
    lift: float
    knee: float = 0.0
    beta: float = 1.0

    @classmethod
    def typical(cls, channels: int, slope: float, bends: int) -> Hinge:
        """Close to SiLU and its relatives; where every fit starts."""
        ones = np.ones(channels)
        if bends == 2:
            return cls(ones * slope, -ones * slope, ones, 0 * ones, -1.8 * slope, 0.7, 0.7 * slope, -0.7 * slope, 0.4)
        if bends:
            return cls(ones * slope, ones * -0.5 * slope, ones, 0 * ones, -1.08 * slope, 0.47, 0.27 * slope)
        return cls(ones * 0.9 * slope, ones * -0.1 * slope, ones, 0 * ones, -0.18 * slope, 1.0, 0.0)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """`x` is [channels, values]."""
        return self.gain[:, None] * self._core(x)[1] + self.offset[:, None]

    def _core(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        line = self.scale[:, None] * x + self.shift[:, None]
        clipped = np.maximum(line, self.floor)
        bent = np.maximum(clipped, self.alpha * clipped)
        if self.beta < 1:
            bent += (self.beta - 1) * np.minimum(bent - self.knee, 0)
        return line, bent + self.lift


@dataclass(frozen=True)
class Points:
    """What a fit aims at. Each array is [channels, points], and each channel's weights add up to 1."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray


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


def fit(start: Hinge, points: Points, *, free_gain: bool, free_offset: bool) -> Hinge:
    """Levenberg-Marquardt, in turn on the layer's numbers and on each channel's own."""
    hinge = start
    for _ in range(_ROUNDS // 2):  # All channels alike first, which finds the layer's overall shape.
        hinge = _step_layer(hinge, points)
    own = [0, 1] + [2] * free_gain + [3] * free_offset
    damping = np.full(len(start.scale), 1e-2)
    for _ in range(_ROUNDS):
        hinge, damping = _step_channels(hinge, points, own, damping)
        hinge = _step_layer(hinge, points)
    return hinge


def errors(hinge: Hinge, points: Points) -> np.ndarray:
    """The mean square, for each channel."""
    return (points.weight * (hinge(points.x) - points.y) ** 2).sum(axis=1)


def _derivatives(hinge: Hinge, x: np.ndarray) -> list[np.ndarray]:
    """By scale, shift, gain, offset, floor, alpha and lift; then by knee and beta, if there is a second bend."""
    line, core = hinge._core(x)
    gain, ones, negative = hinge.gain[:, None], np.ones_like(x), np.clip(line, hinge.floor, 0)
    through, second = gain, []
    if hinge.beta < 1:
        below = np.minimum(hinge.alpha * negative - hinge.knee, 0)
        through = gain * np.where(below < 0, hinge.beta, 1.0)
        second = [gain - through, gain * below]
    slope = through * np.where(line > 0, 1.0, hinge.alpha * (line > hinge.floor))
    by_floor = through * hinge.alpha * (line <= hinge.floor)
    return [slope * x, slope, core, ones, by_floor, through * negative, gain * ones, *second]


def _step_layer(hinge: Hinge, points: Points) -> Hinge:
    derivatives = _derivatives(hinge, points.x)
    is_leaky = hinge.alpha < 1
    jacobian = np.stack([derivatives[i].ravel() for i in (0, 1, *range(4, len(derivatives) if is_leaky else 5))])
    weighted = jacobian * points.weight.ravel()
    normal = weighted @ jacobian.T
    normal += np.diag(1e-3 * np.diag(normal) + 1e-4 * len(points.x))
    step = np.linalg.solve(normal, weighted @ (points.y - hinge(points.x)).ravel())
    error = errors(hinge, points).sum()
    for size in (1.0, 0.3):
        scale, shift, floor, *leaky = size * step
        trial = replace(
            hinge, scale=hinge.scale + scale, shift=hinge.shift + shift, floor=min(hinge.floor + floor, -0.01)
        )
        if is_leaky:
            trial = replace(trial, alpha=float(np.clip(hinge.alpha + leaky[0], 0.05, 0.95)), lift=hinge.lift + leaky[1])
        if hinge.beta < 1:
            knee, beta = min(hinge.knee + leaky[2], -0.01), float(np.clip(hinge.beta + leaky[3], 0.05, 0.95))
            trial = replace(trial, knee=knee, beta=beta)
        if errors(trial, points).sum() < error:
            return trial
    return hinge


def _step_channels(hinge: Hinge, points: Points, own: list[int], damping: np.ndarray) -> tuple[Hinge, np.ndarray]:
    derivatives = _derivatives(hinge, points.x)
    jacobian = np.stack([derivatives[i] for i in own], axis=1)
    weighted = jacobian * points.weight[:, None]
    normal = weighted @ jacobian.transpose(0, 2, 1) + damping[:, None, None] * np.eye(len(own))
    step = np.linalg.solve(normal, weighted @ (points.y - hinge(points.x))[:, :, None])[:, :, 0]
    values = np.stack([hinge.scale, hinge.shift, hinge.gain, hinge.offset], axis=1)
    moved = values.copy()
    moved[:, own] += step
    # A positive gain passes through max pools, and one near 1 leaves the channels alike in int8.
    moved[:, 2] = np.clip(moved[:, 2], 0.4, 2.5)
    better = errors(_with_channels(hinge, moved), points) < errors(hinge, points)
    kept = _with_channels(hinge, np.where(better[:, None], moved, values))
    return kept, np.clip(np.where(better, damping / 3, damping * 5), 1e-3, 10)


def _with_channels(hinge: Hinge, values: np.ndarray) -> Hinge:
    return replace(hinge, scale=values[:, 0], shift=values[:, 1], gain=values[:, 2], offset=values[:, 3])
