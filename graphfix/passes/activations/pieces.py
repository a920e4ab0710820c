"""Fits an activation with a sum of ReLUs, as many for each channel as that channel's errors are worth.

Each ReLU is a *piece*: a copy of its channel with a shift of its own. So the layer is wider, and a 1x1 convolution
sums the pieces. Unlike a hinge, every piece can be scaled freely, and so can their sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Tensor
from graphfix.passes.activations.distribution import Points

MOST_PIECES = 6
_ROUNDS, _STUCK = 2, 0.8
_NEW_KNOTS = (-5.0, -3.0, -1.0, 0.0, 1.0, 3.0)


@dataclass(frozen=True)
class Pieces:
    """Channel c is `base[c]` plus, over its pieces, `slope * Relu(x - knot)`. The other arrays are by piece."""

    channel: np.ndarray
    knot: np.ndarray
    slope: np.ndarray
    base: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.base[:, None] + self._sum.weights[:, :, 0, 0] @ np.maximum(x[self.channel] - self.knot[:, None], 0)

    @property
    def remedy(self) -> str:
        return f"its {len(self.base)} channels were widened to {len(self.knot)} pieces"

    @property
    def _sum(self) -> Convolution:
        weights = (self.channel == np.arange(len(self.base))[:, None]) * self.slope
        return Convolution(weights[:, :, None, None].astype(np.float32), self.base)

    def build(self, build: Builder, source: Tensor) -> Tensor:
        copies = replace(Convolution.selecting(self.channel, len(self.base)), bias=-self.knot)
        return self._sum.apply(build, build.op("Relu", copies.apply(build, source)))


def width_for(channels: int, times: float, lanes: int) -> int:
    """A multiple of the NPU's lanes, unless that would take too many pieces."""
    return min(-(-round(channels * times) // lanes) * lanes, channels * MOST_PIECES)


def typical_pieces(times: float, channels: int, slope: float, lanes: int) -> Pieces:
    """With no data: a clip, shared out over the pieces."""
    channel = np.sort(np.arange(width_for(channels, times, lanes)) % channels)
    slopes = 0.9 * slope / np.bincount(channel)[channel]
    return Pieces(channel, np.full(len(channel), -0.09), slopes, np.full(channels, -0.18 * slope))


@dataclass(frozen=True)
class PieceFits:
    """Each channel's best fit with one piece, with two, and so on."""

    knots: Sequence[np.ndarray]
    terms: Sequence[np.ndarray]
    """The base, then the slopes."""
    errors: np.ndarray
    """The mean square, [pieces - 1, channels]."""

    def counts(self, weights: np.ndarray, width: int) -> np.ndarray:
        """Shares out `width` pieces, at least one to a channel, so that the weighted error is least."""
        gains = np.minimum.accumulate(-np.diff(self.errors, axis=0) * weights, axis=0)
        best = np.argsort(-gains, axis=None, kind="stable")[: width - len(weights)]
        return 1 + np.bincount(best % len(weights), minlength=len(weights))

    def pieces(self, counts: np.ndarray) -> Pieces:
        terms = [self.terms[count - 1][channel] for channel, count in enumerate(counts)]
        return Pieces(
            channel=np.repeat(np.arange(len(counts)), counts),
            knot=np.concatenate([self.knots[count - 1][channel] for channel, count in enumerate(counts)]),
            slope=np.concatenate([own[1:] for own in terms]),
            base=np.array([own[0] for own in terms]),
        )


def fit_pieces(points: Points) -> PieceFits:
    """`points` must be in rising order, with some weight wherever the activation bends."""
    knots, terms, errors = zip(*(_refined(points, start) for start in _best_knots(points)), strict=True)
    for at in range(1, MOST_PIECES):
        # Where the best lines lie far from meeting, a piece more wins little. The fit before is then a better start.
        if len(stuck := np.flatnonzero(errors[at] > _STUCK * errors[at - 1])):
            some = Points(points.x[stuck], points.y[stuck], points.weight[stuck])
            again = _refined(some, _with_another(some, knots[at - 1][stuck]))
            is_better = again[2] < errors[at][stuck]
            for kept, found in zip((knots[at], terms[at], errors[at]), again, strict=True):
                kept[stuck[is_better]] = found[is_better]
    return PieceFits(knots, terms, np.stack(errors))


def _with_another(points: Points, knots: np.ndarray) -> np.ndarray:
    trials = [np.pad(knots, ((0, 0), (0, 1)), constant_values=knot) for knot in _NEW_KNOTS]
    best = np.argmin([_solved(points, _basis(points, trial))[1] for trial in trials], axis=0)
    return np.stack(trials)[best, np.arange(len(knots))]


def _best_knots(points: Points) -> list[np.ndarray]:
    """By dynamic programming, for a constant and then lines that need not meet. The best ones nearly do."""
    x, y, weight = points.x, points.y, points.weight
    moments = np.stack([weight * each for each in (1, x, y, x * x, x * y, y * y)])
    cuts = np.r_[0, np.flatnonzero(np.abs(x).max(axis=0) < 6)[::2], x.shape[1]]
    sums = np.pad(moments.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))[:, :, cuts]
    count, sx, sy, sxx, sxy, syy = sums[:, :, None, :] - sums[:, :, :, None]  # [channels, from, to]
    count = count.clip(1e-30)
    flat = syy - sy * sy / count
    line = flat - (sxy - sx * sy / count) ** 2 / (sxx - sx * sx / count).clip(1e-12)
    line[:, *np.tril_indices(len(cuts))] = np.inf
    least, starts, found, channels = flat[:, 0], [], [], np.arange(len(x))
    for _ in range(MOST_PIECES):
        totals = least[:, :, None] + line
        starts.append(totals.argmin(axis=1))
        least, path = totals.min(axis=1), [np.full(len(x), len(cuts) - 1)]
        for start in reversed(starts):
            path.insert(0, start[channels, path[0]])
        places = cuts[np.stack(path[:-1], axis=1)]
        found.append(np.mean([np.take_along_axis(x, at.clip(0, x.shape[1] - 1), 1) for at in (places - 1, places)], 0))
    return found


def _refined(points: Points, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gauss-Newton on the knots."""
    terms, errors = _solved(points, _basis(points, knots))
    for _ in range(_ROUNDS):
        steps = -1.0 * (points.x[:, None] > knots[:, :, None]) * terms[:, 1:, None]
        moves = _solved(points, np.concatenate([_basis(points, knots), steps], axis=1))[0][:, -knots.shape[1] :]
        moved = knots + moves.clip(-0.3, 0.3)
        new_terms, new_errors = _solved(points, _basis(points, moved))
        is_better = (new_errors < errors)[:, None]
        knots, terms = np.where(is_better, moved, knots), np.where(is_better, new_terms, terms)
        errors = np.fmin(errors, new_errors)
    return knots, terms, errors


def _basis(points: Points, knots: np.ndarray) -> np.ndarray:
    rises = np.maximum(points.x[:, None] - knots[:, :, None], 0)
    return np.concatenate([np.ones_like(rises[:, :1]), rises], axis=1)


def _solved(points: Points, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weighted = basis * points.weight[:, None]
    terms = np.linalg.solve(weighted @ basis.mT + 1e-7 * np.eye(basis.shape[1]), weighted @ points.y[:, :, None])
    return terms[:, :, 0], (points.weight * ((terms.mT @ basis)[:, 0] - points.y) ** 2).sum(axis=1)
