"""Decoders for the YOLO family, with the thresholds that its authors use for scoring."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from graphfix.evaluate.predictions import ModelInfo, NoTaskMetric, Objects, channels_first, overlaps

MIN_SCORE = 0.001
MAX_CANDIDATES = 30_000
MAX_OBJECTS = 300
NMS_IOU = 0.7
DARKNET_NMS_IOU = 0.45
STRIDES = (4, 8, 16, 32, 64)


def cell_counts(size: tuple[int, int]) -> set[int]:
    """How many grid cells a head may have in all, over any run of neighbouring strides."""
    cells = [-(-size[0] // stride) * -(-size[1] // stride) for stride in STRIDES]
    return {sum(cells[first:last]) for last in range(len(cells) + 1) for first in range(last)}


def anchor_rows(output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """One row for each anchor, whichever way round the exporter wrote the output."""
    table = output[0]
    if table.ndim != 2:
        raise ValueError("it needs one output with three axes")
    counts = {count * per_cell for count in cell_counts(size) for per_cell in (1, 3)}
    rows, columns = ((length in counts, length) for length in table.shape)
    return table if rows >= columns else table.T


def yolov8(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Each anchor has a centre, a size and a score for each class. YOLO11 is the same."""
    rows = anchor_rows(outputs[0], model.size)
    return _suppress(rows[:, :4], rows[:, 4:], NMS_IOU)[0]


def yolov5(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Each anchor has a centre, a size, an objectness and a score for each class."""
    rows = anchor_rows(outputs[0], model.size)
    return _suppress(rows[:, :4], rows[:, 5:] * rows[:, 4:5], NMS_IOU)[0]


def yolo_pose(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """As yolov8, followed by the keypoints."""
    rows = anchor_rows(outputs[0], model.size)
    stated = [int(number) for number in re.findall(r"\d+", model.metadata.get("kpt_shape", ""))]
    joints, numbers = stated or ((rows.shape[1] - 5) // 3, 3)
    first = rows.shape[1] - joints * numbers
    objects, kept = _suppress(rows[:, :4], rows[:, 4:first], NMS_IOU)
    keypoints = np.ones((len(kept), joints, 3))
    keypoints[..., :numbers] = rows[kept, first:].reshape(len(kept), joints, numbers)
    return replace(objects, keypoints=keypoints)


def yolov3(outputs: Sequence[np.ndarray], model: ModelInfo) -> Objects:
    """Darknet's raw grids, one output for each stride."""
    grids = sorted((channels_first(output, model.size) for output in outputs), key=lambda g: -g.shape[1])
    if not model.anchors or len(model.anchors) % (2 * len(grids)) or len(model.xy_scale) not in (1, len(grids)):
        raise NoTaskMetric(
            f"The {len(grids)} raw YOLO grids need --anchors: width,height pairs in input pixels, finest "
            "grid first, the same number for each grid. --xy-scale takes one number, or one for each grid."
        )
    anchors = np.reshape(model.anchors, (len(grids), -1, 2))
    boxes, scores = [], []
    for grid, sizes, reach in zip(grids, anchors, np.broadcast_to(model.xy_scale, len(grids)), strict=True):
        height, width = grid.shape[1:]
        raw = grid.reshape(len(sizes), -1, height, width).transpose(0, 2, 3, 1)
        cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
        centres = (cells + (expit(raw[..., :2]) - 0.5) * reach + 0.5) / (width, height) * model.size
        sides = np.exp(raw[..., 2:4].clip(max=10)) * sizes[:, None, None]
        boxes.append(np.concatenate([centres, sides], -1).reshape(-1, 4))
        scores.append((expit(raw[..., 4:5]) * expit(raw[..., 5:])).reshape(len(boxes[-1]), -1))
    return _suppress(np.concatenate(boxes), np.concatenate(scores), DARKNET_NMS_IOU)[0]


def _suppress(centred: np.ndarray, scores: np.ndarray, iou: float) -> tuple[Objects, np.ndarray]:
    """Non-maximum suppression within each class. Also returns the anchor of each survivor."""
    anchors, classes = np.nonzero(scores > MIN_SCORE)
    best_first = np.argsort(-scores[anchors, classes], kind="stable")[:MAX_CANDIDATES]
    anchors, classes = anchors[best_first], classes[best_first]
    centres, sides = centred[anchors, :2], centred[anchors, 2:]
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], 1)
    alive = np.ones(len(boxes), bool)
    kept: list[int] = []
    while alive.any() and len(kept) < MAX_OBJECTS:
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        rivals = np.flatnonzero(alive & (classes == classes[best]))
        alive[rivals] = overlaps(boxes[best], boxes[rivals]) <= iou
    anchors, classes = anchors[kept], classes[kept]
    return Objects(boxes[kept], scores[anchors, classes], classes, class_count=scores.shape[1]), anchors
