"""Refuses, from shapes alone, a model whose tensors would take too much memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

import onnx
from onnx import numpy_helper

from graphfix.errors import GraphfixError

MAX_TENSOR_ELEMENTS = 2**28
MAX_COMPUTED_ELEMENTS = 2**25
"""Of all tensors that are computed from constants, beyond `_WEIGHT_COPIES` copies of the stored weights."""
_WEIGHT_COPIES = 8
_MOST_AXES = 32
_SIZED_BY_LAST_INPUT = ("ConstantOfShape", "Expand", "Tile")
_GROWING = (*_SIZED_BY_LAST_INPUT, "Range", "Pad", "Resize", "OneHot")
"""The size of their result depends on the values of an input, and so may be unknown until those are folded."""


def check_tensor_sizes(model: onnx.ModelProto) -> None:
    graphs = list(_graphs(model.graph))
    stored = {weight.name: weight for graph in graphs for weight in graph.initializer}
    stored |= {n.output[0]: a.t for graph in graphs for n in graph.node if n.op_type == "Constant" for a in n.attribute}
    sizes = {v.name: _elements(v) for graph in graphs for v in (*graph.input, *graph.value_info, *graph.output)}
    for node in (node for graph in graphs for node in graph.node if node.op_type in _SIZED_BY_LAST_INPUT):
        # Inference cannot see, from inside a branch, a shape that is stored outside it.
        if node.input and node.output and (shape := stored.get(node.input[-1])) and _is_a_shape(shape):
            least = math.prod(numpy_helper.to_array(shape).tolist())
            sizes[node.output[0]] = max(sizes.get(node.output[0], 0), least)
    for name, count in sizes.items():
        if count > MAX_TENSOR_ELEMENTS:
            raise GraphfixError(f"tensor {name!r} has {count:,} elements; the limit is {MAX_TENSOR_ELEMENTS:,}")
    limit = MAX_COMPUTED_ELEMENTS + _WEIGHT_COPIES * sum(math.prod(weight.dims) for weight in stored.values())
    computed = [(sizes.get(name, 0), name) for node in _computed_from_constants(graphs) for name in node.output]
    if (total := sum(count for count, _ in computed)) > limit:
        raise GraphfixError(
            f"the model computes {total:,} elements from constants, the most in tensor {max(computed)[1]!r}; "
            f"the limit for a model with these weights is {limit:,}"
        )


def unbounded_constants(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that compute a constant whose size shape inference could not tell."""
    sized = {value.name for value in (*graph.value_info, *graph.output) if _is_sized(value)}
    return [n for n in _computed_from_constants([graph]) if n.op_type in _GROWING and n.output[0] not in sized]


def _is_a_shape(tensor: onnx.TensorProto) -> bool:
    count = len(tensor.int64_data) or len(tensor.raw_data) / 8
    return tensor.data_type == onnx.TensorProto.INT64 and list(tensor.dims) == [count] and count <= _MOST_AXES


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        if node.op_type in ("If", "Loop", "Scan", "SequenceMap"):
            yield from (inner for each in node.attribute if each.HasField("g") for inner in _graphs(each.g))


def _computed_from_constants(graphs: list[onnx.GraphProto]) -> Iterator[onnx.NodeProto]:
    constants = {"", *(weight.name for graph in graphs for weight in graph.initializer)}
    for node in (node for graph in graphs for node in graph.node):
        if node.op_type in ("Shape", "Size") or (
            node.op_type not in ("If", "Loop") and constants.issuperset(node.input)
        ):
            constants.update(node.output)
            if node.op_type != "Constant":
                yield node


def _elements(value: onnx.ValueInfoProto) -> int:
    return math.prod(max(dim.dim_value, 1) for dim in value.type.tensor_type.shape.dim)


def _is_sized(value: onnx.ValueInfoProto) -> bool:
    if not value.type.tensor_type.HasField("shape"):
        return False
    return all(dim.HasField("dim_value") for dim in value.type.tensor_type.shape.dim)
