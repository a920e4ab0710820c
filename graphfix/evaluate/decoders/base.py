"""What a decoder is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphfix.evaluate.decoders.anchors import MIN_SCORE, NMS_IOU, suppress
from graphfix.evaluate.predictions import Joints, ModelInfo, Objects, Prediction

Outputs = Sequence[np.ndarray]
Check = Callable[[Sequence[Outputs], ModelInfo], object]
"""Raises ValueError unless the outputs of several samples bear a decoder out."""
SAMPLES = 4
"""So many are enough to look at."""


@dataclass(frozen=True)
class Tables:
    """With a row for each anchor, as `Decoding` in runtime/definition.h has them. Boxes are corners."""

    decoding: Literal["Dense", "Listed", "Heatmaps"]
    boxes: Any = None
    scores: Any = None
    classes: Any = None
    keypoints: Any = None
    keypoint_count: int = 0
    nms_iou: float = NMS_IOU

    @property
    def parts(self) -> list[Any]:
        return [each for each in (self.boxes, self.scores, self.classes, self.keypoints) if each is not None]

    def prediction(self, size: tuple[int, int]) -> Prediction:
        if self.decoding == "Heatmaps":
            return Joints(_peaks(self.keypoints, size))
        if self.decoding == "Dense":
            (rows, classes), count = suppress(self.boxes, self.scores, self.nms_iou), self.scores.shape[1]
            scores = self.scores[rows, classes]
        else:
            rows, count = np.flatnonzero(self.scores[:, 0] > MIN_SCORE), None
            scores, classes = self.scores[rows, 0], np.rint(self.classes[rows, 0]).astype(int)
        points = None if self.keypoints is None else self.keypoints[rows].reshape(len(rows), self.keypoint_count, 3)
        return Objects(self.boxes[rows], scores, classes, points, count)


def _peaks(maps: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The peak of each joint's map, moved a quarter of a cell towards its higher neighbour."""
    joints, height, width = maps.shape
    y, x = np.unravel_index(maps.reshape(joints, -1).argmax(1), (height, width))
    joint, padded = np.arange(joints), np.pad(maps, ((0, 0), (1, 1), (1, 1)), mode="reflect")
    across = x + np.sign(padded[joint, y + 1, x + 2] - padded[joint, y + 1, x]) / 4
    down = y + np.sign(padded[joint, y + 2, x + 1] - padded[joint, y, x + 1]) / 4
    return np.stack([across * size[0] / width, down * size[1] / height, maps[joint, y, x]], 1)


@dataclass(frozen=True)
class Decoder:
    name: str
    read: Callable[[Outputs, ModelInfo], Tables | Prediction]
    fits: Callable[[Outputs, ModelInfo], bool] = lambda outputs, model: False
    """Whether a blank picture's outputs call for it."""
    check: Check | None = None
    check_of_a_guess: Check | None = None
    """What more it needs, unless the user named it."""
    class_scores: Callable[[Outputs, Outputs, ModelInfo], list[np.ndarray]] | None = None
    """Of arrays shaped like the outputs, and those: views of the former with a class at each place of the last axis."""
    gives_tables: bool = False
    """If so, `read` takes traced arrays too, and can become a graph for the C library and for training."""

    def __call__(self, outputs: Outputs, model: ModelInfo) -> Prediction:
        found = self.read(outputs, model)
        return found.prediction(model.size) if isinstance(found, Tables) else found

    def objection(self, runs: Sequence[Outputs], model: ModelInfo, *, is_named: bool) -> str:
        """Why these outputs of several samples are not what it reads. Empty if they are."""
        tiers = [
            (self.check, ""),
            (None if is_named else self.check_of_a_guess, "; if it is right, name it with --decoder"),
        ]
        for check, remedy in tiers:
            try:
                if check:
                    check(runs, model)
            except (ValueError, IndexError) as error:
                return f"{error}{remedy}"
        return ""
