"""Fits a clip, a LeakyRelu and a tail to an activation, channel by channel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

_BINS = 96
_BINS_PER_UNIT = 12
"""Of asinh(x): fine where activations bend, coarse in the tails, out to about 27."""
_ROUNDS = 12
_TYPICAL = {
    "clip": (0.9, -0.1, 0.0, 0.0, -0.18, 1.0, 0.0, 0.0),
    "fit": (1.0, -0.5, 0.0, 0.0, -1.08, 0.47, 0.27, 0.0),
    "fine": (1.03, -0.52, -0.08, -0.13, -1.15, 0.45, 0.26, 0.23),
}
"""Scale, shift, tail scale, tail shift, floor, alpha, lift and tail top."""
MODES = tuple(_TYPICAL)
_BOUNDS = {"gain": (0.4, 2.5), "floor": (-np.inf, -0.01), "alpha": (0.05, 0.95), "tail_top": (0.02, np.inf)}
"""A positive gain passes through max pools, and one near 1 leaves the channels alike in int8."""


@dataclass(frozen=True)
class Hinge:
    """`gain * (LeakyRelu(max(scale * x + shift, floor), alpha) + tail + lift) + offset`.

    The arrays hold one value a channel, and fold into the convolutions on either side. The
    numbers belong to the layer, since the NPU has one clip, one slope and one zero point for a tensor.
    The tail is `clip(tail_scale * x + tail_shift, 0, tail_top)`. It is the climb back to zero left of
    the activation's dip, which no chain of LeakyRelus can follow, since each of them only rises.
    """

    scale: np.ndarray
    shift: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    branch_scale: np.ndarray
    branch_shift: np.ndarray
    floor: float
    alpha: float
    lift: float
    branch_top: float = 0.0

    @classmethod
    def typical(cls, channels: int, slope: float, mode: str) -> Hinge:
        """Close to SiLU and its relatives; where every fit starts."""
        *own, floor, alpha, lift, branch_top = _TYPICAL[mode]
        scale, shift, branch_scale, branch_shift = np.outer(own, np.full(channels, slope))
        gain, offset = np.ones(channels), np.zeros(channels)
        return cls(
            scale,
            shift,
            gain,
            offset,
            branch_scale,
            branch_shift,
            floor * slope,
            alpha,
            lift * slope,
            branch_top * slope,
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """`x` is [channels, values]."""
        return self.gain[:, None] * self._core(x)[1] + self.offset[:, None]

    def _core(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        line = self.scale[:, None] * x + self.shift[:, None]
        clipped = np.maximum(line, self.floor)
        bent = np.maximum(clipped, self.alpha * clipped)
        if self.branch_top:
            bent += np.clip(self._branch_line(x), 0, self.branch_top)
        return line, bent + self.lift

    def _branch_line(self, x: np.ndarray) -> np.ndarray:
        return self.branch_scale[:, None] * x + self.branch_shift[:, None]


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
    own = ["scale", "shift"] + ["gain"] * free_gain + ["offset"] * free_offset
    own += ["tail_scale", "tail_shift"] * bool(start.branch_top)
    damping = np.full(len(start.scale), 1e-2)
    for _ in range(_ROUNDS):
        hinge, damping = _step_channels(hinge, points, own, damping)
        hinge = _step_layer(hinge, points)
    return hinge


def errors(hinge: Hinge, points: Points) -> np.ndarray:
    """The mean square, for each channel."""
    return (points.weight * (hinge(points.x) - points.y) ** 2).sum(axis=1)


def _derivatives(hinge: Hinge, x: np.ndarray) -> dict[str, np.ndarray]:
    """By each field that this kind of hinge has."""
    line, core = hinge._core(x)
    gain, ones = hinge.gain[:, None], np.ones_like(x)
    slope = gain * np.where(line > 0, 1.0, hinge.alpha * (line > hinge.floor))
    by = {"scale": slope * x, "shift": slope, "gain": core, "offset": ones}
    by["floor"] = gain * hinge.alpha * (line <= hinge.floor)
    if hinge.alpha < 1:
        by |= {"alpha": gain * np.clip(line, hinge.floor, 0), "lift": gain * ones}
    if hinge.branch_top:
        branch = hinge._branch_line(x)
        climbs = gain * ((branch > 0) & (branch < hinge.branch_top))
        by |= {"tail_scale": climbs * x, "tail_shift": climbs, "tail_top": gain * (branch >= hinge.branch_top)}
    return by


def _moved(hinge: Hinge, names: Iterable[str], steps: np.ndarray) -> Hinge:
    moved = {name: getattr(hinge, name) + step for name, step in zip(names, steps, strict=True)}
    return replace(hinge, **moved | {name: np.clip(moved[name], *_BOUNDS[name]) for name in moved.keys() & _BOUNDS})


def _step_layer(hinge: Hinge, points: Points) -> Hinge:
    derivatives = _derivatives(hinge, points.x)
    names = [name for name in derivatives if name not in ("gain", "offset")]
    jacobian = np.stack([derivatives[name].ravel() for name in names])
    weighted = jacobian * points.weight.ravel()
    normal = weighted @ jacobian.T
    normal += np.diag(1e-3 * np.diag(normal) + 1e-4 * len(points.x))
    step = np.linalg.solve(normal, weighted @ (points.y - hinge(points.x)).ravel())
    error = errors(hinge, points).sum()
    trials = (_moved(hinge, names, size * step) for size in (1.0, 0.3))
    return next((trial for trial in trials if errors(trial, points).sum() < error), hinge)


def _step_channels(hinge: Hinge, points: Points, own: list[str], damping: np.ndarray) -> tuple[Hinge, np.ndarray]:
    derivatives = _derivatives(hinge, points.x)
    jacobian = np.stack([derivatives[name] for name in own], axis=1)
    weighted = jacobian * points.weight[:, None]
    normal = weighted @ jacobian.transpose(0, 2, 1) + damping[:, None, None] * np.eye(len(own))
    steps = np.linalg.solve(normal, weighted @ (points.y - hinge(points.x))[:, :, None])[:, :, 0].T
    better = errors(_moved(hinge, own, steps), points) < errors(hinge, points)
    return _moved(hinge, own, steps * better), np.clip(np.where(better, damping / 3, damping * 5), 1e-3, 10)
