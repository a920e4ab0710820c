"""Classifiers: one score for each class."""

from collections.abc import Sequence

import numpy as np

from graphfix.evaluate.decoders.base import Decoder, Outputs
from graphfix.evaluate.decoders.evidence import need
from graphfix.evaluate.predictions import ClassScores, ModelInfo
from graphfix.ir.scores import are_scores

_LARGEST_LOGIT = 100


def _read(outputs: Outputs, model: ModelInfo) -> ClassScores:
    scores = outputs[0][0].squeeze()
    need(scores.ndim == 1, "it needs one score for each class")
    return ClassScores(scores)


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    return len(outputs) == 1 and sum(length > 1 for length in outputs[0].shape[1:]) == 1


def _checked(runs: Sequence[Outputs], model: ModelInfo) -> np.ndarray:
    shape = runs[0][0].shape
    need(shape[0] == model.batch and np.prod(shape[1:]) == max(shape[1:], default=0), "it is not one row an image")
    return np.stack([outputs[0][0].ravel() for outputs in runs])


def _check_guess(runs: Sequence[Outputs], model: ModelInfo) -> None:
    scores = _checked(runs, model)
    if are_scores(scores) and np.allclose(scores.sum(axis=1), 1, atol=0.1):
        return
    need(not np.allclose(np.linalg.norm(scores, axis=1), 1, atol=0.01), "the rows have length 1, as embeddings do")
    need(not are_scores(scores) or np.median(scores) < 0.2, "most values are high, as coordinates from 0 to 1 are")
    need(np.median(np.abs(scores).max(axis=1)) < _LARGEST_LOGIT, "the values are too large for logits")


DECODER = Decoder("classes", _read, _fits, _checked, _check_guess)
