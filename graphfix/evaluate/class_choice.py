"""Narrows a detector to some of its classes, exactly."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from graphfix.config.messages import suggestion
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders import BUILT_IN, recognise
from graphfix.evaluate.labels.names import SOURCE_CLASSES, SOURCE_NAMES, as_metadata, model_names, plain_name
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictions import ModelInfo
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.narrowing import remove_elements
from graphfix.ir.runtime import Session, zero_feeds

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


def with_only_classes(model: onnx.ModelProto, chosen: Sequence[str | int], options: EvalOptions) -> onnx.ModelProto:
    """`model` is normalized. The classes that stay keep their order, and are numbered from 0."""
    session = Session(model)
    outputs = session.run(zero_feeds(session.inputs))
    try:
        image = next((spec for spec in session.inputs if spec.layout), None)
        if image is None:
            raise GraphfixError("it has no image input")
        info = ModelInfo(image.size, session.metadata, options.anchors, batch=image.shape[0])
        classes = _class_of_each_element(list(outputs.values()), info, options)
    except (GraphfixError, ValueError) as error:
        raise GraphfixError(f"--classes cannot narrow this model: {error}") from error
    count = max(int(each.max()) for each in classes) + 1
    names = model_names(session.metadata, options.names, count)
    kept, network = class_numbers(chosen, names, count), from_onnx(model)
    try:
        remove_elements(
            network, {n: ~np.isin(each, [_NO_CLASS, *kept]) for n, each in zip(outputs, classes, strict=True)}
        )
    except GraphfixError as error:
        raise GraphfixError(f"--classes cannot narrow this model: {error}") from error
    narrowed, all_names = to_onnx(network), [names.get(number, str(number)) for number in range(count)]
    earlier = json.loads(session.metadata.get(SOURCE_CLASSES, "null")) or range(count)
    metadata = {SOURCE_NAMES: json.dumps(all_names if names else count, ensure_ascii=False), **session.metadata}
    metadata[SOURCE_CLASSES] = json.dumps([earlier[number] for number in kept])
    if names:
        metadata["names"] = as_metadata({new: all_names[old] for new, old in enumerate(kept)})
    onnx.helper.set_model_props(narrowed, metadata)
    return narrowed


def _class_of_each_element(outputs: list[np.ndarray], model: ModelInfo, options: EvalOptions) -> list[np.ndarray]:
    name, marks = options.decoder or recognise(outputs, model), [np.full(each.shape, _NO_CLASS) for each in outputs]
    if name not in BUILT_IN or (class_scores := BUILT_IN[name].class_scores) is None:
        advice = "; export it without TopK or NMS" if name == "end-to-end" else ""
        raise GraphfixError(f"it is for detectors with a score for each class, and its decoder is {name}{advice}")
    for each in class_scores(marks, outputs, model):
        each[...] = np.arange(each.shape[-1])
    return marks
