"""A predictor whose findings are those of the library on a board."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfix.board.inputs import Input, rgb_frame, tensors
from graphfix.board.protocol import Reply, Request
from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import AS_IT_IS
from graphfix.evaluate.maps import Mask, Masks, Size
from graphfix.evaluate.predictions import (
    ClassMap,
    ClassScores,
    DepthMap,
    Joints,
    Objects,
    Picture,
    Prediction,
    TextLine,
    in_picture,
)
from graphfix.evaluate.predictor import PERSON_PADDING, Predictor
from graphfix.ir.runtime import checked_feeds


class BoardPredictor(Predictor):
    """Where `ask` gives no reply yet, it finds what the simulation does in a blank input."""

    def __init__(self, simulated: Predictor, ask: Callable[[Request], Reply | None]) -> None:
        vars(self).update(vars(simulated))
        self._ask = ask

    def on_feeds(self, feeds: Feeds) -> Prediction:
        """Its maps have the input's size."""
        checked = checked_feeds(self.runner.inputs, feeds)
        return self._found(tensors(checked[spec.name] for spec in self.runner.inputs), self.input.size)

    def on_picture(self, picture: np.ndarray) -> Prediction:
        return self._found(rgb_frame(picture), (picture.shape[1], picture.shape[0]))

    def on_person(self, picture: np.ndarray, box: np.ndarray) -> Objects:
        centre, half = (box[:2] + box[2:]) / 2, np.maximum(box[2:] - box[:2], 1) / 2 * PERSON_PADDING
        joints = self._found(rgb_frame(picture, np.r_[centre - half, centre + half].tolist()), self.input.size)
        assert isinstance(joints, Joints)
        return joints.as_objects(box.tolist())

    def _found(self, given: Input, size: Size) -> Prediction:
        blank = self.blank_prediction
        confidence = "-inf" if isinstance(blank, Joints) else self.selection.confidence
        if reply := self._ask(Request("results", [confidence, *given[0]], given[1])):
            return _like(blank, reply, size)
        return in_picture(blank, self.preprocess.placement(size, self.input.size), size, self.input.size)


def _like(blank: Prediction, reply: Reply, size: Size) -> Prediction:
    results = reply.fields.get("results", ())

    def pixels(dtype: type) -> np.ndarray:
        return np.moveaxis(np.frombuffer(reply.payload, dtype).reshape(reply.fields["shape"]), 2, 0)

    match blank:
        case Joints():
            return Joints(_numbers(results[0]["keypoints"]))
        case ClassScores():
            scores = np.full(len(blank.scores), -1.0)
            scores[[row["class"] for row in results]] = _numbers([row["score"] for row in results])
            return ClassScores(scores)
        case TextLine():
            return replace(blank, classes=tuple(results["classes"]), score=results["score"])
        case ClassMap():
            return ClassMap(pixels(np.uint8)[0], blank.class_count)
        case DepthMap():
            return DepthMap(pixels(np.float32)[0], blank.kind)
        case Picture():
            return Picture(pixels(np.uint8).astype(np.float32))
    return _objects(blank, results, size)


def _numbers(values: Any) -> np.ndarray:
    """What is not finite comes as null."""
    return np.nan_to_num(np.array(values, float))


def _objects(blank: Objects, rows: Sequence[Mapping[str, Any]], size: Size) -> Objects:
    def column(name: str, like: np.ndarray) -> np.ndarray:
        return _numbers([row[name] for row in rows]).reshape(len(rows), *like.shape[1:])

    runs = [row["mask"]["counts"] for row in rows if "mask" in row]
    return replace(
        blank,
        boxes=column("box", blank.boxes),
        scores=column("score", blank.scores),
        classes=column("class", blank.classes).astype(int),
        keypoints=None if blank.keypoints is None else column("keypoints", blank.keypoints),
        angles=None if blank.angles is None else column("angle", blank.angles),
        masks=blank.masks and _ReadyMasks(np.arange(len(rows))[:, None], np.empty(0), AS_IT_IS, size, runs),
    )


@dataclass(frozen=True)
class _ReadyMasks(Masks):
    """An object's one coefficient is its place among `runs`, which are COCO's run lengths."""

    runs: Sequence[Sequence[int]]

    def mask(self, index: int, box: np.ndarray) -> Mask:
        counts = self.runs[self.coefficients[index, 0]]
        return Mask.cut_from((np.arange(len(counts)) % 2 == 1).repeat(counts).reshape(self.size).T)
