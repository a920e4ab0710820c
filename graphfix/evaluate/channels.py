"""Judges each channel of an output against its own spread, since large channels hide the ruin of small ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.evaluate.agreement import COLLAPSED, DEGRADED
from graphfix.evaluate.maps import channels_first
from graphfix.evaluate.options import MIN_CONFIDENCE

_FEW_VALUES = 32
_FAR_SMALLER = 32
_STILL, _ROUNDING = 0.02, 1e-6
"""A channel never varies if it stays within the first of its own size, or the second of its output's."""
_WEAK_SHARE = 0.05
"""Of an output's channels. A wide feature map has a few weak ones and loses nothing by them."""


@dataclass(frozen=True)
class Channel:
    output: str
    index: int
    agreement: float
    deviation: float
    largest: float
    """The largest value of any channel of its output."""
    is_lost: bool
    """Whether the output no longer does its job."""

    @property
    def is_dwarfed(self) -> bool:
        return self.largest > _FAR_SMALLER * self.deviation


def worst_channel(
    expected: Sequence[Feeds], actual: Sequence[Feeds], more: Sequence[Feeds], size: tuple[int, int]
) -> Channel | None:
    """`more` are the source's outputs for other samples, which tell how the channels of a plain vector vary."""
    return min(_worst_of_each(expected, actual, more, size), key=lambda c: (not c.is_lost, c.agreement), default=None)


def needs_more(expected: Sequence[Feeds], size: tuple[int, int]) -> bool:
    shapes = (_by_channel([values], size).shape for values in expected[0].values() if _is_numbers(values))
    return any(1 < channels <= _FEW_VALUES and count == 1 for channels, count in shapes)


def _worst_of_each(
    expected: Sequence[Feeds], actual: Sequence[Feeds], more: Sequence[Feeds], size: tuple[int, int]
) -> Iterator[Channel]:
    for name in sorted(expected[0].keys() & actual[0].keys()):
        sides = [[feeds[name] for feeds in side] for side in (expected, actual, [*expected, *more])]
        if not all(_is_numbers(each) and each.shape == sides[0][0].shape for side in sides for each in side):
            continue
        wanted, got, seen = (_by_channel(side, size) for side in sides)
        is_judged = _is_telling(seen, is_vector=wanted.shape[1] == len(expected))
        if not is_judged.any():
            continue
        spread = np.maximum(seen.var(1), 1e-3 * np.mean(seen**2, 1))
        shares = (1 - np.mean((wanted - got) ** 2, 1) / np.maximum(spread, 1e-30)).clip(0)
        worst = int(np.where(is_judged, shares, np.inf).argmin())
        is_lost = shares[worst] < COLLAPSED or np.mean(shares[is_judged] < DEGRADED) > _WEAK_SHARE
        yield Channel(
            name, worst, float(shares[worst]), float(seen[worst].std()), float(np.abs(seen).max()), bool(is_lost)
        )


def _is_numbers(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.ndim > 0 and values.size > 0


def _by_channel(outputs: Sequence[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """[channels, values]. Of a table, the channels are along the shorter axis."""
    tables = []
    for output in outputs:
        if output.ndim == 4 and len(output) == 1:
            output = channels_first(output, size)
        else:
            output = np.atleast_1d(output.squeeze())
            output = np.moveaxis(output, int(np.argmin(output.shape)) if output.ndim == 2 else -1, 0)
        tables.append(output.reshape(len(output), -1))
    return np.nan_to_num(np.concatenate(tables, 1), posinf=0, neginf=0).astype(np.float64)


def _is_telling(seen: np.ndarray, *, is_vector: bool) -> np.ndarray:
    """Which channels these samples exercise. An absent class, a constant or a ReLU that is mostly off is noise."""
    low, high = seen.min(1), seen.max(1)
    is_absent = (low >= 0) & (high < MIN_CONFIDENCE) & (high.max() >= MIN_CONFIDENCE / 2) & (high.max() <= 1)
    is_still = seen.std(1) <= np.maximum(_STILL * np.abs(seen.mean(1)), _ROUNDING * np.abs(seen).max())
    is_telling = (np.mean(seen == low[:, None], 1) < 0.5) & ~is_absent & ~is_still & (len(seen) > 1)
    if is_vector:  # Class scores are read against each other, so only a few numbers of unlike sizes are judged apart.
        sizes = np.abs(seen).max(1)
        is_telling &= (len(seen) <= _FEW_VALUES) & (_FAR_SMALLER * sizes < sizes.max()) & (sizes.max() > 1)
    return is_telling
