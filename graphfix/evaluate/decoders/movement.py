"""Tells between ways to read a detector. Under the right one, its boxes move as the picture does."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.geometry import overlaps
from graphfix.evaluate.options import MIN_CONFIDENCE

_Way = TypeVar("_Way")
Reading = Callable[[Outputs], tuple[np.ndarray, np.ndarray]]
"""Gives boxes, and a score for each."""
_MOST_BOXES = 30
FOLLOWS, _PLAINLY = 0.5, 0.03


def following(evidence: Evidence, read: Reading) -> float | None:
    """The mean overlap of each confident box with the nearest in the other views. None if there are no such boxes."""
    found, (width, _), shift = list[float](), evidence.model.size, evidence.shift
    for at, outputs in enumerate(evidence.runs[: len(evidence.samples)]):
        if len(boxes := _confident(*read(outputs), MIN_CONFIDENCE)):
            mirror, moved = (
                _confident(*read(view[at]), MIN_CONFIDENCE / 2) for view in (evidence.mirrored, evidence.shifted)
            )
            mirror = mirror[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
            moved = (moved - np.tile(shift.offset, 2)) / np.tile(shift.scale, 2)
            found += [overlaps(box, others).max() for others in (mirror, moved) if len(others) for box in boxes]
    return float(np.mean(found)) if found else None


def _confident(boxes: np.ndarray, scores: np.ndarray, least: float) -> np.ndarray:
    best = np.argsort(-scores)[: round(_MOST_BOXES * MIN_CONFIDENCE / least)]
    return boxes[best[scores[best] >= least], :4]


def best_follower(evidence: Evidence, ways: Sequence[_Way], reading: Callable[[_Way], Reading]) -> _Way | None:
    """None unless one way plainly beats the others."""
    scores = np.array([following(evidence, reading(way)) or 0 for way in ways])
    second, first = np.sort([0, 0, *scores])[-2:]
    return ways[int(scores.argmax())] if first > max(FOLLOWS, second + _PLAINLY) else None
