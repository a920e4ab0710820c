"""What a model's values must be like to bear a decoder out.

Shapes cannot tell: a table of corners, of fractions or of raw sigmoids has the shape of one of centres in pixels. Most
checks look at every anchor, so they hold on a picture with nothing in it too.
"""

import numpy as np

from graphfix.ir.scores import are_scores

SLACK = 0.02
FEWEST_PIXELS = 2
_MOST_ROWS = 4096


def check_class_scores(scores: np.ndarray) -> None:
    """Raises ValueError unless every column of [anchors, classes] is a score."""
    need(scores.shape[1] > 0, "it has no column for a score")
    need(
        are_scores(scores, SLACK),
        "some of what it would take for scores lie outside 0 to 1, as logits, mask coefficients and angles do",
    )
    *others, last = np.median(np.abs(some(scores)), axis=0)
    need(
        not (others and max(others) < 0.01 and last > max(0.02, 10 * max(others))),
        "the last column is far from 0 at most anchors, as an angle is, and no class's score",
    )


def need(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def some(rows: np.ndarray) -> np.ndarray:
    return rows if len(rows) <= _MOST_ROWS else rows[np.random.default_rng(0).integers(len(rows), size=_MOST_ROWS)]


def _correlation(left: np.ndarray, right: np.ndarray) -> float:
    left, right = (each - each.mean(axis=0, dtype=np.float64) for each in (left, right))
    return float(abs((left * right).sum()) / max(np.linalg.norm(left) * np.linalg.norm(right), 1e-30))


def check_positions(points: np.ndarray, size: tuple[int, int], noun: str) -> None:
    """Those of all anchors cover the picture."""
    need(np.abs(points).max() > FEWEST_PIXELS, f"the {noun} lie from 0 to 1, and not in pixels")
    low, middle, high = np.percentile(some(points), [2, 50, 98], axis=0) / size
    need(
        (high - low).min() > 0.25 and (np.abs(middle - 0.5) < 0.35).all(),
        f"the {noun} do not cover the input, so they are not in its pixels",
    )


def check_centred(boxes: np.ndarray, size: tuple[int, int]) -> None:
    """A box is as likely to be large on the right as on the left, so its size does not follow its centre."""
    if (is_set := boxes.any(axis=1)).mean() < 0.5:  # The model blanks those that it rejects, so few are left.
        need(not is_set.any() or np.abs(boxes).max() > FEWEST_PIXELS, "the boxes lie from 0 to 1, and not in pixels")
        return
    check_positions(boxes[:, :2], size, "boxes")
    jumps = (np.diff(boxes[:, :2], axis=0) < -0.4 * np.ptp(boxes[:, :2], axis=0)).sum(axis=0)
    need(jumps[1] <= 2 * jumps[0], "the boxes give y before x")
    first, second = some(boxes)[:, :2], some(boxes)[:, 2:]
    are_corners = np.mean(second >= first) > 0.95 and (
        _correlation(first + second, second - first) < _correlation(first, second)
    )
    need(not are_corners, "the boxes are two corners, and not a centre and a size")
    need(np.mean(second >= 0) > 0.9, "many boxes have a size below 0")
    shift = (np.divide(size, 2) - boxes[:, :2].mean(axis=0)) / np.maximum(boxes[:, 2:].mean(axis=0), 1e-9)
    need(not (np.abs(shift - 0.5) < 0.15).all(), "the boxes start at their top left corner, and not at their centre")


def check_keypoints(points: np.ndarray) -> None:
    """[objects, joints, 2 or 3]"""
    need(np.median(np.abs(some(points)[..., :2])) > FEWEST_PIXELS, "its keypoints would not be in pixels")
    need(points.shape[2] == 2 or are_scores(points[..., 2], SLACK), "its keypoints' confidences are not from 0 to 1")


def are_fractions(boxes: np.ndarray) -> bool:
    """Of the input's sides, and not pixels."""
    return bool(np.percentile(np.abs(boxes), 99) <= FEWEST_PIXELS)


def are_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())
