"""Finds samples that are unlike what a camera gives: blank, dark, masks, or all the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphfix.data.images import open_image, read_image
from graphfix.data.inputs import Feeds
from graphfix.data.samples import image_files

FEW_SAMPLES = 8
LOOKED_AT = 32
_SIDE = 64
_FLAT, _NARROW, _SAME = 2, 48, 12
"""In levels of 255: a blank picture's deviation, a narrow set's span, and the most that two copies differ by."""
_MASK_COLOURS, _MASK_COVER = 24, 0.95


@dataclass(frozen=True)
class Problem:
    text: str
    voids_check: bool
    """Whether a build can match its source on these samples, and still fail on the real ones."""


def sample_problems(samples: Sequence[Feeds]) -> list[Problem]:
    """Of samples that are in a random order, it looks at the first."""
    problems = []
    if len(samples) < FEW_SAMPLES:
        text = f"too few samples: {len(samples)} cannot stand for all that the model will see"
        problems.append(Problem(f"{text}; use 100 or more", voids_check=False))
    if paths := image_files(samples[:LOOKED_AT]):
        pictures = np.stack([_thinned(read_image(path)) for path in paths])
        levels, unlike = pictures.reshape(len(paths), -1).astype(np.float32), _unlike_photos(pictures, paths[0])
    else:
        levels = np.stack([_array_levels(feeds) for feeds in samples[:LOOKED_AT]])
        levels *= 255 / max(float(np.ptp(levels)), 1e-30)
        unlike = _blank(levels.std(1) == 0) if levels.shape[1] > 1 else None
    if unlike or (unlike := _repeated(levels)):
        problems.append(unlike)
    return problems


def _thinned(picture: np.ndarray) -> np.ndarray:
    """Single pixels, not means, which would add colours to a mask."""
    rows, columns = (np.linspace(0, side - 1, _SIDE).astype(int) for side in picture.shape[:2])
    return picture[np.ix_(rows, columns)]


def _array_levels(feeds: Feeds) -> np.ndarray:
    values = np.concatenate([array.ravel() for array in feeds.values()]).astype(np.float64)
    return values[np.random.default_rng(0).integers(len(values), size=_SIDE**2)] if len(values) > _SIDE**2 else values


def _unlike_photos(pictures: np.ndarray, first: Path) -> Problem | None:
    low, high = (int(level) for level in np.percentile(pictures, [0.1, 99.9]))
    with open_image(first) as image:
        is_deep = image.mode.startswith("I")
    if is_deep and 0 < high < 2 * _NARROW:
        text = (
            f"the images are 16-bit files that are nearly black: they use only the values up to about {257 * high:,} "
            "of 65,535, as 10- or 12-bit data does. Scale them to the full range, as your camera's pipeline will"
        )
        return Problem(text, voids_check=True)
    _, counts = np.unique(pictures.reshape(-1, 3) @ [2**16, 2**8, 1], return_counts=True)
    if blank := _blank(_is_blank(pictures)):
        return blank
    if high < _NARROW:
        text = f"the images are very dark, with pixels up to {high} of 255; they may be masks, or frames with no light"
        return Problem(text, voids_check=high < _NARROW / 2)
    if np.sort(counts)[-_MASK_COLOURS:].sum() > _MASK_COVER * counts.sum() and _has_flat_areas(pictures):
        text = "the images hold only a few flat colours, as masks and label maps do; give the camera's own pictures"
        return Problem(text, voids_check=True)
    if high - low < _NARROW:
        return Problem(f"the images have a narrow range, with pixels from {low} to {high} of 255", voids_check=False)
    return None


def _is_blank(pictures: np.ndarray) -> np.ndarray:
    return (pictures.std((1, 2)).max(1) < _FLAT) & (np.ptp(pictures, (1, 2)).max(1) < _SAME)


def _has_flat_areas(pictures: np.ndarray) -> bool:
    return bool((pictures[:, 1:] == pictures[:, :-1]).all(-1).mean() > 0.75)


def _blank(is_blank: np.ndarray) -> Problem | None:
    if is_blank.mean() <= 0.5:
        return None
    text = (
        f"{is_blank.sum()} of the {len(is_blank)} samples looked at are flat: nearly one value throughout, "
        "as in a black frame or a mask of class numbers"
    )
    return Problem(text, voids_check=True)


def _repeated(levels: np.ndarray) -> Problem | None:
    distinct: list[np.ndarray] = []
    for sample in levels:
        if all(np.percentile(np.abs(sample - other), 99.5) > _SAME for other in distinct):
            distinct.append(sample)
    if len(distinct) > max(1, len(levels) // 4) or len(levels) == 1:
        return None
    text = (
        f"the samples are near-identical: the {len(levels)} looked at are copies of just {len(distinct)}. "
        "Use pictures of different scenes, not copies or neighbouring frames"
    )
    return Problem(text, voids_check=True)
