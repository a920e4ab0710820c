"""What a decoder is given, and what it returns. Positions are in the pixels of the model's input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from graphfix.data.preprocess import ImageTransform
from graphfix.errors import GraphfixError

TaskKind = Literal["detection", "keypoints", "classification", "depth"]


class NoTaskMetric(GraphfixError):
    """The task cannot be scored as given, though raw outputs can still be compared."""


@dataclass(frozen=True)
class ModelInfo:
    size: tuple[int, int]  # the input's width and height
    metadata: Mapping[str, str]
    anchors: tuple[float, ...] = ()
    xy_scale: tuple[float, ...] = (1.0,)
    batch: int = 1


@dataclass(frozen=True)
class Objects:
    boxes: np.ndarray  # [n, 4]: left, top, right, bottom
    scores: np.ndarray  # [n]
    classes: np.ndarray  # [n]
    keypoints: np.ndarray | None = None  # [n, joints, 3]: x, y, confidence
    class_count: int | None = None

    def in_picture(self, placement: ImageTransform, size: tuple[int, int]) -> "Objects":
        corners = (self.boxes.reshape(-1, 2) - placement.offset) / placement.scale
        keypoints = None if self.keypoints is None else points_in_picture(self.keypoints, placement)
        return replace(self, boxes=corners.clip(0, size).reshape(-1, 4), keypoints=keypoints)


@dataclass(frozen=True)
class Joints:
    """The pose of the one person that the input was cropped to."""

    keypoints: np.ndarray  # [joints, 3]: x, y, confidence

    def as_objects(self, box: Sequence[float]) -> Objects:
        score = self.keypoints[:, 2].mean()
        return Objects(np.array([box], float), np.array([score]), np.zeros(1, int), self.keypoints[None], 1)


@dataclass(frozen=True)
class ClassScores:
    scores: np.ndarray  # [classes]


@dataclass(frozen=True)
class DepthMap:
    values: np.ndarray  # [height, width], covering the whole input
    kind: Literal["metric", "relative", "inverse"] = "relative"


Prediction = Objects | Joints | ClassScores | DepthMap


def task_of(prediction: Prediction) -> TaskKind:
    if isinstance(prediction, ClassScores):
        return "classification"
    if isinstance(prediction, DepthMap):
        return "depth"
    return "detection" if prediction.keypoints is None else "keypoints"


def points_in_picture(points: np.ndarray, placement: ImageTransform) -> np.ndarray:
    return (points - (*placement.offset, 0)) / (*placement.scale, 1)


def overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The intersection over union of one box with each of many."""
    sides = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0)
    shared = sides[:, 0] * sides[:, 1]
    return shared / np.maximum(areas(box) + areas(boxes) - shared, 1e-9)


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def channels_first(output: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """[channels, height, width] from NCHW or NHWC."""
    return output[0] if has_channels_first(output.shape, size) else output[0].transpose(2, 0, 1)


def has_channels_first(shape: Sequence[int], size: tuple[int, int]) -> bool:
    """The spatial axes are the two shaped like the input."""
    if len(shape) != 4:
        raise ValueError("it needs outputs with four axes")

    def distortion(height: int, width: int) -> float:
        return abs(np.log(height * size[0] / (width * size[1])))

    return distortion(*shape[2:]) <= distortion(*shape[1:3])
