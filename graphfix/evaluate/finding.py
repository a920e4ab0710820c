"""Finds a model's task, from its metadata, its head, and its outputs on a few samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import Preprocess
from graphfix.evaluate.decoders import BUILT_IN, named_decoder, worth_trying
from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.evidence import Evidence, Outputs, Unsure
from graphfix.evaluate.labels.names import CHARACTERS
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import Layout, TaskKind, task_of
from graphfix.evaluate.predictor import Predictor, Runner, finite, image_input, model_info, shapes_of
from graphfix.evaluate.task import Task
from graphfix.ir.cores import side_by_side
from graphfix.ir.runtime import zero_feeds
from graphfix.ir.scores import are_scores

MOST_SAMPLES = 16
_FEW_SAMPLES = 4
"""Enough for most models. The others are run only if these leave it open."""
_FEWEST_CLASSES, _LEAST_PEAK = 32, 0.1
_DIMMEST, _MOST_OBLONG = 0.05, 5


def find_task(
    source: Runner, samples: Sequence[Feeds], options: EvalOptions, preprocess: Preprocess | None = None
) -> Task:
    """`source` is the float model, and `samples` are its calibration data."""
    named, runs = None if options.decoder is None else named_decoder(options.decoder), list[Outputs]()
    task = Task(None, anchors=options.anchors, xy_scale=options.xy_scale)

    def run(feeds: Feeds) -> Outputs:
        return finite(source.run(feeds).values())

    try:
        runs = side_by_side(run, samples[:_FEW_SAMPLES])
        image, blank = image_input(source), run(zero_feeds(source.inputs))
        model, head = model_info(image, source.metadata, task), getattr(source, "head", None)
        for count in (_FEW_SAMPLES, MOST_SAMPLES)[: 1 + (len(samples) > _FEW_SAMPLES)]:
            evidence = Evidence(model, image, run, blank, samples[:count], preprocess, head, options.box_format, runs)
            runs, found = evidence.runs, _chosen(evidence, named, task)
            if found.decoder or named or not worth_trying(blank, model):
                break
        task = _with_the_others(evidence, found)
        if task.decoder is not None:
            return replace(task, kind=task_of(Predictor(source, Preprocess(), task).decode(blank)))
    except Exception as error:  # A user's decoder can raise anything, and a build can do without one.
        task = replace(task, decoder=None, reason=str(error))
    return replace(task, kind=_resemblance(runs))


def _layout(decoder: Decoder, evidence: Evidence) -> Layout:
    layout = decoder.study(evidence) or {}
    if decoder.name in BUILT_IN:
        decoder.read(evidence.blank, replace(evidence.model, layout=layout))
    return layout


def _chosen(evidence: Evidence, named: Decoder | None, task: Task) -> Task:
    """The first decoder that the evidence bears out. With none, a question for the user goes before an objection."""
    reasons, shapes = list[tuple[bool, str]](), shapes_of(evidence.blank)
    for decoder in [named] if named else map(named_decoder, worth_trying(evidence.blank, evidence.model)):
        remedy = ""
        try:
            layout = _layout(decoder, evidence)
            if not named and decoder.stated_as != evidence.model.metadata.get("task", ""):
                remedy = "; if it is right, name it with --decoder"
                decoder.check_guess(evidence, layout)
            return replace(task, decoder=decoder.name, layouts={decoder.name: dict(layout)})
        except Unsure as question:
            reasons.append((False, f"The outputs {shapes} leave a question open: {question}."))
        except (ValueError, IndexError) as error:
            if named or remedy or not decoder.takes_any_shape:
                reasons.append((True, _not_borne_out(shapes, decoder.name, f"{error}{remedy}")))
    unknown = (
        f"No decoder is known for outputs of shape {shapes}. "
        f"Pass --decoder with one of {', '.join(BUILT_IN)}, or your own module:function."
    )
    return replace(task, reason=min(reasons, key=lambda each: each[0])[1] if reasons else unknown)


def _not_borne_out(shapes: str, decoder: str, why: str) -> str:
    return f"The values of outputs {shapes} do not bear out the decoder {decoder}: {why}."


def _with_the_others(evidence: Evidence, task: Task) -> Task:
    """A later command may name another decoder, and has only the build's rounded values to go by."""
    layouts, objections = dict(task.layouts), {}
    at_hand = replace(evidence, samples=(), known=evidence.runs)
    for name in (name for name in worth_trying(evidence.blank, evidence.model) if name not in layouts):
        try:
            layouts[name] = dict(BUILT_IN[name].study(at_hand) or {})
        except Unsure:
            continue
        except (ValueError, IndexError) as error:
            objections[name] = _not_borne_out(shapes_of(evidence.blank), name, str(error))
    return replace(task, layouts=layouts, objections=objections)


def task_for(
    runner: Runner, samples: Callable[[], Sequence[Feeds]], options: EvalOptions, preprocess: Preprocess | None
) -> Task:
    """The one that a build has stored, as far as the options leave it. Otherwise it is found.

    A stored decoder must be a built-in one, since anyone may send a build, and it must not import a module.
    """
    stored: Task | None = getattr(runner, "task", None)
    if stored is None:
        return find_task(runner, samples(), options, preprocess)
    if not options.anchors:
        options = replace(options, anchors=stored.anchors, xy_scale=stored.xy_scale)
    name = options.decoder or stored.decoder
    if name is None and options.anchors == stored.anchors and not options.box_format:
        return stored
    if name in stored.objections and options.anchors == stored.anchors and not options.box_format:
        return replace(stored, decoder=None, reason=stored.objections[name])
    if name in BUILT_IN and name in stored.layouts and not options.box_format:
        return replace(stored, decoder=name, anchors=options.anchors, xy_scale=options.xy_scale)
    return find_task(runner, samples(), options, preprocess)


def predictors_for(
    runners: Sequence[Runner],
    settings: Sequence[Preprocess | None],
    options: EvalOptions,
    samples: Callable[[Runner, Preprocess | None], Sequence[Feeds]],
) -> list[Predictor]:
    """For models that are compared. One with no task of its own is read as another is, where its values allow."""
    predictors: list[Predictor] = []
    for runner, preprocess in zip(runners, settings, strict=True):
        task = task_among(runner, runners, partial(samples, runner, preprocess), options, preprocess)
        if task.decoder is None and predictors and _are_alike(predictors[0].runner, runner):
            task = predictors[0].task  # A damaged copy must be read as its source is.
        predictors.append(Predictor(runner, preprocess or Preprocess(), task))
    for other in predictors[1:]:  # A build keeps the names that its source was given.
        given = {key: other.info.metadata[key] for key in ("names", CHARACTERS) if key in other.info.metadata}
        if given and other.class_count == predictors[0].class_count:
            predictors[0].info = replace(predictors[0].info, metadata={**given, **predictors[0].info.metadata})
        if _are_alike(predictors[0].runner, other.runner):
            other.info = replace(other.info, metadata={**predictors[0].info.metadata, **other.info.metadata})
    return predictors


def task_among(
    runner: Runner,
    others: Sequence[Runner],
    samples: Callable[[], Sequence[Feeds]],
    options: EvalOptions,
    preprocess: Preprocess | None,
) -> Task:
    """So that a source needs none of the flags that its build has stored."""
    samples, lender = cache(samples), next(filter(None, (getattr(each, "task", None) for each in others)), None)
    if lender and lender.decoder in BUILT_IN and not getattr(runner, "task", None) and not options.decoder:
        grids = options if options.anchors else lender
        box_format = options.box_format or lender.layouts.get(lender.decoder, {}).get("format")
        lent = replace(options, decoder=lender.decoder, anchors=grids.anchors, xy_scale=grids.xy_scale)
        for each in (lent, replace(lent, box_format=box_format))[: 1 + (box_format != options.box_format)]:
            if (task := find_task(runner, samples(), each, preprocess)).decoder:
                return task
    return task_for(runner, samples, options, preprocess)


def _are_alike(first: Runner, second: Runner) -> bool:
    ours, theirs = ([np.shape(x) for x in each.run(zero_feeds(each.inputs)).values()] for each in (first, second))
    return ours == theirs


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
    sides = [side for side in stack.shape[2:] if side > 1]
    is_one_map = len(sides) == 2 and max(sides) < _MOST_OBLONG * min(sides)
    return is_one_map and bool(stack.min() >= 0) and bool(np.median(stack) > _DIMMEST * stack.mean())
