"""Score models on unlabelled samples, taking the source model's confident predictions as the truth."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.evaluate.labels.dataset import TrueObject
from graphfix.evaluate.predictions import ClassScores, DepthMap, Joints, NoTaskMetric, Objects, Prediction
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.tallies import tally_for

MIN_CONFIDENCE = 0.25
# Inverse depth reaches zero at the horizon. Depths are cut off at this many times the nearest.
DEPTH_RANGE = 100


def score_without_labels(
    predictors: Sequence[Predictor], samples: Sequence[Feeds], advance: Callable[[], None]
) -> list[dict[str, float]]:
    source = predictors[0]
    for other in predictors[1:]:
        same_inputs = [spec.shape for spec in other.runner.inputs] == [spec.shape for spec in source.runner.inputs]
        if not same_inputs or other.output_shapes != source.output_shapes:
            raise GraphfixError("With no labels, every model needs the input and output shapes of the first.")
    tallies = [tally_for(source.blank_prediction) for _ in predictors]
    for feeds in samples:
        tensors = [feeds[spec.name] for spec in source.runner.inputs]
        predictions = []
        for predictor in predictors:
            renamed = {spec.name: tensor for spec, tensor in zip(predictor.runner.inputs, tensors, strict=True)}
            predictions.append(comparable(predictor.on_feeds(renamed), source.input.size))
            advance()
        truth = as_truth(predictions[0])
        for tally, prediction in zip(tallies, predictions, strict=True):
            tally.add(truth, prediction)
    metrics = [tally.metrics() for tally in tallies]
    if not metrics[0]:
        raise NoTaskMetric(
            f"The source model finds nothing in these {len(samples)} samples, so agreement means nothing. "
            "Check the preprocessing, or use images of what it was trained to find."
        )
    return metrics


def comparable(prediction: Prediction, size: tuple[int, int]) -> Objects | ClassScores | DepthMap:
    if isinstance(prediction, Joints):
        return prediction.as_objects((0, 0, *size))
    if isinstance(prediction, DepthMap) and prediction.kind == "inverse":
        nearest = max(np.nanmax(prediction.values), 1e-9)
        return DepthMap(1 / (prediction.values / nearest).clip(1 / DEPTH_RANGE), "relative")
    return prediction


def as_truth(prediction: Objects | ClassScores | DepthMap) -> int | np.ndarray | list[TrueObject]:
    if isinstance(prediction, ClassScores):
        return int(prediction.scores.argmax())
    if isinstance(prediction, DepthMap):
        return prediction.values
    truth = []
    for at in np.flatnonzero(prediction.scores >= MIN_CONFIDENCE):
        each = TrueObject(int(prediction.classes[at]), prediction.boxes[at])
        if prediction.keypoints is not None:
            points = prediction.keypoints[at]
            each = replace(each, keypoints=np.column_stack([points[:, :2], points[:, 2] >= MIN_CONFIDENCE]))
        truth.append(each)
    return truth
