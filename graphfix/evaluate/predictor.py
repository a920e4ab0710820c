"""A runner and its decoder together: pictures in, predictions in the picture's own pixels out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from PIL import Image

from graphfix.data.images import prepare, warp
from graphfix.data.inputs import Feeds, InputSpec, image_tensor
from graphfix.data.preprocess import ImageTransform, Preprocess
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import BUILT_IN, named_decoder, recognise
from graphfix.evaluate.decoders.base import SAMPLES, Decoder, Outputs
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import (
    ClassScores,
    DepthMap,
    Joints,
    ModelInfo,
    NoTaskMetric,
    Objects,
    Prediction,
    points_in_picture,
    task_of,
)
from graphfix.evaluate.task import Task

PERSON_PADDING = 1.25


class Runner(Protocol):
    """An ONNX file, a build, or anything else that runs like one."""

    @property
    def inputs(self) -> Sequence[InputSpec]: ...
    @property
    def metadata(self) -> Mapping[str, str]: ...
    def run(self, feeds: Feeds) -> dict[str, np.ndarray]: ...


class Predictor:
    def __init__(
        self, runner: Runner, preprocess: Preprocess, options: EvalOptions, source: "Predictor | None" = None
    ) -> None:
        self.runner, self.preprocess = runner, preprocess
        images = [spec for spec in runner.inputs if spec.layout]
        if not images:
            raise NoTaskMetric("The model has no image input, so it has no task metric.")
        self.input = images[0]
        self._stored: Task | None = getattr(runner, "task", None)
        grids = self._stored if self._stored and not options.anchors else options
        self.info = ModelInfo(self.input.size, runner.metadata, grids.anchors, grids.xy_scale, self.input.shape[0])
        self._is_named = options.decoder is not None
        outputs = self._outputs({spec.name: np.zeros(spec.shape, spec.dtype) for spec in runner.inputs})
        self.output_shapes: list[tuple[int, ...]] = [output.shape for output in outputs]
        # A damaged build must be read as its source is, whatever its values now suggest.
        if source and source.output_shapes == self.output_shapes:
            self.decoder: Decoder = source.decoder
            self.info = replace(self.info, metadata={**source.info.metadata, **runner.metadata})
        else:
            self.decoder = named_decoder(
                options.decoder or self._stored_decoder(options) or recognise(outputs, self.info)
            )
        self.blank_prediction = self.decode(outputs)
        self.task = task_of(self.blank_prediction)

    def _stored_decoder(self, options: EvalOptions) -> str | None:
        """Only a built-in one, since a build may come from anyone and must not make graphfix import a module."""
        stored = self._stored
        if stored and stored.decoder is None and not options.anchors:
            raise NoTaskMetric(stored.reason)
        return stored.decoder if stored and stored.decoder in BUILT_IN else None

    def check(self, samples: Sequence[Feeds]) -> None:
        """Raises NoTaskMetric unless the values bear the decoder out. A build knows that from its source's."""
        name, stored = self.decoder.name, self._stored
        if stored and name == stored.decoder:
            return
        why = stored.objections.get(name) if stored else None
        if why is None:
            self.check_outputs(list(map(self._outputs, samples[:SAMPLES])))
        elif why:
            raise self._not_borne_out(why)

    def check_outputs(self, runs: Sequence[Outputs]) -> None:
        """The same, on outputs that are at hand."""
        if runs and (why := self.decoder.objection(runs, self.info, is_named=self._is_named)):
            raise self._not_borne_out(why)

    def _not_borne_out(self, why: str) -> NoTaskMetric:
        return NoTaskMetric(
            f"The values of outputs {self._shapes} do not bear out the decoder {self.decoder.name}: {why}."
        )

    @property
    def _shapes(self) -> str:
        return ", ".join(str(list(shape)) for shape in self.output_shapes)

    @property
    def class_count(self) -> int | None:
        blank = self.blank_prediction
        return len(blank.scores) if isinstance(blank, ClassScores) else getattr(blank, "class_count", None)

    def on_feeds(self, feeds: Feeds) -> Prediction:
        return self.decode(self._outputs(feeds))

    def on_picture(self, picture: np.ndarray) -> Prediction:
        tensor, placement = prepare(picture, self.input, self.preprocess)
        prediction = self.on_feeds({self.input.name: tensor})
        size = picture.shape[1], picture.shape[0]
        if isinstance(prediction, Objects):
            return prediction.in_picture(placement, size)
        if isinstance(prediction, DepthMap):
            return replace(prediction, values=self._map_in_picture(prediction.values, placement, size))
        return prediction

    def on_person(self, picture: np.ndarray, box: np.ndarray) -> Objects:
        """Run a single-person model on a padded crop around this box."""
        size = np.array(self.input.size)
        scale = (size / np.maximum(box[2:] - box[:2], 1)).min() / PERSON_PADDING
        placement = ImageTransform((scale, scale), tuple(size / 2 - (box[:2] + box[2:]) / 2 * scale))
        crop = warp(picture, placement, self.input.size)
        joints = self.on_feeds({self.input.name: image_tensor(crop, self.input, self.preprocess)})
        assert isinstance(joints, Joints)
        return Joints(points_in_picture(joints.keypoints, placement)).as_objects(box.tolist())

    def _map_in_picture(self, values: np.ndarray, placement: ImageTransform, size: tuple[int, int]) -> np.ndarray:
        """Resample a map of the input to the picture. What the model never saw is NaN."""
        x, y = np.array(values.shape[::-1]) / self.input.size
        (scale_x, scale_y), (left, top) = placement.scale, placement.offset
        matrix = (x * scale_x, 0, x * left, 0, y * scale_y, y * top)
        image = Image.fromarray(np.ascontiguousarray(values, np.float32))
        return np.asarray(
            image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=np.nan)
        )

    def _outputs(self, feeds: Feeds) -> list[np.ndarray]:
        return finite(self.runner.run(feeds).values())

    def decode(self, outputs: list[np.ndarray]) -> Prediction:
        try:
            prediction = self.decoder(outputs, self.info)
        except (ValueError, IndexError, TypeError) as error:
            raise GraphfixError(f"Decoder {self.decoder.name} cannot read outputs {self._shapes}: {error}") from error
        if not isinstance(prediction, Prediction):
            raise GraphfixError(
                f"Decoder {self.decoder.name} returned a {type(prediction).__name__}, "
                "not Objects, Joints, ClassScores or DepthMap."
            )
        return prediction


def finite(outputs: Iterable[np.ndarray]) -> list[np.ndarray]:
    """NaN would otherwise sort as the best score, or be left out of a mean."""
    arrays = (np.array(output, np.float32, ndmin=1) for output in outputs)
    return [x if np.isfinite(x).all() else np.nan_to_num(x, posinf=1e9, neginf=-1e9) for x in arrays]
