"""Refuses, from shapes alone, a model whose tensors would take too much memory."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphfix.errors import GraphfixError

MAX_TENSOR_ELEMENTS = 2**28
MAX_COMPUTED_ELEMENTS = 2**25
"""Of all tensors that are computed from constants, beyond `_WEIGHT_COPIES` copies of the stored weights."""
_WEIGHT_COPIES = 8
_MOST_AXES = 32
_GROWING = ("ConstantOfShape", "Expand", "Tile", "Range", "Pad", "Resize", "OneHot")
"""The size of their result depends on the values of an input, and so may be unknown until those are folded."""


def check_tensor_size(name: str, count: int) -> None:
    if count > MAX_TENSOR_ELEMENTS:
        raise GraphfixError(f"tensor {name!r} has {count:,} elements; the limit is {MAX_TENSOR_ELEMENTS:,}")


def check_tensor_sizes(model: onnx.ModelProto) -> None:
    graphs = list(_graphs(model.graph))
    stored = {weight.name: weight for graph in graphs for weight in graph.initializer}
    stored |= {n.output[0]: a.t for graph in graphs for n in graph.node if n.op_type == "Constant" for a in n.attribute}
    sizes = {v.name: _elements(v) for graph in graphs for v in (*graph.input, *graph.value_info, *graph.output)}
    if any(node.op_type in _GROWING for graph in graphs[1:] for node in graph.node):
        sizes |= _sizes_of_constants(model, graphs, stored)
    for name, count in sizes.items():
        check_tensor_size(name, count)
    limit = MAX_COMPUTED_ELEMENTS + _WEIGHT_COPIES * sum(math.prod(weight.dims) for weight in stored.values())
    computed = [(sizes.get(name, 0), name) for node in _computed_from_constants(graphs) for name in node.output]
    if (total := sum(count for count, _ in computed)) > limit:
        raise GraphfixError(
            f"the model computes {total:,} elements from constants, the most in tensor {max(computed)[1]!r}; "
            f"the limit for a model with these weights is {limit:,}"
        )


def unbounded_constants(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that compute a constant whose size shape inference could not tell."""
    sized = {value.name for value in (*graph.value_info, *graph.output) if is_sized(value)}
    return [n for n in _computed_from_constants([graph]) if n.op_type in _GROWING and n.output[0] not in sized]


def _sizes_of_constants(
    model: onnx.ModelProto, graphs: list[onnx.GraphProto], stored: dict[str, onnx.TensorProto]
) -> dict[str, int]:
    """Node by node, computing only what is as small as a shape.

    Inference cannot see, from inside a branch, a value that is stored outside it, and nothing is folded there.
    """
    from onnx.reference import ReferenceEvaluator

    opsets = {entry.domain: entry.version for entry in model.opset_import}
    types = {v.name: v.type for graph in graphs for v in (*graph.input, *graph.value_info, *graph.output)}
    types |= {name: helper.make_tensor_type_proto(each.data_type, each.dims) for name, each in stored.items()}
    small = {name: each for name, each in stored.items() if each.data_type and math.prod(each.dims) <= _MOST_AXES}
    sizes: dict[str, int] = {}
    for node in _computed_from_constants(graphs):
        with suppress(Exception):  # What ONNX cannot work out keeps the size that inference gave it.
            schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
            given = {name: small[name] for name in node.input if name in small}
            types |= onnx.shape_inference.infer_node_outputs(
                schema, node, {n: types[n] for n in node.input if n}, given
            )
            results = [helper.make_value_info(name, types[name]) for name in node.output]
            sizes |= {result.name: _elements(result) for result in results}
            if all(is_sized(result) and _elements(result) <= _MOST_AXES for result in results):
                feeds = {name: _operand(node, name, types, small) for name in node.input if name}
                values: Any = ReferenceEvaluator(node, opsets=opsets).run(None, feeds)
                small |= dict(zip(node.output, map(numpy_helper.from_array, values), strict=True))
    return sizes


def _operand(
    node: onnx.NodeProto, name: str, types: dict[str, onnx.TypeProto], small: dict[str, onnx.TensorProto]
) -> np.ndarray:
    if node.op_type in ("Shape", "Size"):
        return np.broadcast_to(0, [dim.dim_value for dim in types[name].tensor_type.shape.dim])
    return numpy_helper.to_array(small[name])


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


def is_sized(value: onnx.ValueInfoProto) -> bool:
    own = value.type.tensor_type
    return own.HasField("shape") and all(dim.HasField("dim_value") for dim in own.shape.dim)
