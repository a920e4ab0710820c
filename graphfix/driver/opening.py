"""Opens models and builds that are to be run side by side."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx

from graphfix.artifact import Build, open_build
from graphfix.data.inputs import Feeds, InputSpec
from graphfix.data.preprocess import Preprocess, stated_preprocess
from graphfix.driver.exporting import load_or_export
from graphfix.errors import GraphfixError
from graphfix.evaluate.class_choice import narrowed_task, with_only_classes
from graphfix.evaluate.finding import predictors_for, task_among
from graphfix.evaluate.labels.names import OTHER, SOURCE_CLASSES, source_classes
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictor import Predictor, Runner
from graphfix.evaluate.task import Task
from graphfix.ir.input_shapes import InputShapes
from graphfix.ir.input_values import InputValue, with_input_values
from graphfix.ir.normalize import normalize
from graphfix.ir.resizing import with_input_shapes
from graphfix.ir.runnable import with_fixed_inputs
from graphfix.ir.runtime import Session, with_its_head

ModelOrBuild = str | os.PathLike[str] | onnx.ModelProto | Build
Samples = Callable[[Runner, Preprocess | None], Sequence[Feeds]]


@dataclass(frozen=True)
class Opened:
    runner: Runner
    model: onnx.ModelProto | None = None
    """None for a build."""
    preprocess: Preprocess | None = None
    """A build's own."""

    @property
    def usual_preprocess(self) -> Preprocess:
        return stated_preprocess(self.runner.metadata)


def open_any(
    given: ModelOrBuild,
    shapes: InputShapes | None = None,
    usual_shapes: InputShapes | None = None,
    values: Mapping[str, InputValue] | None = None,
) -> Opened:
    """`usual_shapes` are for a model that states no size, if no `shapes` are given."""
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        given = open_build(given)
    if isinstance(given, Build):
        return Opened(given, None, given.preprocess)
    exported, shapes = with_input_values(load_or_export(given), values or {}, shapes or {})
    try:
        model = with_fixed_inputs(with_input_shapes(exported, shapes), shapes)
    except GraphfixError:
        if shapes or not usual_shapes:
            raise
        model = with_fixed_inputs(exported, usual_shapes)
    return Opened(with_its_head(model), model)


def with_the_builds_classes(options: EvalOptions, models: Sequence[Opened]) -> EvalOptions:
    narrowed = next(filter(None, (source_classes(each.runner.metadata) for each in models)), ((),))
    return replace(options, classes=options.classes or tuple(each for each in narrowed[0] if each != OTHER))


@dataclass(frozen=True)
class _Narrowed:
    inputs: Sequence[InputSpec]
    metadata: Mapping[str, str]
    run: Callable[[Feeds], Feeds]
    task: Task


def predictors_of(
    models: Sequence[Opened], settings: Sequence[Preprocess | None], options: EvalOptions, samples: Samples
) -> list[Predictor]:
    """An ONNX file is narrowed as a build's source is, so that the two can be compared with no labels too."""
    runners: list[Runner] = [each.runner for each in models]
    for at, (each, preprocess) in enumerate(zip(models, settings, strict=True)):
        if options.classes and each.model and SOURCE_CLASSES not in each.runner.metadata:
            task = task_among(each.runner, runners, partial(samples, each.runner, preprocess), options, preprocess)
            session = Session(with_only_classes(normalize(each.model), options.classes, task, options.names))
            runners[at] = _Narrowed(session.inputs, session.metadata, session.run, narrowed_task(task))
    return predictors_for(runners, settings, options, samples)
