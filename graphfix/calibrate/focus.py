"""Finds where in an image a detector sees something, so that a fit can spend its pixels there."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from graphfix.calibrate.pixels import pixel_sample
from graphfix.ir.scores import usual_logits

_RARE_LOGIT = -6.0
"""A channel that is below this in most places says whether something is there."""
_EVEN, _ANY_GRID, _OWN_GRID = 0.2, 0.3, 0.5
"""Shares of the pixels: anywhere, near any detection, and near one on the grid of the map's own size."""


class Focus:
    """Of one sample, from the maps that go to the head. Without rare scores among them, all pixels count alike."""

    def __init__(self, outputs: Iterable[np.ndarray], seed: int) -> None:
        self._seed = seed
        self._detections: dict[tuple[int, ...], np.ndarray] = {}
        self._chosen: dict[tuple[int, ...], np.ndarray] = {}
        for maps in (np.nan_to_num(x[0]) for x in outputs if x.ndim == 4 and min(x.shape[2:]) > 2):
            if (is_rare := usual_logits(maps[:, ::2, ::2]) < _RARE_LOGIT).any():
                scores = (1 + np.tanh(maps[is_rare].max(axis=0).astype(np.float64) / 2)) / 2
                self._detections[scores.shape] = np.maximum(scores, self._detections.get(scores.shape, 0))

    def sample(self, values: np.ndarray, count: int) -> np.ndarray:
        """[channels, at most `count`], at the same places for maps of one size. An empty image gives fewer."""
        if not self._detections:
            return pixel_sample(values, count, self._seed)
        size = values.shape[2:]
        if (key := (*size, count)) not in self._chosen:
            shares = self._shares(size).ravel()
            drawn = round(min(count, 2 * shares.size) * shares.sum()) or 1
            self._chosen[key] = np.sort(
                np.random.default_rng(self._seed).choice(shares.size, drawn, p=shares / shares.sum())
            )
        return values[0].reshape(values.shape[1], -1).take(self._chosen[key], axis=1)

    def emphasis(self, size: tuple[int, ...]) -> np.ndarray:
        """How much each pixel of a map of this size counts. The mean is at most 1."""
        return self._shares(size) * np.prod(size) if self._detections else np.ones(size)

    def _shares(self, size: tuple[int, ...]) -> np.ndarray:
        from scipy.ndimage import uniform_filter

        shares, found = np.full(size, _EVEN / np.prod(size)), sum(scores.sum() for scores in self._detections.values())
        for scores in self._detections.values():
            rows, columns = map(_stretching, scores.shape, size)
            near = (rows @ uniform_filter(scores, 3) @ columns.T).clip(0)
            shares += _ANY_GRID * near / (near.sum() + 1e-30) * scores.sum() / (found + 1)
        if (own := self._detections.get(size)) is not None:
            own = own + uniform_filter(own, 3).clip(0)
            shares += _OWN_GRID * own / (own.sum() + 1)
        return shares


@cache
def _stretching(before: int, after: int) -> np.ndarray:
    """Linear interpolation as a matrix, which is many times faster than SciPy's `zoom` on a large map."""
    return (1 - np.abs(np.linspace(0, before - 1, after)[:, None] - np.arange(before))).clip(0)
