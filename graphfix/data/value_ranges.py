"""Checks image flags against the values of the arrays that a build was calibrated on."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphfix.data.inputs import Feeds, InputSpec, image_tensor
from graphfix.data.preprocess import USUAL_SCALINGS, Preprocess
from graphfix.errors import GraphfixError

Ranges = Mapping[str, Sequence[float]]
"""The lowest and the highest value, by input."""
_BEYOND, _LEAST_COVER, _GOOD_OVERLAP = 0.05, 1 / 8, 0.75


def value_ranges(samples: Sequence[Feeds], inputs: Sequence[InputSpec]) -> dict[str, list[float]]:
    names = [spec.name for spec in inputs if spec.layout]
    ends = np.array([[(feeds[name].min(), feeds[name].max()) for name in names] for feeds in samples], float)
    return {name: [float(ends[:, at].min()), float(ends[:, at].max())] for at, name in enumerate(names)}


def check_flags(preprocess: Preprocess, inputs: Sequence[InputSpec], ranges: Ranges) -> None:
    """Dim pictures fill only part of the flags' range, so that is refused only if a usual scaling fits far better."""
    for spec in (spec for spec in inputs if spec.name in ranges):
        seen, given = ranges[spec.name], _range_of(preprocess, spec)
        span, usual = given[1] - given[0], [each for each in USUAL_SCALINGS if len(each.mean) <= spec.channels]
        overlaps = {each: _overlap(seen, _range_of(each, spec)) for each in usual}
        best = max(usual, key=overlaps.__getitem__)
        has_better = overlaps[best] > max(_GOOD_OVERLAP, 1.5 * _overlap(seen, given))
        is_beyond = max(given[0] - seen[0], seen[1] - given[1]) > _BEYOND * span
        if is_beyond or has_better or seen[1] - seen[0] < _LEAST_COVER * span:
            hint = f"; {best.flags(preprocess)} would fit them" if overlaps[best] > _GOOD_OVERLAP else ""
            raise GraphfixError(
                f"the image flags ({preprocess.describe()}) give {spec.name!r} values from {given[0]:.3g} to "
                f"{given[1]:.3g}, but the calibration arrays go from {seen[0]:.3g} to {seen[1]:.3g}{hint}"
            )


def _range_of(preprocess: Preprocess, spec: InputSpec) -> list[float]:
    black_and_white = np.broadcast_to(np.array([0, 255])[:, None, None], (2, 2, 3))
    values = image_tensor(black_and_white, InputSpec(spec.name, (1, 2, 2, spec.channels), spec.dtype), preprocess)
    return [float(values.min()), float(values.max())]


def _overlap(one: Sequence[float], other: Sequence[float]) -> float:
    shared = min(one[1], other[1]) - max(one[0], other[0])
    return max(shared, 0) / max(max(one[1], other[1]) - min(one[0], other[0]), 1e-30)
