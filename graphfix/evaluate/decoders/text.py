"""A line of text by CTC: steps from left to right, each with a score for every character and for a blank."""

from dataclasses import replace

import numpy as np

from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.tracing import softmax
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_PIXELS_A_STEP = (2, 33)
_FEWEST_BLANKS = 0.25


def _table(output: np.ndarray, model: ModelInfo) -> np.ndarray:
    sides = [length for length in output.shape if length > 1]
    need(model.batch == 1 and len(sides) == 2, "it needs one table of steps and classes")
    return output.reshape(*sides)


def _steps(outputs: Outputs, model: ModelInfo) -> np.ndarray:
    table = _table(outputs[0], model)
    return table.transpose(1, 0) if model.layout["classes_first"] else table


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    steps, layout = _steps(outputs, model), model.layout
    return Tables("Text", scores=softmax(steps) if layout["logits"] else steps, blank=blank_of(layout, steps.shape[1]))


def blank_of(layout: Layout, class_count: int) -> int:
    return class_count - 1 if layout.get("blank_last") else 0


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    width, height = model.size
    has_steps = any(_PIXELS_A_STEP[0] <= width / side < _PIXELS_A_STEP[1] for side in _table(outputs[0], model).shape)
    return len(outputs) == 1 and width >= 2 * height and has_steps


def _winners(evidence: Evidence, layout: Layout) -> tuple[np.ndarray, int]:
    """[runs, steps], and the blank."""
    steps = np.stack(
        [_steps(each, replace(evidence.model, layout=layout)) for each in [*evidence.runs, evidence.blank]]
    )
    return steps.argmax(2), blank_of(layout, steps.shape[2])


def _blank_share(evidence: Evidence, layout: Layout) -> float:
    winners, blank = _winners(evidence, layout)
    return float(np.mean(winners == blank)) * (winners.shape[1] <= evidence.model.size[0])


def _study(evidence: Evidence) -> Layout:
    """The blank wins more steps than any character."""
    ways = [{"classes_first": first, "blank_last": last} for first in (False, True) for last in (False, True)]
    layout = max(ways, key=lambda way: _blank_share(evidence, way))
    return layout | {"logits": not all(are_scores(outputs[0], 1e-3) for outputs in evidence.runs)}


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    need(_blank_share(evidence, layout) > _FEWEST_BLANKS, "neither its first class nor its last is a blank")
    winners, blank = _winners(evidence, layout)
    lines = [np.trim_zeros(each, "b") for each in winners != blank if each.sum() > 2]
    need(
        not lines or not all(each.all() for each in lines), "its blanks only pad the end, as in a model with attention"
    )


DECODER = Decoder("ctc", _read, _fits, _study, _check_guess)
