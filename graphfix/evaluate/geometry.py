"""Boxes, upright or turned. An angle is in radians about the box's centre, clockwise as a picture is seen."""

from collections.abc import Callable

import numpy as np

Overlaps = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Of one box with each of many, from 0 to 1."""
_TINY = 1e-7


def overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The intersection over union of one box with each of many."""
    shared = shared_areas(box, boxes)
    return shared / np.maximum(areas(box) + areas(boxes) - shared, 1e-9)


def shared_areas(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    sides = (np.minimum(box[2:4], boxes[:, 2:4]) - np.maximum(box[:2], boxes[:, :2])).clip(0)
    return sides[:, 0] * sides[:, 1]


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def centres_and_sides(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (boxes[..., :2] + boxes[..., 2:4]) / 2, boxes[..., 2:4] - boxes[..., :2]


def outlines(boxes: np.ndarray, angles: np.ndarray | float = 0.0) -> np.ndarray:
    """[..., 4, 2]: the corners of turned boxes, clockwise from the top left one."""
    centres, sides = centres_and_sides(boxes)
    x, y = np.moveaxis(sides[..., None, :] * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2, -1, 0)
    cos, sin = np.cos(angles)[..., None], np.sin(angles)[..., None]
    return centres[..., None, :] + np.stack([x * cos - y * sin, x * sin + y * cos], -1)


def bounds(outline: np.ndarray) -> np.ndarray:
    """The upright box around [..., points, 2]."""
    return np.concatenate([outline.min(-2), outline.max(-2)], -1)


def unstretched(boxes: np.ndarray, angles: np.ndarray, scale: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Boxes whose corners were divided by `scale` as if they were upright, put right.

    Stretching shears a turned box. The result keeps its first side and its area.
    """
    centres, sides = centres_and_sides(boxes)
    x, y = np.cos(angles) / scale[0], np.sin(angles) / scale[1]
    growth = np.hypot(x, y) * scale[0]
    half = sides * np.stack([growth, 1 / growth], -1) / 2
    return np.concatenate([centres - half, centres + half], -1), np.arctan2(y, x)


def gaussian_overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """ProbIoU (Llerena et al., 2021), by which turned boxes are suppressed. Each has its angle last."""
    (here, first), (there, second) = _gaussian(box), _gaussian(boxes)
    (x, y), (xx, yy, xy) = (there - here).T, (first + second).T
    volume, own = xx * yy - xy**2 + _TINY, np.abs(areas(box) * areas(boxes)) / 36 + _TINY
    distance = (xx * y**2 + yy * x**2 - 2 * xy * x * y) / (4 * volume) + np.log(volume / own + _TINY) / 2
    return 1 - np.sqrt(1 - np.exp(-distance.clip(0)))


def _gaussian(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres, sides = centres_and_sides(boxes.astype(float))
    (along, across), cos, sin = (sides**2 / 12).T, np.cos(boxes[..., 4]), np.sin(boxes[..., 4])
    terms = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin
    return centres, np.stack(terms, -1)


def outline_areas(outline: np.ndarray) -> np.ndarray:
    """Below zero for one that runs anticlockwise."""
    return _cross(outline, np.roll(outline, -1, -2)).sum(-1) / 2


def shared_outline_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of convex outlines, pair by pair. By Green's theorem, along those parts of each that lie inside the other."""
    first, second = (
        np.where(outline_areas(each)[..., None, None] < 0, each[..., ::-1, :], each).astype(float)
        for each in (first, second)
    )
    origin = first.mean(-2, keepdims=True)
    first, second = (first - origin) * (1 - _TINY), second - origin  # So that no edge lies on another.
    return np.maximum(_swept_inside(first, second) + _swept_inside(second, first), 0)


def _swept_inside(outline: np.ndarray, other: np.ndarray) -> np.ndarray:
    edges, walls = (np.roll(each, -1, -2) - each for each in (outline, other))
    depth = _cross(walls[..., None, :, :], outline[..., None, :] - other[..., None, :, :])
    rate = _cross(walls[..., None, :, :], edges[..., None, :])
    crossing = -depth / np.where(rate == 0, 1, rate)
    start, end = np.where(rate > 0, crossing, 0).max(-1).clip(0), np.where(rate < 0, crossing, 1).min(-1).clip(max=1)
    is_outside = ((rate == 0) & (depth < 0)).any(-1) | (outline_areas(other)[..., None] == 0)
    return ((end - start).clip(0) * ~is_outside * _cross(outline, edges)).sum(-1) / 2


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
