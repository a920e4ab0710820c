"""Narrows a model to some of its classes, exactly."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
import onnx

from graphfix.config.messages import suggestion
from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import BUILT_IN
from graphfix.evaluate.decoders.listed import columns
from graphfix.evaluate.decoders.semantic import stacked
from graphfix.evaluate.decoders.tracing import Traced, traced
from graphfix.evaluate.labels.names import OTHER, OTHER_NAME, SOURCE_CLASSES, SOURCE_NAMES, as_metadata, plain_name
from graphfix.evaluate.naming import names_of
from graphfix.evaluate.predictor import Predictor
from graphfix.evaluate.task import Task
from graphfix.ir.builder import Builder
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.narrowing import gather_elements, remove_elements, replace_outputs
from graphfix.ir.network import Network
from graphfix.ir.nodes import static_shape
from graphfix.ir.runtime import Session

_NO_CLASS = -1


def class_numbers(chosen: Sequence[str | int], names: Mapping[int, str], count: int | None) -> list[int]:
    """In the model's order. A name wins over a number that is spelt the same."""
    by_name, numbers = {plain_name(name): number for number, name in names.items()}, set()
    for each in map(str, chosen):
        number = by_name.get(plain_name(each), int(each) if each.strip().isdecimal() else None)
        if number is None or (count is not None and number >= count):
            ways = f"give numbers from 0 to {count - 1}" if count else "give numbers"
            hint = suggestion(each, list(names.values()), ways if names else f"it names none, so {ways}, or --names")
            raise GraphfixError(f"--classes: the model has no class {each!r}; {hint}")
        numbers.add(number)
    return sorted(numbers)


def with_only_classes(
    model: onnx.ModelProto, chosen: Sequence[str | int], task: Task, names_file: Path | None = None
) -> onnx.ModelProto:
    """`model` is normalized. The classes that stay keep their order, and are numbered from 0.

    A semantic map's are numbered from 1, after a class for all others.
    """
    if task.decoder is None and (
        raw := next((name for name in ("yolov3", "yolov5-raw") if name in task.layouts), None)
    ):
        levels = len(model.graph.output) if len(model.graph.output) > 1 else 3
        task = replace(task, decoder=raw, anchors=(1.0,) * 6 * levels)  # Where its classes lie needs no true anchors.
    try:
        predictor = Predictor(Session(model), Preprocess(), task)
        if predictor.kind in ("depth", "image", "text") or predictor.decoder.name not in BUILT_IN:
            raise GraphfixError(f"its decoder is {predictor.decoder.name}, which has no classes to choose from")
    except GraphfixError as error:
        raise GraphfixError(f"--classes cannot narrow this model: {error}") from error
    names, metadata = names_of(predictor, names_file), predictor.info.metadata
    if (count := predictor.class_count or max(names, default=-1) + 1) == 0:
        raise GraphfixError("--classes cannot narrow this model: its outputs do not show how many it has; give --names")
    kept, network = class_numbers(chosen, names, count), from_onnx(model)
    try:
        if predictor.kind == "semantic":
            _merge_the_others(network, predictor, kept, count)
            kept = [OTHER, *kept]
        elif predictor.decoder.name in ("end-to-end", "listed"):
            _silence_the_others(network, predictor, kept, count)
        else:
            network = _without_the_others(model, predictor, kept)
    except GraphfixError as error:
        raise GraphfixError(f"--classes cannot narrow this model: {error}") from error
    narrowed, all_names = to_onnx(network), [names.get(number, str(number)) for number in range(count)]
    earlier = json.loads(metadata.get(SOURCE_CLASSES, "null")) or range(count)
    metadata = {SOURCE_NAMES: json.dumps(all_names if names else count, ensure_ascii=False), **metadata}
    metadata[SOURCE_CLASSES] = json.dumps([OTHER if number == OTHER else earlier[number] for number in kept])
    if names:
        metadata["names"] = as_metadata(
            {new: OTHER_NAME if old == OTHER else all_names[old] for new, old in enumerate(kept)}
        )
    onnx.helper.set_model_props(narrowed, metadata)
    return narrowed


def narrowed_task(task: Task) -> Task:
    """How the result of `with_only_classes` is read."""
    if task.kind != "semantic" or task.decoder is None:
        return task
    layout = task.layouts[task.decoder] | {"outputs": [0], "background": None}
    return replace(task, layouts={task.decoder: layout})


def _without_the_others(model: onnx.ModelProto, predictor: Predictor, kept: Sequence[int]) -> Network:
    """Their filters go if nothing else needs them, as a Softmax would."""
    outputs, class_scores = predictor.blank_outputs, predictor.decoder.class_scores
    if class_scores is None:
        raise GraphfixError(f"its decoder is {predictor.decoder.name}, which has no classes to choose from")
    needs_rivals = predictor.kind == "classification" and predictor.info.layout["logits"]
    if needs_rivals and len(kept) < 2:
        raise GraphfixError("a classifier needs two or more to choose between")
    if predictor.info.layout.get("logits") and str(predictor.info.layout.get("other")).startswith("background"):
        raise GraphfixError("each of its scores needs the logits of all classes")
    marks = [np.full(each.shape, _NO_CLASS) for each in outputs]
    for each in class_scores(marks, outputs, predictor.info):
        each[...] = np.arange(each.shape[-1])
    network = from_onnx(model)
    unwanted = {t.name: ~np.isin(each, [_NO_CLASS, *kept]) for t, each in zip(network.outputs, marks, strict=True)}
    try:
        remove_elements(network, unwanted)
    except GraphfixError:
        gather_elements(network := from_onnx(model), unwanted)
    return network


def _merge_the_others(network: Network, predictor: Predictor, kept: Sequence[int], count: int) -> None:
    """Into one output. A dropped class's pixels must go to none that stays, so the best of their scores is kept."""
    build, layout = Builder(network, network.nodes[-1]), predictor.info.layout
    maps = stacked(traced(build, network.outputs, predictor.blank_outputs), predictor.info)
    shape, maps = maps.shape, build.op("Unsqueeze", cast(Traced, maps).tensor, [0])
    if layout["numbers"]:
        table = np.array([kept.index(each) + 1.0 if each in kept else 0.0 for each in range(256)])
        result = build.op("Gather", table, build.op("Cast", maps, to=onnx.TensorProto.INT64))
    else:
        if layout["background"] is not None:
            maps = build.concat([build.constant(np.full((1, 1, *shape[1:]), layout["background"])), maps], 1)
        others = [each for each in range(count) if each not in kept]
        if not others:
            raise GraphfixError("no class would be left for the other pixels")
        best = build.reduce("ReduceMax", build.op("Gather", maps, others, axis=1), [1])
        result = build.concat([best, build.op("Gather", maps, list(kept), axis=1)], 1)
    replace_outputs(network, {network.outputs[0].name: result}, keeps_the_rest=False)


def _silence_the_others(network: Network, predictor: Predictor, kept: Sequence[int], count: int) -> None:
    """The model has chosen its rows among all classes, so those of the others get a score of 0."""
    outputs, layout, build = predictor.blank_outputs, predictor.info.layout, Builder(network, network.nodes[-1])
    if predictor.decoder.name == "end-to-end":
        at = next(at for at, each in enumerate(outputs) if each.ndim == 3)
        layout = {"scores": [at, outputs[at].shape[2], 4], "classes": [at, outputs[at].shape[2], 5]}
    if not layout["classes"]:
        raise GraphfixError("it has only one class")
    arrays = traced(build, network.outputs, outputs)
    scores, classes = (cast(Traced, columns(arrays, layout[name])).tensor for name in ("scores", "classes"))
    numbers = build.op("Cast", build.op("Clip", classes, 0.0, count - 1.0), to=onnx.TensorProto.INT64)
    is_kept, own = np.isin(range(count), kept), np.searchsorted(kept, range(count))
    changed = {
        "scores": build.op("Mul", scores, build.op("Gather", 1.0 * is_kept, numbers)),
        "classes": build.op("Gather", 1.0 * own * is_kept, numbers),
    }
    results = {}
    for at in {layout[name][0] for name in changed}:
        new = {layout[name][2]: tensor for name, tensor in changed.items() if layout[name][0] == at}
        width, old = next(layout[name][1] for name in changed if layout[name][0] == at), network.outputs[at]
        rows = cast(Traced, arrays[at].reshape(-1, width)).tensor
        starts = sorted({0, *new, *(each + 1 for each in new)} - {width})
        parts = [new.get(a) or build.op("Slice", rows, [a], [b], [1]) for a, b in pairwise([*starts, width])]
        shape = list(static_shape(old) or ()) or build.op("Shape", old)
        joined = build.op("Reshape", build.concat(parts, 1), shape, allowzero=1)
        results[old.name] = build.op("Cast", joined, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(old.dtype)))
        results[old.name].shape = old.shape
    replace_outputs(network, results)
