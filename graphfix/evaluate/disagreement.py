"""How far two models' predictions for one sample are apart, to choose which samples to show."""

import numpy as np

from graphfix.evaluate.confidence import probabilities
from graphfix.evaluate.geometry import overlaps
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import ClassMap, ClassScores, DepthMap, Objects, Picture, Prediction, TextLine
from graphfix.evaluate.tallies import edit_distance


def disagreement(source: Prediction, build: Prediction) -> float:
    """0 if they are equal. Only figures of one task compare."""
    match source, build:
        case Objects(), Objects():
            return _unmatched(source, build) + _unmatched(build, source)
        case ClassScores(), ClassScores():
            return float(np.abs(probabilities(source) - probabilities(build)).sum())
        case ClassMap(), ClassMap():
            return float(np.mean(source.classes != build.classes))
        case (DepthMap(ours), DepthMap(theirs)) | (Picture(ours), Picture(theirs)):
            return float(np.nanmean(np.abs(ours - theirs)) / max(np.nanmean(np.abs(ours)), 1e-9))
        case TextLine(), TextLine():
            return edit_distance(source.classes, build.classes)
    return 0.0


def _unmatched(ours: Objects, theirs: Objects) -> float:
    """The confidence that has no counterpart."""
    total = 0.0
    for at in np.flatnonzero(ours.scores >= MIN_CONFIDENCE):
        likeness = overlaps(ours.boxes[at], theirs.boxes) * (theirs.classes == ours.classes[at])
        if ours.keypoints is not None and theirs.keypoints is not None:
            distances = np.linalg.norm((theirs.keypoints - ours.keypoints[at])[..., :2], axis=-1).mean(1)
            likeness *= np.exp(-distances / max(np.linalg.norm(ours.boxes[at, 2:] - ours.boxes[at, :2]) / 10, 1))
        total += ours.scores[at] - (likeness * np.minimum(theirs.scores, ours.scores[at])).max(initial=0)
    return float(total)
