"""Classifiers: one score for each class."""

import numpy as np

from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.tracing import softmax
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_LARGEST_LOGIT = 100


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    row = outputs[0][0].reshape(-1)
    return Tables("Classes", scores=softmax(row) if model.layout["logits"] else row)


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    shape = outputs[0].shape
    return len(outputs) == 1 and shape[0] == model.batch and sum(length > 1 for length in shape[1:]) == 1


def _rows(evidence: Evidence) -> np.ndarray:
    shape = evidence.blank[0].shape
    is_a_row = shape[0] == evidence.model.batch and np.prod(shape[1:]) == max(shape[1:], default=0) > 1
    need(is_a_row, "it is not one row an image")
    return np.stack([outputs[0][0].ravel() for outputs in evidence.runs])


def _study(evidence: Evidence) -> Layout:
    return {"logits": not are_scores(_rows(evidence)) or evidence.head == frozenset()}


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    scores = _rows(evidence)
    if are_scores(scores) and np.allclose(scores.sum(axis=1), 1, atol=0.1):
        return
    need(not np.allclose(np.linalg.norm(scores, axis=1), 1, atol=0.01), "the rows have length 1, as embeddings do")
    need(not are_scores(scores) or np.median(scores) < 0.2, "most values are high, as coordinates from 0 to 1 are")
    need(np.median(np.abs(scores).max(axis=1)) < _LARGEST_LOGIT, "the values are too large for logits")


def _class_scores(marks: Outputs, outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    return [marks[0].reshape(len(marks[0]), -1)]


DECODER = Decoder("classes", _read, _fits, _study, _check_guess, _class_scores, stated_as="classify")
