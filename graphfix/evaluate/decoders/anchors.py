"""What detectors with a grid of anchors share: the grid, and non-maximum suppression."""

import numpy as np

from graphfix.evaluate.geometry import gaussian_overlaps, overlaps

MIN_SCORE = 0.001
EVERY_CLASS_BELOW = 0.01
"""At a lower confidence, as in scoring, an anchor may give several classes. Otherwise it gives only its best."""
MAX_CANDIDATES = 30_000
MAX_OBJECTS = 300
NMS_IOU = 0.7
STRIDES = (4, 8, 16, 32, 64)
_LARGEST_LOG_SIDE = 10


def _stride_runs(size: tuple[int, int]) -> dict[int, tuple[int, ...]]:
    cells = [-(-size[0] // stride) * -(-size[1] // stride) for stride in STRIDES]
    return {sum(cells[first:last]): STRIDES[first:last] for last in range(len(cells) + 1) for first in range(last)}


def cell_counts(size: tuple[int, int]) -> set[int]:
    """How many grid cells a head may have in all, over any run of neighbouring strides."""
    return set(_stride_runs(size))


def grid(count: int, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """For `count` cells, finest stride first: each one's column and row [n, 2], and its stride [n, 1]."""
    if (strides := _stride_runs(size).get(count)) is None:
        raise ValueError(f"{count} rows are not the cells of a {size[0]}x{size[1]} input")
    levels = [np.stack(np.meshgrid(*(np.arange(-(-side // s)) for side in size)), -1).reshape(-1, 2) for s in strides]
    return np.concatenate(levels), np.repeat(strides, list(map(len, levels)))[:, None]


def follows_grid(points: np.ndarray, size: tuple[int, int]) -> bool:
    """Whether each cell's x and y are a position in the picture, and not an offset from that cell."""
    cells, strides = grid(len(points), size)
    given, centres = (each - each.mean(0) for each in (points.astype(float), (cells + 0.5) * strides))
    return bool((given * centres).sum() > 0.5 * np.linalg.norm(given) * np.linalg.norm(centres))


def corners(centres: np.ndarray, sides: np.ndarray) -> np.ndarray:
    half = sides * 0.5
    return np.concatenate([centres - half, centres + half], -1)


def as_corners(boxes: np.ndarray, box_format: str, size: tuple[int, int] | None) -> np.ndarray:
    """With a size, the boxes are fractions of it."""
    first, second = boxes[:, :2], boxes[:, 2:4]
    if box_format == "cxcywh":
        boxes = corners(first, second)
    elif box_format == "xywh":
        boxes = np.concatenate([first, first + second], 1)
    elif box_format == "yxyx":
        boxes = np.concatenate([boxes[:, at : at + 1] for at in (1, 0, 3, 2)], 1)
    return boxes if size is None else boxes * np.array(2 * size, np.float32)


def from_logarithms(sides: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(sides, _LARGEST_LOG_SIDE))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    from scipy.special import expit  # Slow to import.

    return expit(logits)


def with_confidence(points: np.ndarray) -> np.ndarray:
    """[anchors, 3 joints] from [anchors, 2 joints], for a head that is sure of them all."""
    count, joints = len(points), points.shape[1] // 2
    return np.concatenate([points.reshape(count, joints, 2), np.ones((count, joints, 1))], 2).reshape(count, -1)


def suppress(
    boxes: np.ndarray, scores: np.ndarray, confidence: float, iou: float, *, is_multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Non-maximum suppression within each class: the anchor and the class of each survivor."""
    anchors, classes = np.nonzero(scores > confidence)
    if not is_multi_label:
        is_best = classes == scores[anchors].argmax(1)
        anchors, classes = anchors[is_best], classes[is_best]
    best_first = np.argsort(-scores[anchors, classes], kind="stable")[:MAX_CANDIDATES]
    anchors, classes = anchors[best_first], classes[best_first]
    boxes, alive = boxes[anchors], np.ones(len(anchors), bool)
    kept, overlap = list[int](), gaussian_overlaps if boxes.shape[1] > 4 else overlaps
    while alive.any() and len(kept) < MAX_OBJECTS:
        best = int(alive.argmax())
        kept.append(best)
        alive[best] = False
        rivals = np.flatnonzero(alive & (classes == classes[best]))
        alive[rivals] = overlap(boxes[best], boxes[rivals]) <= iou
    return anchors[kept], classes[kept]
