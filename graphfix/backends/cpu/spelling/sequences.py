"""Sequences of tensors, as lists that are known ahead."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor, constant, static_shape
from graphfix.ir.pattern import Declined

OPERATORS = (
    *("ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"),
    *("SequenceLength", "SplitToSequence"),
)


class _Listed(gs.Variable):
    def __init__(self, items: Sequence[Tensor]) -> None:
        super().__init__("sequence")
        self.items = list(items)


def is_sequence(tensor: Tensor | None) -> bool:
    return isinstance(tensor, _Listed)


def result_of(build: Builder, op_type: str, inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> Tensor:
    inputs = [tensor for tensor in inputs if tensor.name]
    if op_type in ("SequenceConstruct", "SequenceEmpty"):
        return _Listed(inputs)
    if op_type == "SplitToSequence":
        return _Listed(_parts(build, inputs, attributes))
    if not is_sequence(inputs[0]):
        raise Declined("the data decides what its sequence holds")
    items = list(inputs[0].items)
    match op_type:
        case "SequenceAt":
            return items[_known(inputs[1]).item()]
        case "SequenceLength":
            return build.constant(np.array(len(items), np.int64))
        case "ConcatFromSequence":
            return (build.stack if attributes.get("new_axis") else build.concat)(items, attributes["axis"])
        case "SequenceInsert":
            items.insert(_known(inputs[2]).item() if inputs[2:] else len(items), inputs[1])
        case "SequenceErase":
            del items[_known(inputs[1]).item() if inputs[1:] else -1]
        case _ if op_type != "Identity":
            raise Declined(f"the library has no {op_type} of a sequence")
    return _Listed(items)


def _parts(build: Builder, inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> list[Tensor]:
    axis, shape = attributes.get("axis", 0), static_shape(inputs[0])
    if shape is None:
        raise Declined("the data decides how long its sequence is")
    if not inputs[1:] and not attributes.get("keepdims", 1):
        return build.unstack(inputs[0], axis)
    sizes = _known(inputs[1]) if inputs[1:] else np.array(1)
    if not sizes.ndim:
        sizes = np.diff([*range(0, shape[axis], sizes.item()), shape[axis]])
    return build.split(inputs[0], axis, sizes.tolist())


def _known(tensor: Tensor) -> np.ndarray:
    if (values := constant(tensor)) is None:
        raise Declined("the data decides a position in its sequence")
    return values
