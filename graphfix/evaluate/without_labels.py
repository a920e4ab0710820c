"""Score models on unlabelled samples, taking the source model's confident predictions as the truth."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.evaluate.geometry import bounds
from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.naming import spaces_of
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.predictions import (
    ClassMap,
    ClassScores,
    DepthMap,
    Joints,
    NoTaskMetric,
    Objects,
    Picture,
    Prediction,
    TextLine,
)
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.tallies import tally_for

# Inverse depth reaches zero at the horizon. Depths are cut off at this many times the nearest.
DEPTH_RANGE = 100


def score_without_labels(
    predictors: Sequence[Predictor], samples: Sequence[Feeds], advance: Callable[[], None]
) -> list[dict[str, float]]:
    source = predictors[0]
    for other in predictors[1:]:
        same_inputs = [spec.shape for spec in other.runner.inputs] == [spec.shape for spec in source.runner.inputs]
        if not same_inputs or _shapes(other) != _shapes(source):
            raise GraphfixError("With no labels, every model needs the input and output shapes of the first.")

    def findings() -> Iterator[list[Prediction]]:
        for feeds in samples:
            tensors, predictions = [feeds[spec.name] for spec in source.runner.inputs], []
            for predictor in predictors:
                renamed = {spec.name: tensor for spec, tensor in zip(predictor.runner.inputs, tensors, strict=True)}
                predictions.append(predictor.on_feeds(renamed))
                advance()
            yield predictions

    return agreement_with_the_first(predictors, findings())


def agreement_with_the_first(
    predictors: Sequence[Predictor], findings: Iterable[Sequence[Prediction]]
) -> list[dict[str, float]]:
    """`findings` has each predictor's, for one sample after another."""
    source, spaces, count = predictors[0], spaces_of(predictors), 0
    tallies = [tally_for(source.blank_prediction) for _ in predictors]
    for found in findings:
        predictions = [comparable(each, source.input.size, spaces) for each in found]
        truth, count = as_truth(predictions[0]), count + 1
        for tally, prediction in zip(tallies, predictions, strict=True):
            tally.add(truth, as_answer(prediction))
    metrics = [tally.metrics() for tally in tallies]
    if not metrics[0]:
        raise NoTaskMetric(
            f"The source model finds nothing in these {count} samples, so agreement means nothing. "
            "Check the preprocessing, or use images of what it was trained to find."
        )
    return metrics


def _shapes(predictor: Predictor) -> list[tuple[int, ...]]:
    """After NMS, the number of rows varies."""
    return [] if predictor.decoder.name == "listed" else [each.shape for each in predictor.blank_outputs]


def comparable(prediction: Prediction, size: tuple[int, int], spaces: Collection[int] = ()) -> Prediction:
    if isinstance(prediction, TextLine):  # As with labels, spaces around a line do not count.
        written = [at for at, each in enumerate(prediction.classes) if each not in spaces]
        return replace(prediction, classes=prediction.classes[written[0] : written[-1] + 1] if written else ())
    if isinstance(prediction, Joints):
        return prediction.as_objects((0, 0, *size))
    if isinstance(prediction, DepthMap) and prediction.kind == "inverse":
        nearest = max(np.nanmax(prediction.values), 1e-9)
        return DepthMap(1 / (prediction.values / nearest).clip(1 / DEPTH_RANGE), "relative")
    return prediction


def as_answer(prediction: Prediction) -> Any:
    """As its tally takes it."""
    return prediction.classes if isinstance(prediction, TextLine) else prediction


def as_truth(prediction: Prediction) -> Any:
    """As its tally takes a label."""
    match prediction:
        case ClassScores(scores):
            return int(scores.argmax())
        case DepthMap(values) | ClassMap(values) | TextLine(values):
            return values
        case Picture(pixels):
            return pixels.clip(0, 255)
    assert isinstance(prediction, Objects)
    return [_true_object(prediction, at) for at in np.flatnonzero(prediction.scores >= MIN_CONFIDENCE).tolist()]


def _true_object(found: Objects, at: int) -> TrueObject:
    true = TrueObject(int(found.classes[at]), found.boxes[at])
    if found.masks is not None:
        return replace(true, mask=found.mask(at))
    if found.angles is not None:
        return replace(true, box=bounds(outline := found.only(np.array([at])).outlines[0]), outlines=[outline])
    if found.keypoints is not None:
        points = found.keypoints[at]
        return replace(true, keypoints=np.column_stack([points[:, :2], points[:, 2] >= MIN_CONFIDENCE]))
    return true
