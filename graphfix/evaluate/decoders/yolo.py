"""The YOLOs whose output is a table with a row for each anchor."""

import re
from functools import partial
from typing import Any

import numpy as np

from graphfix.evaluate.decoders.anchors import (
    cell_counts,
    corners,
    follows_grid,
    from_logarithms,
    grid,
    with_confidence,
)
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import SLACK, check_centred, check_class_scores, check_keypoints, need, some
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.labels.names import SOURCE_CLASSES
from graphfix.evaluate.maps import channels_first
from graphfix.evaluate.predictions import Layout, ModelInfo
from graphfix.ir.scores import are_scores

_MOST_CELLS_AWAY = 16


def anchor_rows(output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """One row for each anchor, whichever way round the exporter wrote the output."""
    table = output[0]
    if table.ndim != 2:
        raise ValueError("it needs one output with three axes")
    rows, columns = ((length in anchor_counts(size), length) for length in table.shape)
    return table if rows >= columns else table.transpose(1, 0)


def anchor_counts(size: tuple[int, int]) -> set[int]:
    return {count * per_cell for count in cell_counts(size) for per_cell in (1, 3)}


def is_a_detectors_table(outputs: Outputs, model: ModelInfo) -> bool:
    """Some exports of YOLOv5 give their raw grids after it."""
    is_alone = outputs[0].ndim == 3 and all(each.ndim == 5 for each in outputs[1:])
    return is_alone and model.metadata.get("task", "detect") in ("detect", "pose", "obb")


def table_and_prototypes(outputs: Outputs, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """In either order. The prototypes are [count, height, width]."""
    need(sorted(each.ndim for each in outputs) == [3, 4], "it needs a table, and a map of mask prototypes")
    table, maps = sorted(outputs, key=lambda each: each.ndim)
    return table, channels_first(maps, size)


def _yolov8(outputs: Outputs, model: ModelInfo) -> Tables:
    """Each anchor has a centre, a size and a score for each class. YOLO11 is the same."""
    rows = anchor_rows(outputs[0], model.size)
    return Tables("Dense", corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:])


def _yolov5(outputs: Outputs, model: ModelInfo) -> Tables:
    """Each anchor has a centre, a size, an objectness and a score for each class."""
    rows = anchor_rows(outputs[0], model.size)
    return Tables("Dense", corners(rows[:, :2], rows[:, 2:4]), rows[:, 5:] * rows[:, 4:5])


def _yolox(outputs: Outputs, model: ModelInfo) -> Tables:
    """As yolov5, but the centre is an offset from its cell and the size a logarithm, both in strides."""
    rows = anchor_rows(outputs[0], model.size)
    cells, strides = grid(len(rows), model.size)
    return Tables(
        "Dense", corners(rows[:, :2] + cells, from_logarithms(rows[:, 2:4])) * strides, rows[:, 5:] * rows[:, 4:5]
    )


def _yolo_pose(outputs: Outputs, model: ModelInfo) -> Tables:
    """As yolov8, followed by the keypoints."""
    rows = anchor_rows(outputs[0], model.size)
    joints, numbers = _keypoint_shape(rows.shape[1], model)
    first = rows.shape[1] - joints * numbers
    points = with_confidence(rows[:, first:]) if numbers == 2 else rows[:, first:]
    return Tables("Dense", corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:first], None, points, joints)


def _yolo_obb(outputs: Outputs, model: ModelInfo) -> Tables:
    """As yolov8, followed by an angle."""
    rows = anchor_rows(outputs[0], model.size)
    last = rows.shape[1] - 1
    return Tables("Dense", np.concatenate([corners(rows[:, :2], rows[:, 2:4]), rows[:, last:]], 1), rows[:, 4:last])


def _yolo_seg(outputs: Outputs, model: ModelInfo) -> Tables:
    """As yolov8, or with three anchors a cell as yolov5, followed by a weight for each prototype."""
    table, prototypes = table_and_prototypes(outputs, model.size)
    rows = anchor_rows(table, model.size)
    first = rows.shape[1] - len(prototypes)
    scores = rows[:, 4:first] if len(rows) in cell_counts(model.size) else rows[:, 5:first] * rows[:, 4:5]
    return Tables("Dense", corners(rows[:, :2], rows[:, 2:4]), scores, details=rows[:, first:], maps=prototypes)


def _keypoint_shape(columns: int, model: ModelInfo) -> tuple[int, int]:
    """How many keypoints an anchor has, and how many numbers each of them."""
    stated = [int(number) for number in re.findall(r"\d+", model.metadata.get("kpt_shape", ""))]
    joints, numbers = stated or ((columns - 5) // 3, 3)
    return joints, numbers


def _table(outputs: Outputs) -> np.ndarray:
    return next((each for each in outputs if each.ndim == 3), outputs[0])


def _score_columns(name: str, outputs: Outputs, model: ModelInfo) -> slice:
    count, width = anchor_rows(_table(outputs), model.size).shape
    if name == "yolo-seg":
        return slice(
            4 + (count not in cell_counts(model.size)), width - len(table_and_prototypes(outputs, model.size)[1])
        )
    after = int(np.prod(_keypoint_shape(width, model))) if name == "yolo-pose" else name == "yolo-obb"
    return slice(4 + (name in ("yolov5", "yolox")), width - after)


def _class_scores(name: str, marks: Outputs, outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    return [anchor_rows(_table(marks), model.size)[:, _score_columns(name, outputs, model)]]


def _fits(name: str, outputs: Outputs, model: ModelInfo) -> bool:
    if name == "yolo-seg":
        return len(anchor_rows(table_and_prototypes(outputs, model.size)[0], model.size)) in anchor_counts(model.size)
    if not is_a_detectors_table(outputs, model):
        return False
    rows = anchor_rows(outputs[0], model.size)
    if name == "yolo-obb":
        return len(rows) in cell_counts(model.size) and rows.shape[1] > 5 and are_scores(rows[:, 4:-1], slack=0.1)
    return model.metadata.get("task") != "obb" and _family(rows, model) == name


def _family(rows: np.ndarray, model: ModelInfo) -> str | None:
    anchors, numbers = rows.shape
    if numbers < 5:
        return None
    # Scores lie between 0 and 1, give or take rounding. Keypoints are in pixels.
    only_scores, cells = are_scores(rows[:, 4:], slack=0.1), cell_counts(model.size)
    if anchors not in cells:
        return "yolov5" if only_scores and numbers > 5 and anchors / 3 in cells else None
    if "kpt_shape" in model.metadata or (not only_scores and (numbers - 5) % 3 == 0):
        return "yolo-pose"
    if not only_scores:
        return None
    if numbers > 5 and _has_cell_offsets(rows, model.size):
        return "yolox"
    return "yolov5" if numbers > 5 and has_objectness(rows) else "yolov8"


def _has_cell_offsets(rows: np.ndarray, size: tuple[int, int]) -> bool:
    """Offsets are small, and differ from cell to cell without following the grid as normalized centres do."""
    are_small = np.abs(rows[:, :4]).max() < _MOST_CELLS_AWAY
    differ = np.mean(rows[1:, :2] != rows[:-1, :2]) > 0.5
    return bool(are_small and differ and not follows_grid(rows[:, :2], size))


def has_objectness(rows: np.ndarray) -> bool:
    """Beside an objectness, class scores tell only which class it would be, so they are high at empty cells too."""
    first, best_other = np.median(rows[:, 4]), np.median(rows[:, 5:].max(1))
    return bool(rows[:, 4].min() == 1 or (first < 0.01 and best_other > 0.1))


def _all_rows(evidence: Evidence) -> np.ndarray:
    model = evidence.model
    need(len(_table(evidence.blank)) == model.batch, "the output's first axis is not the batch")
    rows = np.concatenate([anchor_rows(_table(outputs), model.size) for outputs in evidence.runs])
    need(rows.shape[1] > 4, "a row is too short for a box and a score")
    need(evidence.box_format in (None, "cxcywh"), "its boxes are a centre and a size, which --box-format denies")
    return rows


def _check_objectness(rows: np.ndarray, model: ModelInfo) -> None:
    check_class_scores(rows[:, 5:])
    need(are_scores(rows[:, 4], SLACK), "the fifth column is not a score")
    objectness, best = np.median(rows[:, 4]), np.median(some(rows)[:, 5:].max(axis=1))
    # Some class wins at every anchor, unless those that do were taken out.
    is_narrowed = SOURCE_CLASSES in model.metadata
    need(is_narrowed or max(objectness, best) > 0.005, "the fifth column is a class's score, and not an objectness")


def _check_yolov8(evidence: Evidence) -> None:
    rows, model = _all_rows(evidence), evidence.model
    check_class_scores(rows[:, 4:])
    check_centred(rows[:, :4], model.size)
    need(rows.shape[1] == 5 or not has_objectness(some(rows)), "the fifth column is an objectness")


def _check_yolov5(evidence: Evidence) -> None:
    rows, model = _all_rows(evidence), evidence.model
    check_centred(rows[:, :4], model.size)
    _check_objectness(rows, model)


def _check_yolox(evidence: Evidence) -> None:
    rows, model = _all_rows(evidence), evidence.model
    one = rows[: len(rows) // len(evidence.runs)]
    need(not follows_grid(one[:, :2], model.size), "the boxes are positions, and not offsets from their cells")
    need(not are_scores(rows[:, :4]), "the boxes are sigmoids, and not offsets and logarithms")
    _check_objectness(rows, model)


def _check_yolo_pose(evidence: Evidence) -> None:
    rows, model = _all_rows(evidence), evidence.model
    joints, numbers = _keypoint_shape(rows.shape[1], model)
    need(joints > 0, "a row is too short for a keypoint")
    first = rows.shape[1] - joints * numbers
    check_class_scores(rows[:, 4:first])
    check_centred(rows[:, :4], model.size)
    if len(rows := rows[rows[:, :4].any(axis=1)]):
        check_keypoints(rows[:, first:].reshape(len(rows), joints, numbers))


def _check_yolo_seg(evidence: Evidence) -> None:
    scores = _score_columns("yolo-seg", evidence.blank, evidence.model)
    check_class_scores((rows := _all_rows(evidence))[:, scores])
    check_centred(rows[:, :4], evidence.model.size)
    need(not are_scores(rows[:, scores.stop :]), "what it would take for mask coefficients are scores")


def _check_yolo_obb(evidence: Evidence) -> None:
    check_class_scores((rows := _all_rows(evidence))[:, 4:-1])
    check_centred(rows[:, :4], evidence.model.size)


def check_is_turned(evidence: Evidence, layout: Layout) -> None:
    """An angle looks like any other number. But a head needs its sine to place the box."""
    if not evidence.has_any(("Sin", "Cos")):
        raise ValueError("nothing in the head shows that the last column is an angle")


def _decoder(name: str, read: Any, study: Any, **more: Any) -> Decoder:
    return Decoder(name, read, partial(_fits, name), study, class_scores=partial(_class_scores, name), **more)


DECODERS = [
    _decoder("yolov5", _yolov5, _check_yolov5),
    _decoder("yolov8", _yolov8, _check_yolov8),
    _decoder("yolo-pose", _yolo_pose, _check_yolo_pose),
    _decoder("yolox", _yolox, _check_yolox),
    _decoder("yolo-seg", _yolo_seg, _check_yolo_seg),
]
ORIENTED = _decoder("yolo-obb", _yolo_obb, _check_yolo_obb, check_guess=check_is_turned, stated_as="obb")
