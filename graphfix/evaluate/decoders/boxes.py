"""Any head that gives a finished box and class scores for each anchor or query, in one output or in two."""

from dataclasses import replace

import numpy as np

from graphfix.evaluate.decoders.anchors import as_corners, sigmoid
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import SLACK, are_fractions, check_centred, check_class_scores, need, some
from graphfix.evaluate.decoders.evidence import Evidence, Outputs, Unsure
from graphfix.evaluate.decoders.movement import FOLLOWS, Reading, best_follower, following
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.tracing import softmax
from graphfix.evaluate.decoders.yolo import anchor_rows, has_objectness
from graphfix.evaluate.geometry import centres_and_sides
from graphfix.evaluate.options import BOX_FORMATS
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_FEWEST_ROWS, _MOST_QUERIES = 20, 900
_IN_ORDER = 0.08
_CENTRED = 0.15
"""How far the boxes' mean centre may be from the picture's, in their own mean sizes."""


def _parts(outputs: Outputs, model: ModelInfo, boxes_at: int) -> tuple[np.ndarray, np.ndarray]:
    """[anchors, 4] and [anchors, columns]."""
    if len(outputs) == 1:
        rows = anchor_rows(outputs[0], model.size)
        return rows[:, :4], rows[:, 4:]
    need(len(outputs) == 2 and outputs[boxes_at].ndim > 2, "it needs a table, or one of boxes and one of scores")
    boxes, scores = outputs[boxes_at][0], outputs[1 - boxes_at][0]
    need(4 in (boxes.shape[0], boxes.shape[-1]), "it needs an output with four values for each box")
    boxes = boxes.reshape(-1, 4) if boxes.shape[-1] == 4 else boxes.reshape(4, -1).transpose(1, 0)
    need(len(boxes) in (scores.shape[0], scores.shape[-1]), "it needs as many rows of scores as of boxes")
    is_by_row = len(scores) == len(boxes)
    return boxes, scores.reshape(len(boxes), -1) if is_by_row else scores.reshape(-1, len(boxes)).transpose(1, 0)


def _classes(columns: np.ndarray, layout: Layout) -> np.ndarray:
    has_first = layout["other"] in ("objectness", "background first")
    return columns[:, int(has_first) : columns.shape[1] - (layout["other"] == "background last")]


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    layout = model.layout
    boxes, columns = _parts(outputs, model, layout["boxes_at"])
    if layout["logits"]:
        columns = softmax(columns) if str(layout["other"]).startswith("background") else sigmoid(columns)
    scores = (
        _classes(columns, layout) * columns[:, :1] if layout["other"] == "objectness" else _classes(columns, layout)
    )
    return Tables("Dense", as_corners(boxes, layout["format"], model.size if layout["fractions"] else None), scores)


def _reading(model: ModelInfo, layout: Layout) -> Reading:
    def read(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        tables = _read(outputs, replace(model, layout=layout))
        return tables.boxes, tables.scores.max(1)

    return read


def _boxes_at(outputs: Outputs, model: ModelInfo) -> int:
    """Where both outputs have four columns, boxes have the higher values."""
    places = []
    for at in range(len(outputs)):
        try:
            boxes, columns = _parts(outputs, model, at)
        except ValueError:
            continue
        if len(boxes) >= _FEWEST_ROWS and columns.shape[1]:
            places.append((float(np.median(boxes)), at))
    need(places, "it needs a box and some scores for each of many anchors")
    return max(places)[1]


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    return all(each.ndim > 1 and len(each) == model.batch for each in outputs) and _boxes_at(outputs, model) >= 0


def _study(evidence: Evidence) -> Layout:
    model, boxes_at = evidence.model, _boxes_at(evidence.blank, evidence.model)
    parts = zip(*(_parts(outputs, model, boxes_at) for outputs in evidence.runs), strict=True)
    boxes, columns = map(np.concatenate, parts)
    need(np.ptp(boxes, 0).all(), "its boxes are all the same")
    layout = {
        "boxes_at": boxes_at,
        "fractions": are_fractions(boxes),
        **_scoring(columns, is_apart=len(evidence.blank) > 1),
    }

    if len(boxes) > _MOST_QUERIES * len(evidence.runs):
        steps = np.median(np.abs(np.diff(boxes[:, :2], axis=0)), 0) / np.maximum(boxes[:, :2].std(0), 1e-9)
        need(steps.min() < _IN_ORDER, "neighbouring anchors have unrelated boxes, as raw offsets are")
    if evidence.box_format:
        return layout | {"format": evidence.box_format}
    size = model.size if layout["fractions"] else None
    offsets = {each: _offset(as_corners(boxes, each, size), model.size) for each in BOX_FORMATS}
    possible = {each: offset for each, offset in offsets.items() if not isinstance(offset, str)}
    need(possible, str(offsets["cxcywh"]))
    centred = [each for each, offset in possible.items() if offset < _CENTRED]
    if len(centred) == 1:
        return layout | {"format": centred[0]}
    chosen = best_follower(evidence, list(possible), lambda each: _reading(model, layout | {"format": each}))
    if chosen is None:
        raise Unsure(f"its boxes may be {' or '.join(possible)}; say which with --box-format")
    return layout | {"format": chosen}


def _scoring(columns: np.ndarray, *, is_apart: bool) -> dict[str, object]:
    """Which other column lies among the classes, if any, and whether they are logits."""
    rows, is_logits = some(columns), is_apart and not are_scores(columns, SLACK)
    winners, last = rows.argmax(1), rows.shape[1] - 1
    is_shared = last > 0 and (is_logits or np.allclose(rows.sum(1), 1, atol=0.05))
    for name, at in (("background first", 0), ("background last", last)):
        if is_shared and np.mean(winners == at) > 0.5 and np.median(rows[:, at]) > (0 if is_logits else 0.5):
            return {"other": name, "logits": is_logits}
    if is_logits:
        need(np.median(rows) < -2, "what it would take for scores are neither from 0 to 1 nor low logits")
        return {"other": None, "logits": True}
    if last > 0 and has_objectness(np.pad(rows, ((0, 0), (4, 0)))):
        check_class_scores(columns[:, 1:])
        need(are_scores(columns, SLACK), "the fifth column is not a score")
        return {"other": "objectness", "logits": False}
    check_class_scores(columns)
    return {"other": None, "logits": False}


def _offset(corners: np.ndarray, size: tuple[int, int]) -> float | str:
    """How far off centre the boxes lie as a whole, or why they are not boxes."""
    centres, sides = centres_and_sides(corners)
    try:
        check_centred(np.concatenate([centres, sides], 1), size)
    except ValueError as error:
        return str(error)
    return float((np.abs(centres.mean(0) - np.divide(size, 2)) / np.maximum(sides.mean(0), 1e-9)).max())


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    scores = _read(evidence.blank, replace(evidence.model, layout=layout)).scores
    need(np.median(scores.max(1)) < 0.2, "most anchors of a blank picture would hold an object")
    need(not evidence.has_any(("NonMaxSuppression",)), "the model chooses its objects itself")
    follows = following(evidence, _reading(evidence.model, layout))
    need(follows is None or follows > FOLLOWS, "its boxes do not move with the picture")


def _class_scores(marks: Outputs, outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    return [_classes(_parts(marks, model, model.layout["boxes_at"])[1], model.layout)]


DECODER = Decoder("boxes", _read, _fits, _study, _check_guess, _class_scores)
