"""How much of what a model finds in a picture it finds again in that picture's mirror image.

Real things are still there. The false ones that wrong input brings on, however sure the model is of them, are not.
"""

import numpy as np

from graphfix.evaluate.confidence import probabilities
from graphfix.evaluate.geometry import overlaps
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import ClassScores, Joints, Objects, Prediction

_SAME_BOX = 0.8
"""At an overlap of 0.6, half the boxes of a flood have a match by chance."""
_SAME_POINT = 0.06


def found_again(plain: Prediction, mirror: Prediction, size: tuple[int, int]) -> float:
    """From 0 to 1."""
    if isinstance(plain, ClassScores) and isinstance(mirror, ClassScores):
        return float(probabilities(plain) @ probabilities(mirror))
    if isinstance(plain, Joints) and isinstance(mirror, Joints):  # Any two joints may match, as left and right swap.
        here, there = plain.keypoints[:, None], mirror.keypoints * (-1, 1, 1) + (size[0], 0, 0)
        is_near = np.linalg.norm((here - there)[..., :2], axis=-1) < _SAME_POINT * max(size)
        return float((is_near * np.minimum(here[..., 2], there[..., 2]).clip(0, 1)).max())
    return _objects_again(plain, mirror, size[0]) if isinstance(plain, Objects) and isinstance(mirror, Objects) else 0


def _objects_again(plain: Objects, mirror: Objects, width: int) -> float:
    """The share of both sides' confidence that has a match, times the confidence of the best match."""
    here, there = (np.flatnonzero(each.scores >= MIN_CONFIDENCE) for each in (plain, mirror))
    if not (here.size and there.size):
        return 0.0
    boxes = mirror.boxes[there][:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
    matches = np.array([overlaps(box, boxes) > _SAME_BOX for box in plain.boxes[here]])
    matches &= plain.classes[here, None] == mirror.classes[there]
    ours, theirs = plain.scores[here], mirror.scores[there]
    share = (matches.any(axis=1) @ ours + matches.any(axis=0) @ theirs) / (ours.sum() + theirs.sum())
    return float(share * (matches * np.minimum(ours[:, None], theirs)).max())
