"""What a built-in decoder makes of a model's outputs, and the last step from that to a prediction.

The C library has that last step too, in runtime/. All before it reaches C as a traced graph.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphfix.data.preprocess import AS_IT_IS
from graphfix.evaluate.decoders.anchors import EVERY_CLASS_BELOW, MIN_SCORE, NMS_IOU, suppress
from graphfix.evaluate.maps import Masks, Size, on_cells
from graphfix.evaluate.predictions import (
    ClassMap,
    ClassScores,
    DepthKind,
    DepthMap,
    Joints,
    Objects,
    Picture,
    Prediction,
    TextLine,
)


@dataclass(frozen=True)
class Selection:
    """Which of a detector's findings count."""

    confidence: float = MIN_SCORE
    iou: float | None = None
    """None is the decoder's own."""


@dataclass(frozen=True)
class Tables:
    """As `Decoding` in runtime/definition.h has them. Boxes are corners, and then any angle."""

    decoding: Literal["Dense", "Listed", "Heatmaps", "Classes", "Scores", "ClassNumbers", "Depth", "Picture", "Text"]
    boxes: Any = None
    scores: Any = None
    classes: Any = None
    details: Any = None
    """For each anchor, its keypoints, or else its weights for `maps`."""
    keypoint_count: int = 0
    nms_iou: float = NMS_IOU
    maps: Any = None
    are_landmarks: bool = False
    background: float | None = None
    """Of `Scores`: the score of a class 0 that has no map."""
    blank: int = 0
    """Of `Text`: the class that stands for no character."""
    depth_kind: DepthKind = "relative"
    class_count: int | None = None
    """Where the tables do not show it."""

    @property
    def rows(self) -> list[Any]:
        """Those of a detector that have a row for each anchor."""
        return [each for each in (self.boxes, self.scores, self.classes, self.details) if each is not None]

    @property
    def parts(self) -> list[Any]:
        return self.rows if self.maps is None else [*self.rows, self.maps]

    def prediction(self, size: Size, selection: Selection) -> Prediction:
        match self.decoding:
            case "Heatmaps":
                return Joints(_peaks(self.maps, size))
            case "Classes":
                return ClassScores(self.scores)
            case "Scores":
                floor = [] if self.background is None else [np.full_like(self.maps[:1], self.background)]
                scores = np.concatenate([*floor, self.maps])
                return ClassMap(scores.argmax(0).astype(np.uint8), len(scores), scores)
            case "ClassNumbers":
                return ClassMap(self.maps[0].clip(0, 255).astype(np.uint8), self.class_count)
            case "Depth":
                return DepthMap(self.maps[0], self.depth_kind)
            case "Picture":
                return Picture(self.maps)
            case "Text":
                return _line(self.scores, self.blank)
        return self._objects(size, selection)

    def _objects(self, size: Size, selection: Selection) -> Objects:
        if self.decoding == "Dense":
            iou, count = self.nms_iou if selection.iou is None else selection.iou, self.scores.shape[1]
            is_multi_label = selection.confidence < EVERY_CLASS_BELOW
            rows, classes = suppress(self.boxes, self.scores, selection.confidence, iou, is_multi_label=is_multi_label)
            scores = self.scores[rows, classes]
        else:
            rows, count = np.argsort(-self.scores[:, 0], kind="stable"), self.class_count
            rows = rows[self.scores[rows, 0] > selection.confidence]
            scores, classes = self.scores[rows, 0], np.rint(self.classes[rows, 0]).astype(int)
        boxes, points, masks = self.boxes[rows], None, None
        if self.keypoint_count:
            points = self.details[rows].reshape(len(rows), self.keypoint_count, 3)
        elif self.maps is not None:
            prototypes = np.ascontiguousarray(self.maps)
            masks = Masks(self.details[rows], prototypes, on_cells(AS_IT_IS, size, prototypes.shape), size)
        angles = boxes[:, 4] if boxes.shape[1] > 4 else None
        return Objects(boxes[:, :4], scores, classes, points, count, angles, masks, self.are_landmarks)


def _peaks(maps: np.ndarray, size: Size) -> np.ndarray:
    """The peak of each joint's map, moved a quarter of a cell towards its higher neighbour."""
    joints, height, width = maps.shape
    y, x = np.unravel_index(maps.reshape(joints, -1).argmax(1), (height, width))
    joint, padded = np.arange(joints), np.pad(maps, ((0, 0), (1, 1), (1, 1)), mode="reflect")
    across = x + np.sign(padded[joint, y + 1, x + 2] - padded[joint, y + 1, x]) / 4
    down = y + np.sign(padded[joint, y + 2, x + 1] - padded[joint, y, x + 1]) / 4
    return np.stack([across * size[0] / width, down * size[1] / height, maps[joint, y, x]], 1)


def _line(scores: np.ndarray, blank: int) -> TextLine:
    """The best class of each step, less repeats and blanks (Graves et al., 2006). The score is their mean."""
    best = scores.argmax(1)
    is_kept = (best != blank) & (np.diff(best, prepend=-1) != 0)
    score = float(scores[is_kept, best[is_kept]].mean()) if is_kept.any() else 0.0
    return TextLine(tuple(best[is_kept].tolist()), score, scores.shape[1])
