"""How sure a model is of what it sees."""

import numpy as np
from scipy.special import softmax

from graphfix.evaluate.maps import UNSEEN
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import ClassMap, ClassScores, Joints, Objects, Prediction, TextLine
from graphfix.ir.scores import are_scores

_SURE_OF_A_LINE, _FEWEST_CHARACTERS = 0.7, 2
"""A reader sees a stray character in many photos."""
_LEAST_REGION = 1e-3


def probabilities(prediction: ClassScores) -> np.ndarray:
    scores = prediction.scores.astype(np.float64)
    return scores if are_scores(scores) else softmax(scores)


def confidence(prediction: Prediction) -> float | None:
    """Of its best finding. None for a task that has none."""
    if isinstance(prediction, Objects):
        return float(prediction.scores.max(initial=0))
    if isinstance(prediction, Joints):
        return float(prediction.keypoints[:, 2].max().clip(0, 1))
    return float(probabilities(prediction).max()) if isinstance(prediction, ClassScores) else None


def responds(prediction: Prediction) -> bool:
    """Whether the model found anything of what it was trained for."""
    if isinstance(prediction, TextLine):
        return len(prediction.classes) >= _FEWEST_CHARACTERS and prediction.score >= _SURE_OF_A_LINE
    if isinstance(prediction, ClassMap):
        counts = np.bincount(prediction.classes.ravel(), minlength=UNSEEN)[:UNSEEN]
        return bool(counts.sum() - counts.max() > _LEAST_REGION * counts.sum())
    return (found := confidence(prediction)) is None or found >= MIN_CONFIDENCE
