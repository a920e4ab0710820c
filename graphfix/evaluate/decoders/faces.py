"""Heads with an output for each stride and kind of value, and with landmarks, as SCRFD and YuNet have them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from graphfix.evaluate.decoders.anchors import cell_counts, corners, from_logarithms, grid, with_confidence
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import SLACK, need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.maps import channels_first
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_SCRFD_IOU, _YUNET_IOU = 0.4, 0.3
"""As their authors suppress."""


def _rows(output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if output.ndim == 4:
        return (maps := channels_first(output, size)).reshape(len(maps), -1).transpose(1, 0)
    need(output.ndim > 1, "it needs outputs with a row for each anchor")
    return output[0] if output.ndim == 3 else output


def _levels(outputs: Outputs, size: tuple[int, int], scores: int) -> list[list[np.ndarray]]:
    """For each stride: so many columns of scores, the boxes, and any landmarks."""
    by_rows = defaultdict(list)
    for rows in (_rows(each, size) for each in outputs):
        by_rows[len(rows)].append(rows)
    levels = [sorted(by_rows[count], key=lambda rows: rows.shape[1]) for count in sorted(by_rows, reverse=True)]
    (widths, *others) = {tuple(rows.shape[1] for rows in level) for level in levels}
    has_landmarks = len(widths) == scores + 2 and widths[-1] % 2 == 0 and widths[-1] > 4
    need(
        not others and widths[: len(widths) - has_landmarks] == (*[1] * scores, 4),
        f"it needs for each stride {'two scores' if scores > 1 else 'a score'}, a box and any landmarks, as outputs",
    )
    return levels


def _places(count: int, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's cell and stride. A cell's anchors follow one another."""
    per_cell = 1 if count in cell_counts(size) else 2
    cells, strides = grid(count // per_cell, size)
    return cells.repeat(per_cell, 0), strides.repeat(per_cell, 0)


def _tables(
    boxes: np.ndarray, scores: np.ndarray, offsets: Sequence[np.ndarray], model: ModelInfo, iou: float
) -> Tables:
    if not offsets:
        return Tables("Dense", boxes, scores, nms_iou=iou)
    (cells, strides), count = _places(len(boxes), model.size), offsets[0].shape[1] // 2
    points = with_confidence((offsets[0] + np.tile(cells, count)) * strides)
    return Tables("Dense", boxes, scores, None, points, count, iou, are_landmarks=True)


def _joined(outputs: Outputs, model: ModelInfo, scores: int) -> list[np.ndarray]:
    return [np.concatenate(parts, 0) for parts in zip(*_levels(outputs, model.size, scores), strict=True)]


def _scrfd(outputs: Outputs, model: ModelInfo) -> Tables:
    """Distances go from a cell's top left corner to the sides of the box, in strides."""
    scores, sides, *offsets = _joined(outputs, model, 1)
    cells, strides = _places(len(sides), model.size)
    return _tables((sides * np.array([-1, -1, 1, 1]) + np.tile(cells, 2)) * strides, scores, offsets, model, _SCRFD_IOU)


def _yunet(outputs: Outputs, model: ModelInfo) -> Tables:
    """Boxes are as YOLOX's, and the score is the geometric mean of two."""
    first, second, rows, *offsets = _joined(outputs, model, 2)
    cells, strides = _places(len(rows), model.size)
    boxes = corners(rows[:, :2] + cells, from_logarithms(rows[:, 2:])) * strides
    return _tables(boxes, np.sqrt(np.maximum(first, 0)) * np.sqrt(np.maximum(second, 0)), offsets, model, _YUNET_IOU)


def _fits_scrfd(outputs: Outputs, model: ModelInfo) -> bool:
    """With one anchor a cell and no landmarks, it is more likely `distances`, which start from the cell's centre."""
    scores, _, *offsets = _joined(outputs, model, 1)
    return len(_places(len(scores), model.size)[0]) == len(scores) and bool(
        offsets or len(scores) not in cell_counts(model.size)
    )


def _study_scrfd(evidence: Evidence) -> None:
    for scores, sides, *_ in (_joined(outputs, evidence.model, 1) for outputs in evidence.runs):
        need(are_scores(scores, SLACK), "its scores lie outside 0 to 1")
        need(np.mean(sides >= 0) > 0.9, "many distances are below 0")


def _study_yunet(evidence: Evidence) -> None:
    for first, second, *_ in (_joined(outputs, evidence.model, 2) for outputs in evidence.runs):
        need(are_scores(first, SLACK) and are_scores(second, SLACK), "its scores lie outside 0 to 1")


def _check_in_strides(evidence: Evidence, layout: Layout) -> None:
    boxes = next(rows for each in evidence.runs[0] if (rows := _rows(each, evidence.model.size)).shape[1] == 4)
    need(np.median(np.abs(boxes)) < 16, "the boxes are not in strides")


DECODERS = [
    Decoder("scrfd", _scrfd, _fits_scrfd, _study_scrfd, _check_in_strides),
    Decoder("yunet", _yunet, lambda outputs, model: _levels(outputs, model.size, 2), _study_yunet, _check_in_strides),
]
