"""Finds a model's task from its outputs on a few samples."""

from collections.abc import Sequence

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import Preprocess
from graphfix.evaluate.decoders import BUILT_IN
from graphfix.evaluate.decoders.base import SAMPLES, Outputs
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import ModelInfo, TaskKind
from graphfix.evaluate.predictor import Predictor, Runner, finite
from graphfix.evaluate.task import Task
from graphfix.ir.cores import side_by_side
from graphfix.ir.scores import are_scores

_FEWEST_CLASSES, _LEAST_PEAK = 32, 0.1
_DIMMEST = 0.05


def find_task(source: Runner, samples: Sequence[Feeds], options: EvalOptions) -> Task:
    """`source` is the float model, and `samples` are its calibration data."""
    objections, runs = {}, []
    try:
        runs = side_by_side(lambda feeds: finite(source.run(feeds).values()), samples[:SAMPLES])
        if image := next((spec for spec in source.inputs if spec.layout), None):
            model = ModelInfo(image.size, source.metadata, batch=image.shape[0])
            objections = {n: each.objection(runs, model, is_named=True) for n, each in BUILT_IN.items() if each.check}
        predictor = Predictor(source, Preprocess(), options)
        predictor.check_outputs(runs)
    except Exception as error:  # A user's decoder can raise anything, and a build can do without one.
        return Task(None, _resemblance(runs), str(error), options.anchors, options.xy_scale, objections)
    return Task(predictor.decoder.name, predictor.task, "", options.anchors, options.xy_scale, objections)


def _resemblance(runs: Sequence[Outputs]) -> TaskKind | None:
    if not runs or any(len({each.shape for each in output}) > 1 for output in zip(*runs, strict=True)):
        return None
    stacks = list(map(np.stack, zip(*runs, strict=True)))
    if all(map(_are_classes, stacks)):
        return "classification"
    return "depth" if all(map(_are_magnitudes, stacks)) else None


def _are_classes(stack: np.ndarray) -> bool:
    """A long row of scores, or of logits a few of which stand far above the rest."""
    if not _FEWEST_CLASSES <= stack[0].size == max(stack.shape[1:], default=0):
        return False
    rows = stack.reshape(len(stack), -1)
    return are_scores(rows) or bool(np.mean(1 / np.exp(rows - rows.max(1, keepdims=True)).sum(1)) > _LEAST_PEAK)


def _are_magnitudes(stack: np.ndarray) -> bool:
    is_one_map = sum(side > 1 for side in stack.shape[2:]) == 2
    return is_one_map and bool(stack.min() >= 0) and bool(np.median(stack) > _DIMMEST * stack.mean())
