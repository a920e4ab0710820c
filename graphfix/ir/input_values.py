"""Turns inputs that are settings, such as a size, a ratio or a mask, into constants."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphfix.data.inputs import MOST_IN_A_SETTING
from graphfix.errors import GraphfixError
from graphfix.ir.input_shapes import InputShapes, fix_input_shapes, show_shape
from graphfix.ir.layers import is_layer
from graphfix.ir.limits import check_tensor_size
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, Tensor, element_count, static_shape, variables

InputValue: TypeAlias = float | Sequence[float] | np.ndarray | str | os.PathLike[str]
"""A path is that of a .npy file."""


def with_input_values(
    model: onnx.ModelProto, given: Mapping[str, InputValue], shapes: InputShapes
) -> tuple[onnx.ModelProto, InputShapes]:
    """And the shapes of the inputs that are left."""
    if not given:
        return model, shapes
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    graph, stored = fixed.graph, {weight.name for weight in model.graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in stored}
    if unknown := [name for name in given if name not in inputs]:
        known = ", ".join(map(repr, inputs))
        raise GraphfixError(f"--input-value: there is no input {unknown[0]!r}; the inputs are {known}")
    if len(given) == len(inputs):
        raise GraphfixError("--input-value fixes every input, which leaves nothing to compute")
    for name, value in given.items():
        graph.initializer.append(numpy_helper.from_array(_filled(inputs[name], _read(name, value), shapes), name))
        graph.input.remove(inputs[name])
    fixed.ir_version = max(fixed.ir_version, 4)  # Before 4, every initializer had to be an input too.
    return fixed, {name: shape for name, shape in shapes.items() if name not in given}


def _read(name: str, value: InputValue) -> np.ndarray:
    try:
        values = np.load(value, "r") if isinstance(value, str | os.PathLike) else value
        return np.asarray(values).astype(np.float64, casting="same_kind")
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise GraphfixError(f"--input-value: {name!r} needs numbers, or a .npy file of them: {error}") from error


def _filled(declared: onnx.ValueInfoProto, values: np.ndarray, shapes: InputShapes) -> np.ndarray:
    """One number fills the input. More must be one for each of its elements."""
    name, alone = declared.name, onnx.ModelProto(graph=onnx.GraphProto(input=[declared]))
    own = alone.graph.input[0].type.tensor_type
    is_whole = values.ndim == len(own.shape.dim) and values.size > 1 and not all(d.dim_value for d in own.shape.dim)
    fix_input_shapes(alone, {name: shapes[name]} if name in shapes else {name: values.shape} if is_whole else {})
    shape, dtype = [dim.dim_value for dim in own.shape.dim], helper.tensor_dtype_to_np_dtype(own.elem_type)
    check_tensor_size(name, count := int(np.prod(shape)))
    is_alike = values.ndim < 2 or [size for size in shape if size > 1] == list(values.squeeze().shape)
    if values.size != 1 and not (values.size == count and is_alike):
        sizes = show_shape(values.shape), show_shape(shape)
        raise GraphfixError(f"--input-value: {sizes[0]} values do not fit {name!r}, of {sizes[1]}")
    with np.errstate(over="ignore", invalid="ignore"):
        typed = values.astype(dtype)
    if not (np.isfinite(typed).all() if dtype.kind == "f" else np.array_equal(typed, values)):
        raise GraphfixError(f"--input-value: {name!r} takes finite {dtype.name} values")
    return np.resize(typed, shape) if values.size > 1 else np.full(shape, typed.item(), dtype)


def setting_that_sizes_layers(network: Network) -> tuple[Node, Tensor] | None:
    """The first node where a small input's values decide the size of a layer's tensors, and that input."""
    unsized = [node.inputs[0] for node in network.nodes if is_layer(node) and static_shape(node.inputs[0]) is None]
    for node in upstream(unsized):
        is_first = all(static_shape(t) is not None for t in variables(node)) and static_shape(node.outputs[0]) is None
        for operand in variables(node) if is_first else ():
            read = [operand, *(tensor for each in upstream([operand]) for tensor in variables(each))]
            inputs = [tensor for tensor in read if not tensor.inputs]
            if inputs and all(element_count(tensor) <= MOST_IN_A_SETTING for tensor in inputs):
                return node, inputs[0]
    return None
