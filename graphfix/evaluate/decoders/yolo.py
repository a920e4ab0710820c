"""The YOLOs with one output, which has a row for each anchor."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from graphfix.evaluate.decoders.anchors import cell_counts, corners, follows_grid, from_logarithms, grid
from graphfix.evaluate.decoders.base import Decoder, Outputs, Tables
from graphfix.evaluate.decoders.evidence import SLACK, check_centred, check_class_scores, check_keypoints, need, some
from graphfix.evaluate.labels.names import SOURCE_CLASSES
from graphfix.evaluate.predictions import ModelInfo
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
    return len(outputs) == 1 and outputs[0].ndim == 3 and model.metadata.get("task", "detect") in ("detect", "pose")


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
    (count, width), (joints, numbers) = rows.shape, _keypoint_shape(rows.shape[1], model)
    first = width - joints * numbers
    points = rows[:, first:]
    if numbers == 2:
        points = np.concatenate([points.reshape(count, joints, 2), np.ones((count, joints, 1))], 2).reshape(count, -1)
    return Tables("Dense", corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:first], None, points, joints)


def _keypoint_shape(columns: int, model: ModelInfo) -> tuple[int, int]:
    """How many keypoints an anchor has, and how many numbers each of them."""
    stated = [int(number) for number in re.findall(r"\d+", model.metadata.get("kpt_shape", ""))]
    joints, numbers = stated or ((columns - 5) // 3, 3)
    return joints, numbers


def _class_scores(name: str, marks: Outputs, outputs: Outputs, model: ModelInfo) -> list[np.ndarray]:
    rows = anchor_rows(marks[0], model.size)
    joints, numbers = _keypoint_shape(rows.shape[1], model) if name == "yolo-pose" else (0, 0)
    scores = slice(4 + (name in ("yolov5", "yolox")), rows.shape[1] - joints * numbers)
    check_class_scores(anchor_rows(outputs[0], model.size)[:, scores])
    return [rows[:, scores]]


def _fits(name: str, outputs: Outputs, model: ModelInfo) -> bool:
    return is_a_detectors_table(outputs, model) and _layout(anchor_rows(outputs[0], model.size), model) == name


def _layout(rows: np.ndarray, model: ModelInfo) -> str | None:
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
    return "yolov5" if numbers > 5 and _has_objectness(rows) else "yolov8"


def _has_cell_offsets(rows: np.ndarray, size: tuple[int, int]) -> bool:
    """Offsets are small, and differ from cell to cell without following the grid as normalized centres do."""
    are_small = np.abs(rows[:, :4]).max() < _MOST_CELLS_AWAY
    differ = np.mean(rows[1:, :2] != rows[:-1, :2]) > 0.5
    return bool(are_small and differ and not follows_grid(rows[:, :2], size))


def _has_objectness(rows: np.ndarray) -> bool:
    """Beside an objectness, class scores tell only which class it would be, so they are high at empty cells too."""
    first, best_other = np.median(rows[:, 4]), np.median(rows[:, 5:].max(1))
    return bool(rows[:, 4].min() == 1 or (first < 0.01 and best_other > 0.1))


def _all_rows(runs: Sequence[Outputs], model: ModelInfo) -> np.ndarray:
    need(len(runs[0][0]) == model.batch, "the output's first axis is not the batch")
    rows = np.concatenate([anchor_rows(outputs[0], model.size) for outputs in runs])
    need(rows.shape[1] > 4, "a row is too short for a box and a score")
    return rows


def _check_objectness(rows: np.ndarray, model: ModelInfo) -> None:
    check_class_scores(rows[:, 5:])
    need(are_scores(rows[:, 4], SLACK), "the fifth column is not a score")
    objectness, best = np.median(rows[:, 4]), np.median(some(rows)[:, 5:].max(axis=1))
    # Some class wins at every anchor, unless those that do were taken out.
    is_narrowed = SOURCE_CLASSES in model.metadata
    need(is_narrowed or max(objectness, best) > 0.005, "the fifth column is a class's score, and not an objectness")


def _check_yolov8(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _all_rows(runs, model)
    check_class_scores(rows[:, 4:])
    check_centred(rows[:, :4], model.size)
    need(rows.shape[1] == 5 or not _has_objectness(some(rows)), "the fifth column is an objectness")


def _check_yolov5(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _all_rows(runs, model)
    check_centred(rows[:, :4], model.size)
    _check_objectness(rows, model)


def _check_yolox(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _all_rows(runs, model)
    one = rows[: len(rows) // len(runs)]
    need(not follows_grid(one[:, :2], model.size), "the boxes are positions, and not offsets from their cells")
    need(not are_scores(rows[:, :4]), "the boxes are sigmoids, and not offsets and logarithms")
    _check_objectness(rows, model)


def _check_yolo_pose(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _all_rows(runs, model)
    joints, numbers = _keypoint_shape(rows.shape[1], model)
    need(joints > 0, "a row is too short for a keypoint")
    first = rows.shape[1] - joints * numbers
    check_class_scores(rows[:, 4:first])
    check_centred(rows[:, :4], model.size)
    if len(rows := rows[rows[:, :4].any(axis=1)]):
        check_keypoints(rows[:, first:].reshape(len(rows), joints, numbers))


DECODERS = [
    Decoder(name, read, partial(_fits, name), check, class_scores=partial(_class_scores, name), gives_tables=True)
    for name, read, check in (
        ("yolov5", _yolov5, _check_yolov5),
        ("yolov8", _yolov8, _check_yolov8),
        ("yolo-pose", _yolo_pose, _check_yolo_pose),
        ("yolox", _yolox, _check_yolox),
    )
]
