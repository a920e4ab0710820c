"""Fits a hinge to an activation, channel by channel."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphfix.passes.activations.distribution import FitProblem, Points
from graphfix.passes.activations.hinge import Hinge, Shape

_ROUNDS = 12
_SETTLED = 0.995
"""The share of the error that a round leaves, from which on no more are worth their time."""
_BOUNDS = {"gain": (0.4, 2.5), "floor": (-np.inf, -0.01), "alpha": (0.05, 0.95), "branch_top": (0.02, np.inf)}
"""A positive gain passes through max pools, and one near 1 leaves the channels alike in int8."""


def fit_hinge(shape: Shape, problem: FitProblem, slope: float) -> Hinge:
    """Levenberg-Marquardt, in turn on the layer's numbers and on each channel's own."""
    points = problem.points
    hinge = shape.hinge(len(points.x), slope)
    importance = 1 if problem.importance is None else problem.importance[:, None]
    pooled = replace(points, weight=points.weight * importance)
    own, damping = own_fields(hinge, problem), np.full(len(points.x), 1e-2)
    for is_by_channel in (False, True):  # All channels alike first, which finds the layer's overall shape.
        error = np.inf
        for _ in range(_ROUNDS if is_by_channel else _ROUNDS // 2):
            if is_by_channel:
                hinge, damping = step_channels(hinge, points, own, damping)
            before, (hinge, error) = error, _step_layer(hinge, pooled)
            if error > _SETTLED * before:
                break
    return hinge


def own_fields(hinge: Hinge, problem: FitProblem) -> list[str]:
    """Those that each channel is free to choose."""
    own = ["scale", "shift", "gain"] if problem.free_gain else ["scale", "shift"]
    # Before a padded convolution a LeakyRelu needs a pass for its zero point, and that can shift each channel too.
    if problem.free_offset or (problem.importance is not None and hinge.alpha < 1):
        own.append("offset")
    return [*own, "branch_scale", "branch_shift"] if hinge.branch_top else own


def _derivatives(hinge: Hinge, x: np.ndarray) -> dict[str, np.ndarray]:
    """By each field that this kind of hinge has."""
    line, core = hinge.line(x), hinge.before_gain(x)
    gain, ones = hinge.gain[:, None], np.ones_like(x)
    slope = gain * np.where(line > 0, 1.0, hinge.alpha * (line > hinge.floor))
    by = {"scale": slope * x, "shift": slope, "gain": core, "offset": ones}
    by["floor"] = gain * hinge.alpha * (line <= hinge.floor)
    if hinge.alpha < 1:
        by |= {"alpha": gain * np.clip(line, hinge.floor, 0), "lift": gain * ones}
    if hinge.branch_top:
        branch = hinge.branch_line(x)
        climbs = gain * ((branch > 0) & (branch < hinge.branch_top))
        by |= {"branch_scale": climbs * x, "branch_shift": climbs, "branch_top": gain * (branch >= hinge.branch_top)}
    return by


def _moved(hinge: Hinge, names: Iterable[str], steps: np.ndarray) -> Hinge:
    moved = {name: getattr(hinge, name) + step for name, step in zip(names, steps, strict=True)}
    return replace(hinge, **moved | {name: np.clip(moved[name], *_BOUNDS[name]) for name in moved.keys() & _BOUNDS})


def _step_layer(hinge: Hinge, points: Points) -> tuple[Hinge, float]:
    derivatives = _derivatives(hinge, points.x)
    names = [name for name in derivatives if name not in ("gain", "offset")]
    jacobian = np.stack([derivatives[name].ravel() for name in names])
    weighted = jacobian * points.weight.ravel()
    normal = weighted @ jacobian.T
    normal += np.diag(1e-3 * np.diag(normal) + 1e-4 * len(points.x))
    misses = points.y - hinge(points.x)
    step = np.linalg.solve(normal, weighted @ misses.ravel())
    error = (points.weight * misses**2).sum(axis=1).sum()
    trials = (_moved(hinge, names, size * step) for size in (1.0, 0.3))
    return next(((trial, new) for trial in trials if (new := points.errors(trial).sum()) < error), (hinge, error))


def step_channels(
    hinge: Hinge, points: Points, own: list[str], damping: np.ndarray, *, relative: bool = False
) -> tuple[Hinge, np.ndarray]:
    """With `relative`, the damping is a share of each field's own curvature, which suits any magnification."""
    derivatives = _derivatives(hinge, points.x)
    jacobian = np.stack([derivatives[name] for name in own], axis=1)
    weighted = jacobian * points.weight[:, None]
    normal = weighted @ jacobian.transpose(0, 2, 1)
    unit = normal + 1e-3 * hinge.gain[:, None, None] ** 2 if relative else 1
    normal += damping[:, None, None] * np.eye(len(own)) * unit
    misses = points.y - hinge(points.x)
    steps = np.linalg.solve(normal, weighted @ misses[:, :, None])[:, :, 0].T
    better = points.errors(_moved(hinge, own, steps)) < (points.weight * misses**2).sum(axis=1)
    return _moved(hinge, own, steps * better), np.clip(np.where(better, damping / 3, damping * 5), 1e-3, 10)
