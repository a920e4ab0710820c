"""Whether a model's values bear a decoder out.

Shapes cannot tell: a table of corners, of fractions or of raw sigmoids has the shape of one of centres in pixels. Most
checks look at every anchor, so they hold on a picture with nothing in it too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphfix.evaluate import distances, yolo
from graphfix.evaluate.anchors import follows_grid
from graphfix.evaluate.labels.names import SOURCE_CLASSES
from graphfix.evaluate.predictions import ModelInfo, channels_first
from graphfix.ir.scores import are_scores

Outputs = Sequence[np.ndarray]
SAMPLES = 4
"""So many are enough to look at."""
_SLACK = 0.02
_FEWEST_PIXELS = 2
_MOST_ROWS = 4096
_LARGEST_LOGIT, _HIGHEST_PEAK = 100, 2


def objection(decoder: str, runs: Sequence[Outputs], model: ModelInfo, *, is_named: bool) -> str:
    """Why these outputs of several samples are not what a built-in decoder reads. Empty if they are.

    A decoder that the user named needs less evidence than one that was guessed.
    """
    tiers = [(_CHECKS, ""), *([] if is_named else [(_CHECKS_OF_A_GUESS, "; if it is right, name it with --decoder")])]
    for checks, remedy in tiers:
        try:
            if decoder in checks:
                checks[decoder](runs, model)
        except (ValueError, IndexError) as error:
            return f"{error}{remedy}"
    return ""


def check_class_scores(scores: np.ndarray) -> None:
    """Raises ValueError unless every column of [anchors, classes] is a score."""
    _need(scores.shape[1] > 0, "it has no column for a score")
    _need(
        are_scores(scores, _SLACK),
        "some of what it would take for scores lie outside 0 to 1, as logits, mask coefficients and angles do",
    )
    *others, last = np.median(np.abs(_some(scores)), axis=0)
    _need(
        not (others and max(others) < 0.01 and last > max(0.02, 10 * max(others))),
        "the last column is far from 0 at most anchors, as an angle is, and no class's score",
    )


def _need(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _some(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) <= _MOST_ROWS else rows[np.random.default_rng(0).integers(len(rows), size=_MOST_ROWS)]


def _anchor_rows(runs: Sequence[Outputs], model: ModelInfo) -> np.ndarray:
    _need(len(runs[0][0]) == model.batch, "the output's first axis is not the batch")
    rows = np.concatenate([yolo.anchor_rows(outputs[0], model.size) for outputs in runs])
    _need(rows.shape[1] > 4, "a row is too short for a box and a score")
    return rows


def _correlation(left: np.ndarray, right: np.ndarray) -> float:
    left, right = (each - each.mean(axis=0, dtype=np.float64) for each in (left, right))
    return float(abs((left * right).sum()) / max(np.linalg.norm(left) * np.linalg.norm(right), 1e-30))


def _check_positions(points: np.ndarray, size: tuple[int, int], noun: str) -> None:
    """Those of all anchors cover the picture."""
    _need(np.abs(points).max() > _FEWEST_PIXELS, f"the {noun} lie from 0 to 1, and not in pixels")
    low, middle, high = np.percentile(_some(points), [2, 50, 98], axis=0) / size
    _need(
        (high - low).min() > 0.25 and (np.abs(middle - 0.5) < 0.35).all(),
        f"the {noun} do not cover the input, so they are not in its pixels",
    )


def _check_centred(boxes: np.ndarray, size: tuple[int, int]) -> None:
    """A box is as likely to be large on the right as on the left, so its size does not follow its centre."""
    if (is_set := boxes.any(axis=1)).mean() < 0.5:  # The model blanks those that it rejects, so few are left.
        _need(not is_set.any() or np.abs(boxes).max() > _FEWEST_PIXELS, "the boxes lie from 0 to 1, and not in pixels")
        return
    _check_positions(boxes[:, :2], size, "boxes")
    jumps = (np.diff(boxes[:, :2], axis=0) < -0.4 * np.ptp(boxes[:, :2], axis=0)).sum(axis=0)
    _need(jumps[1] <= 2 * jumps[0], "the boxes give y before x")
    first, second = _some(boxes)[:, :2], _some(boxes)[:, 2:]
    are_corners = np.mean(second >= first) > 0.95 and (
        _correlation(first + second, second - first) < _correlation(first, second)
    )
    _need(not are_corners, "the boxes are two corners, and not a centre and a size")
    _need(np.mean(second >= 0) > 0.9, "many boxes have a size below 0")
    shift = (np.divide(size, 2) - boxes[:, :2].mean(axis=0)) / np.maximum(boxes[:, 2:].mean(axis=0), 1e-9)
    _need(not (np.abs(shift - 0.5) < 0.15).all(), "the boxes start at their top left corner, and not at their centre")


def _check_keypoints(points: np.ndarray) -> None:
    """[objects, joints, 2 or 3]"""
    _need(np.median(np.abs(_some(points)[..., :2])) > _FEWEST_PIXELS, "its keypoints would not be in pixels")
    _need(points.shape[2] == 2 or are_scores(points[..., 2], _SLACK), "its keypoints' confidences are not from 0 to 1")


def _check_objectness(rows: np.ndarray, model: ModelInfo) -> None:
    check_class_scores(rows[:, 5:])
    _need(are_scores(rows[:, 4], _SLACK), "the fifth column is not a score")
    objectness, best = np.median(rows[:, 4]), np.median(_some(rows)[:, 5:].max(axis=1))
    # Some class wins at every anchor, unless those that do were taken out.
    is_narrowed = SOURCE_CLASSES in model.metadata
    _need(is_narrowed or max(objectness, best) > 0.005, "the fifth column is a class's score, and not an objectness")


def _yolov8(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _anchor_rows(runs, model)
    check_class_scores(rows[:, 4:])
    _check_centred(rows[:, :4], model.size)
    _need(rows.shape[1] == 5 or not yolo.has_objectness(_some(rows)), "the fifth column is an objectness")


def _yolov5(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _anchor_rows(runs, model)
    _check_centred(rows[:, :4], model.size)
    _check_objectness(rows, model)


def _yolox(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _anchor_rows(runs, model)
    one = rows[: len(rows) // len(runs)]
    _need(not follows_grid(one[:, :2], model.size), "the boxes are positions, and not offsets from their cells")
    _need(not are_scores(rows[:, :4]), "the boxes are sigmoids, and not offsets and logarithms")
    _check_objectness(rows, model)


def _yolo_pose(runs: Sequence[Outputs], model: ModelInfo) -> None:
    rows = _anchor_rows(runs, model)
    joints, numbers = yolo.keypoint_shape(rows.shape[1], model)
    _need(joints > 0, "a row is too short for a keypoint")
    first = rows.shape[1] - joints * numbers
    check_class_scores(rows[:, 4:first])
    _check_centred(rows[:, :4], model.size)
    if len(rows := rows[rows[:, :4].any(axis=1)]):
        _check_keypoints(rows[:, first:].reshape(len(rows), joints, numbers))


def _yolov3(runs: Sequence[Outputs], model: ModelInfo) -> None:
    for grids in zip(*runs, strict=True):
        maps = np.stack([channels_first(grid, model.size) for grid in grids])
        _need(not are_scores(maps), "the grids hold sigmoids, and not raw values")


def _end_to_end(runs: Sequence[Outputs], model: ModelInfo) -> None:
    _need(
        runs[0][0].ndim == 3 and runs[0][0].shape[2] in range(6, 1000, 3), "it needs rows of 6 values, or 3 more each"
    )
    rows = np.concatenate([outputs[0][0] for outputs in runs])
    _need(not len(rows) or are_scores(rows[:, 4], 0.1), "the fifth column is not a score")
    _need((rows[:, 5] == np.rint(rows[:, 5])).all(), "the sixth column is not a class number")
    if len(rows := rows[rows[:, :4].any(axis=1)]):  # The others are padding.
        _need(np.abs(rows[:, :4]).max() > _FEWEST_PIXELS, "the boxes lie from 0 to 1, and not in pixels")
        _need(np.mean(rows[:, 2:4] >= rows[:, :2]) > 0.9, "the boxes are not two corners")
        if rows.shape[1] > 6:
            _check_keypoints(rows[:, 6:].reshape(len(rows), -1, 3))


def _distances(runs: Sequence[Outputs], model: ModelInfo) -> None:
    for outputs in runs:
        for _, sides in distances.levels(outputs, model.size):
            if distances.are_corners(sides, model.size):
                _check_positions((sides[:, :2] + sides[:, 2:]) / 2, model.size, "boxes")
            elif sides.shape[1] == 4:
                _need(not follows_grid(sides[:, :2], model.size), "the boxes are a position and a size")
                _need(np.mean(sides >= 0) > 0.9, "many distances are below 0")


def _scores_of_classes(runs: Sequence[Outputs], model: ModelInfo) -> np.ndarray:
    shape = runs[0][0].shape
    _need(shape[0] == model.batch and np.prod(shape[1:]) == max(shape[1:], default=0), "it is not one row an image")
    return np.stack([outputs[0][0].ravel() for outputs in runs])


def _guessed_classes(runs: Sequence[Outputs], model: ModelInfo) -> None:
    scores = _scores_of_classes(runs, model)
    if are_scores(scores) and np.allclose(scores.sum(axis=1), 1, atol=0.1):
        return
    _need(not np.allclose(np.linalg.norm(scores, axis=1), 1, atol=0.01), "the rows have length 1, as embeddings do")
    _need(not are_scores(scores) or np.median(scores) < 0.2, "most values are high, as coordinates from 0 to 1 are")
    _need(np.median(np.abs(scores).max(axis=1)) < _LARGEST_LOGIT, "the values are too large for logits")


def _guessed_heatmaps(runs: Sequence[Outputs], model: ModelInfo) -> None:
    maps = np.stack([channels_first(outputs[-1], model.size) for outputs in runs])
    _need(not np.allclose(maps.sum(axis=1), 1, atol=0.05), "the maps sum to 1, as those of semantic classes do")
    _need(np.median(np.abs(maps).max(axis=(1, 2, 3))) < _HIGHEST_PEAK, "the maps are logits, and not peaks up to 1")


_Check = Callable[[Sequence[Outputs], ModelInfo], object]
_CHECKS: dict[str, _Check] = {
    "yolov3": _yolov3,
    "yolov5": _yolov5,
    "yolov8": _yolov8,
    "yolo-pose": _yolo_pose,
    "yolox": _yolox,
    "end-to-end": _end_to_end,
    "distances": _distances,
    "classes": _scores_of_classes,
}
_CHECKS_OF_A_GUESS: dict[str, _Check] = {"classes": _guessed_classes, "heatmaps": _guessed_heatmaps}
CHECKED = tuple(_CHECKS)
