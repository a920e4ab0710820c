"""How sure a model is of what it sees."""

import numpy as np
from scipy.special import softmax

from graphfix.evaluate.predictions import ClassScores, Joints, Objects, Prediction
from graphfix.ir.scores import are_scores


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
