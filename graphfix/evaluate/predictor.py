"""A runner and its decoder together: pictures in, predictions in the picture's own pixels out."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from graphfix.data.images import prepare, warp
from graphfix.data.inputs import Feeds, InputSpec, image_tensor
from graphfix.data.preprocess import ImageTransform, Preprocess
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import named_decoder
from graphfix.evaluate.decoders.evidence import Outputs
from graphfix.evaluate.decoders.tables import Selection
from graphfix.evaluate.labels.dataset import Wanted
from graphfix.evaluate.predictions import (
    ClassScores,
    Joints,
    ModelInfo,
    NoTaskMetric,
    Objects,
    Prediction,
    TaskKind,
    in_picture,
    joint_count,
    points_in_picture,
    task_of,
)
from graphfix.evaluate.task import Task
from graphfix.ir.runtime import zero_feeds

PERSON_PADDING = 1.25


class Runner(Protocol):
    """An ONNX file, a build, or anything else that runs like one. It may have a `task` and a `head` too."""

    @property
    def inputs(self) -> Sequence[InputSpec]: ...
    @property
    def metadata(self) -> Mapping[str, str]: ...
    def run(self, feeds: Feeds) -> dict[str, np.ndarray]: ...


class Predictor:
    def __init__(self, runner: Runner, preprocess: Preprocess, task: Task) -> None:
        if task.decoder is None:
            raise NoTaskMetric(task.reason)
        self.runner, self.preprocess, self.task = runner, preprocess, task
        self.input, self.decoder = image_input(runner), named_decoder(task.decoder)
        self.info = model_info(self.input, runner.metadata, task)
        self.selection = Selection()

    @cached_property
    def blank_outputs(self) -> list[np.ndarray]:
        return self.outputs(zero_feeds(self.runner.inputs))

    @cached_property
    def blank_prediction(self) -> Prediction:
        return self.decode(self.blank_outputs)

    @property
    def kind(self) -> TaskKind:
        return task_of(self.blank_prediction)

    @property
    def wanted(self) -> Wanted:
        return Wanted(self.kind, joint_count(self.blank_prediction))

    @property
    def class_count(self) -> int | None:
        blank = self.blank_prediction
        return len(blank.scores) if isinstance(blank, ClassScores) else getattr(blank, "class_count", None)

    def on_feeds(self, feeds: Feeds) -> Prediction:
        return self.decode(self.outputs(feeds))

    def on_picture(self, picture: np.ndarray) -> Prediction:
        tensor, placement = prepare(picture, self.input, self.preprocess)
        size = picture.shape[1], picture.shape[0]
        return in_picture(self.on_feeds({self.input.name: tensor}), placement, size, self.input.size)

    def on_person(self, picture: np.ndarray, box: np.ndarray) -> Objects:
        """Run a single-person model on a padded crop around this box."""
        size = np.array(self.input.size)
        scale = (size / np.maximum(box[2:] - box[:2], 1)).min() / PERSON_PADDING
        placement = ImageTransform((scale, scale), tuple(size / 2 - (box[:2] + box[2:]) / 2 * scale))
        crop = warp(picture, placement, self.input.size)
        joints = self.on_feeds({self.input.name: image_tensor(crop, self.input, self.preprocess)})
        assert isinstance(joints, Joints)
        return Joints(points_in_picture(joints.keypoints, placement)).as_objects(box.tolist())

    def outputs(self, feeds: Feeds) -> list[np.ndarray]:
        return finite(self.runner.run(feeds).values())

    def decode(self, outputs: Outputs) -> Prediction:
        name = self.decoder.name
        try:
            prediction = self.decoder(outputs, self.info, self.selection)
        except (ValueError, LookupError, TypeError) as error:
            raise GraphfixError(f"Decoder {name} cannot read outputs {shapes_of(outputs)}: {error}") from error
        if not isinstance(prediction, Prediction):
            raise GraphfixError(
                f"Decoder {name} returned a {type(prediction).__name__}, "
                "not Objects, Joints, ClassScores, DepthMap, ClassMap, Picture or TextLine."
            )
        return prediction


def image_input(runner: Runner) -> InputSpec:
    if (image := next((spec for spec in runner.inputs if spec.layout), None)) is None:
        raise NoTaskMetric("The model has no image input, so it has no task metric.")
    return image


def model_info(image: InputSpec, metadata: Mapping[str, str], task: Task) -> ModelInfo:
    layout = task.layouts.get(task.decoder or "", {})
    return ModelInfo(image.size, metadata, task.anchors, task.xy_scale, image.shape[0], layout)


def shapes_of(outputs: Outputs) -> str:
    return ", ".join(str(list(each.shape)) for each in outputs)


def finite(outputs: Iterable[np.ndarray]) -> list[np.ndarray]:
    """NaN would otherwise sort as the best score, or be left out of a mean."""
    arrays = (np.array(output, np.float32, ndmin=1) for output in outputs)
    return [x if np.isfinite(x).all() else np.nan_to_num(x, posinf=1e9, neginf=-1e9) for x in arrays]
