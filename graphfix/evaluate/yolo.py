"""Decoders for the YOLO family, with the thresholds that its authors use for scoring."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from graphfix.evaluate.anchors import MIN_SCORE, cell_counts, follows_grid, grid, suppress
from graphfix.evaluate.predictions import ModelInfo, NoTaskMetric, Objects, channels_first
from graphfix.ir.scores import are_scores

DARKNET_NMS_IOU = 0.45
LARGEST_LOG_SIDE = 10
_MOST_CELLS_AWAY = 16


def anchor_rows(output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """One row for each anchor, whichever way round the exporter wrote the output."""
    table = output[0]
    if table.ndim != 2:
        raise ValueError("it needs one output with three axes")
    rows, columns = ((length in _anchor_counts(size), length) for length in table.shape)
    return table if rows >= columns else table.T


def _anchor_counts(size: tuple[int, int]) -> set[int]:
    return {count * per_cell for count in cell_counts(size) for per_cell in (1, 3)}


def yolov8(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Each anchor has a centre, a size and a score for each class. YOLO11 is the same."""
    rows = anchor_rows(outputs[0], model.size)
    return suppress(rows[:, :4], rows[:, 4:])[0]


def yolov5(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Each anchor has a centre, a size, an objectness and a score for each class."""
    rows = anchor_rows(outputs[0], model.size)
    return suppress(rows[:, :4], rows[:, 5:] * rows[:, 4:5])[0]


def yolox(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """As yolov5, but the centre is an offset from its cell and the size a logarithm, both in strides."""
    rows = anchor_rows(outputs[0], model.size)
    cells, strides = grid(len(rows), model.size)
    boxes = np.concatenate([rows[:, :2] + cells, np.exp(rows[:, 2:4].clip(max=LARGEST_LOG_SIDE))], 1) * strides
    return suppress(boxes, rows[:, 5:] * rows[:, 4:5])[0]


def yolo_pose(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """As yolov8, followed by the keypoints."""
    rows = anchor_rows(outputs[0], model.size)
    joints, numbers = keypoint_shape(rows.shape[1], model)
    first = rows.shape[1] - joints * numbers
    objects, kept = suppress(rows[:, :4], rows[:, 4:first])
    keypoints = np.ones((len(kept), joints, 3))
    keypoints[..., :numbers] = rows[kept, first:].reshape(len(kept), joints, numbers)
    return replace(objects, keypoints=keypoints)


def keypoint_shape(columns: int, model: ModelInfo) -> tuple[int, int]:
    """How many keypoints an anchor has, and how many numbers each of them."""
    stated = [int(number) for number in re.findall(r"\d+", model.metadata.get("kpt_shape", ""))]
    joints, numbers = stated or ((columns - 5) // 3, 3)
    return joints, numbers


def darknet_anchors(grids: int, model: ModelInfo) -> tuple[np.ndarray, np.ndarray]:
    """For each grid, its anchors' sizes and its xy scale."""
    if not model.anchors or len(model.anchors) % (2 * grids) or len(model.xy_scale) not in (1, grids):
        raise NoTaskMetric(
            f"The {grids} raw YOLO grids need --anchors: width,height pairs in input pixels, finest "
            "grid first, the same number for each grid. --xy-scale takes one number, or one for each grid."
        )
    return np.reshape(model.anchors, (grids, -1, 2)), np.broadcast_to(model.xy_scale, grids)


def yolov3(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Darknet's raw grids, one output for each stride."""
    grids = sorted((channels_first(output, model.size) for output in outputs), key=lambda g: -g.shape[1])
    boxes, scores = [], []
    for level, sizes, reach in zip(grids, *darknet_anchors(len(grids), model), strict=True):
        height, width = level.shape[1:]
        raw = level.reshape(len(sizes), -1, height, width).transpose(0, 2, 3, 1)
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
        centres = (cells + (expit(raw[..., :2]) - 0.5) * reach + 0.5) / (width, height) * model.size
        sides = np.exp(raw[..., 2:4].clip(max=LARGEST_LOG_SIDE)) * sizes[:, None, None]
        boxes.append(np.concatenate([centres, sides], -1).reshape(-1, 4))
        scores.append((expit(raw[..., 4:5]) * expit(raw[..., 5:])).reshape(len(boxes[-1]), -1))
    return suppress(np.concatenate(boxes), np.concatenate(scores), DARKNET_NMS_IOU)[0]


def end_to_end(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Each row is an object that the model chose itself: two corners, a score, a class, and any keypoints."""
    rows = outputs[0][0]
    rows = rows[rows[:, 4] > MIN_SCORE]
    keypoints = rows[:, 6:].reshape(len(rows), (rows.shape[1] - 6) // 3, 3) if rows.shape[1] > 6 else None
    return Objects(rows[:, :4], rows[:, 4], np.rint(rows[:, 5]).astype(int), keypoints)


def recognise(output: np.ndarray, model: ModelInfo) -> str | None:
    """The name of the decoder for a model's only output, which has three axes."""
    if model.metadata.get("task", "detect") not in ("detect", "pose"):
        return None
    rows = anchor_rows(output, model.size)
    has_anchors_last = rows.shape != output.shape[1:] and len(rows) in _anchor_counts(model.size)
    if not has_anchors_last and _lists_objects(output[0]):
        return "end-to-end"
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


def _lists_objects(rows: np.ndarray) -> bool:
    if rows.shape[1] < 6 or rows.shape[1] % 3 or not len(rows):
        return False
    is_class = (rows[:, 5] >= -1) & (rows[:, 5] == np.rint(rows[:, 5]))
    # The score of a second class can round to zero too, but then the rows come in the order of their cells.
    return bool(is_class.all()) and are_scores(rows[:, 4], slack=0.1) and bool((np.diff(rows[:, 4]) <= 0).all())


def _has_cell_offsets(rows: np.ndarray, size: tuple[int, int]) -> bool:
    """Offsets are small, and differ from cell to cell without following the grid as normalized centres do."""
    are_small = np.abs(rows[:, :4]).max() < _MOST_CELLS_AWAY
    differ = np.mean(rows[1:, :2] != rows[:-1, :2]) > 0.5
    return bool(are_small and differ and not follows_grid(rows[:, :2], size))


def has_objectness(rows: np.ndarray) -> bool:
    """Beside an objectness, class scores tell only which class it would be, so they are high at empty cells too."""
    first, best_other = np.median(rows[:, 4]), np.median(rows[:, 5:].max(1))
    return bool(rows[:, 4].min() == 1 or (first < 0.01 and best_other > 0.1))
