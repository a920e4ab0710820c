"""How closely one model's outputs follow another's, with no labels."""

from collections.abc import Sequence

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.scores import are_scores, score_columns

COLLAPSED = 0.3
"""Below this, a model no longer does its job."""
DEGRADED = 0.7
_FAR_ABOVE_SCORES = 16


def agreement(expected: Sequence[Feeds], actual: Sequence[Feeds], *, is_faint: bool = False) -> dict[str, float]:
    """For each output, the share of its variance that `actual` explains: 1 is equal, 0 is no better than a constant.

    Where an output mixes scores with larger values, such as pixel boxes, it is the lower of their two
    shares. Otherwise the boxes, which barely change, would hide scores that are ruined.

    `is_faint` is for inputs with nothing to find. There a few chance scores make up all the variance, and
    even a good build misses them, so scores are compared by their cube roots.
    """
    shares = {}
    for name in expected[0].keys() & actual[0].keys():
        pairs = [(np.asarray(e[name]), np.asarray(a[name])) for e, a in zip(expected, actual, strict=True)]
        if all(e.shape == a.shape == pairs[0][0].shape and e.size and e.dtype.kind in "fiub" for e, a in pairs):
            wanted, got = (np.stack(side, dtype=np.float32) for side in zip(*pairs, strict=True))
            parts = _by_kind(wanted, got)
            if is_faint:
                parts = [(np.cbrt(e), np.cbrt(a)) if are_scores(e) else (e, a) for e, a in parts]
            shares[name] = min(_explained(*part) for part in parts)
    return dict(sorted(shares.items()))


def _by_kind(wanted: np.ndarray, got: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The scores and the other values apart, where those are far larger."""
    columns = score_columns(wanted)
    if columns is None or not np.abs(wanted).max() > _FAR_ABOVE_SCORES:
        return [(wanted, got)]
    axis, is_score = columns
    return [(wanted.compress(kept, axis), got.compress(kept, axis)) for kept in (is_score, ~is_score)]


def _explained(wanted: np.ndarray, got: np.ndarray) -> float:
    if not (finite := np.isfinite(wanted)).all():
        wanted, got = wanted[finite], got[finite]
    if not wanted.size:
        return 1.0
    wanted = wanted.astype(np.float64).ravel()
    power, error = (each @ each / each.size for each in (wanted, wanted - got.ravel()))
    # An output that hardly varies is judged against its size.
    spread = max(power - wanted.mean() ** 2, 1e-3 * power, 1e-12)
    return float(max(1 - error / spread, 0.0)) if np.isfinite(error) else 0.0


def largest_relative_error(expected: Feeds, actual: Feeds) -> float:
    """Over the outputs that both have, each relative to its largest value."""
    worst = 0.0
    for name in expected.keys() & actual.keys():
        wanted, got = np.asarray(expected[name], np.float64), np.asarray(actual[name], np.float64)
        if wanted.shape != got.shape:
            return np.inf
        finite = np.isfinite(wanted)
        error = np.abs(wanted[finite] - got[finite]).max(initial=0) / np.abs(wanted[finite]).max(initial=1e-3)
        worst = max(worst, float(np.nan_to_num(error, nan=np.inf)))
    return worst
