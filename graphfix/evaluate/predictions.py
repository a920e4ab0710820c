"""What a decoder is given, and what it returns. Positions are in the pixels of the model's input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from graphfix.data.preprocess import ImageTransform
from graphfix.errors import GraphfixError
from graphfix.evaluate.geometry import outlines, unstretched
from graphfix.evaluate.maps import Mask, Masks, Size, on_cells, resampled, resampled_classes

TaskKind = Literal[
    "detection", "keypoints", "instances", "oriented", "semantic", "classification", "depth", "image", "text"
]
OBJECT_TASKS = ("detection", "keypoints", "instances", "oriented")
TASK_TITLES = {
    **{"detection": "Detection", "keypoints": "Keypoints", "instances": "Instance masks", "oriented": "Oriented boxes"},
    **{"semantic": "Semantic maps", "classification": "Classification", "depth": "Depth", "image": "Images"},
    "text": "Text lines",
}
DepthKind = Literal["metric", "relative", "inverse"]
Layout = Mapping[str, Any]
"""What a decoder has found out about one model's outputs, in JSON's types."""


class NoTaskMetric(GraphfixError):
    """The task cannot be scored as given, though raw outputs can still be compared."""


@dataclass(frozen=True)
class ModelInfo:
    size: tuple[int, int]  # the input's width and height
    metadata: Mapping[str, str]
    anchors: tuple[float, ...] = ()
    xy_scale: tuple[float, ...] = (1.0,)
    batch: int = 1
    layout: Layout = field(default_factory=dict)


@dataclass(frozen=True)
class Objects:
    boxes: np.ndarray  # [n, 4]: left, top, right, bottom, before any turn
    scores: np.ndarray  # [n]
    classes: np.ndarray  # [n]
    keypoints: np.ndarray | None = None  # [n, joints, 3]: x, y, confidence
    class_count: int | None = None
    angles: np.ndarray | None = None  # [n]: radians, clockwise about the box's centre
    masks: Masks | None = None
    are_landmarks: bool = False
    """Whether the keypoints only come with the boxes, as a face's do, and are not scored."""

    def mask(self, index: int) -> Mask:
        if self.masks is None:
            raise GraphfixError("These objects have no masks.")
        return self.masks.mask(index, self.boxes[index])

    @property
    def outlines(self) -> np.ndarray:
        """[n, 4, 2]: each box's corners."""
        return outlines(self.boxes, 0.0 if self.angles is None else self.angles)

    def only(self, rows: np.ndarray) -> "Objects":
        names = "boxes", "scores", "classes", "keypoints", "angles"
        taken = {name: values[rows] for name in names if (values := getattr(self, name)) is not None}
        masks = self.masks and replace(self.masks, coefficients=self.masks.coefficients[rows])
        return replace(self, **taken, masks=masks)

    def in_picture(self, placement: ImageTransform, size: Size) -> "Objects":
        corners = (self.boxes.reshape(-1, 2) - placement.offset) / placement.scale
        if self.angles is None:
            boxes, angles = corners.clip(0, size).reshape(-1, 4), None
        else:  # No smaller rectangle stands for one that hangs over the edge.
            boxes, angles = unstretched(corners.reshape(-1, 4), self.angles, placement.scale)
        keypoints = None if self.keypoints is None else points_in_picture(self.keypoints, placement)
        if keypoints is not None:
            keypoints[..., :2] = keypoints[..., :2].clip(0, size)
        masks = self.masks and replace(self.masks, placement=placement.then(self.masks.placement), size=size)
        return replace(self, boxes=boxes, keypoints=keypoints, angles=angles, masks=masks)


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
    kind: DepthKind = "relative"


@dataclass(frozen=True)
class ClassMap:
    classes: np.ndarray  # [height, width] of uint8, covering the whole input
    class_count: int | None = None
    scores: np.ndarray | None = None  # [classes, height, width], which give finer borders


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # [1 or 3, height, width]: grey or RGB from 0 to 255, covering the whole input


@dataclass(frozen=True)
class TextLine:
    classes: tuple[int, ...]  # one for each character
    score: float
    class_count: int | None = None


Prediction = Objects | Joints | ClassScores | DepthMap | ClassMap | Picture | TextLine
_TASKS: dict[type, TaskKind] = {
    Joints: "keypoints",
    ClassScores: "classification",
    DepthMap: "depth",
    ClassMap: "semantic",
    Picture: "image",
    TextLine: "text",
}


def task_of(prediction: Prediction) -> TaskKind:
    if not isinstance(prediction, Objects):
        return next(task for kind, task in _TASKS.items() if isinstance(prediction, kind))
    if prediction.masks is not None:
        return "instances"
    if prediction.angles is not None:
        return "oriented"
    return "keypoints" if joint_count(prediction) else "detection"


def joint_count(prediction: Prediction) -> int:
    """Of those that are scored."""
    if isinstance(prediction, Objects | Joints) and prediction.keypoints is not None:
        return 0 if getattr(prediction, "are_landmarks", False) else prediction.keypoints.shape[-2]
    return 0


def points_in_picture(points: np.ndarray, placement: ImageTransform) -> np.ndarray:
    return (points - (*placement.offset, 0)) / (*placement.scale, 1)


def in_picture(prediction: Prediction, placement: ImageTransform, size: Size, canvas: Size) -> Prediction:
    """In the pixels of a picture of this size, which lay so on the canvas that the prediction is of.

    An image that the model enlarges is as much larger than the picture.
    """
    match prediction:
        case Objects():
            return prediction.in_picture(placement, size)
        case Joints(keypoints):
            return Joints(points_in_picture(keypoints, placement))
        case DepthMap(values, kind):
            return DepthMap(resampled(values, on_cells(placement, canvas, values.shape), size), kind)
        case ClassMap(classes, count, scores):
            return ClassMap(resampled_classes(classes, scores, on_cells(placement, canvas, classes.shape), size), count)
        case Picture(pixels):
            width, height = (max(round(size[xy] * pixels.shape[2 - xy] / canvas[xy]), 1) for xy in (0, 1))
            shrunk = ImageTransform((size[0] / width, size[1] / height), (0, 0))
            return Picture(resampled(pixels, on_cells(shrunk.then(placement), canvas, pixels.shape), (width, height)))
    return prediction
