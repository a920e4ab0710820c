"""Puts bodies in their nodes' places: the functions that ONNX defines operators by, branches, and loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper

from graphfix.backends.cpu.spelling.sequences import is_sequence
from graphfix.ir.convert import attributes_of, node_proto, subgraphs, type_of
from graphfix.ir.nodes import Node, Tensor, constant, kind, static_shape
from graphfix.ir.pattern import Declined

if TYPE_CHECKING:
    from graphfix.backends.cpu.spelling import Speller

Scope = Mapping[str, Tensor]
MOST_TURNS = 1024
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


def by_its_function(build: Speller, node: Node) -> list[Tensor] | None:
    if kind(node) != node.op or not onnx.defs.has(node.op, build.opset):
        return None
    schema: Any = onnx.defs.get_schema(node.op, build.opset)
    fixed = [each for each in schema.function_opset_versions if each <= build.opset]
    by_context = [each for each in schema.context_dependent_function_opset_versions if each <= build.opset]
    if by_context:
        call = node_proto(node).SerializeToString()
        types = [type_of(tensor).SerializeToString() for tensor in node.inputs]
        text = schema.get_context_dependent_function_with_opset_version(max(by_context), call, types)
    else:
        text = schema.get_function_with_opset_version(max(fixed)) if fixed else b""
    if not (function := onnx.FunctionProto.FromString(text)).node:
        return None
    defaults = (each.default_value for each in schema.attributes.values() if each.default_value.name)
    attributes = {each.name: helper.get_attribute_value(each) for each in defaults} | node.attrs
    scope = _inlined(build, function.node, dict(zip(function.input, node.inputs, strict=False)), attributes)
    return [scope.get(name, gs.Variable.empty()) for name in function.output[: len(node.outputs)]]


def control_flow(build: Speller, node: onnx.NodeProto, scope: Scope) -> list[Tensor]:
    inputs, attributes = [scope[name] if name else gs.Variable.empty() for name in node.input], attributes_of(node)
    if node.op_type == "If":
        return _branches(build, inputs[0], attributes, scope)
    if node.op_type == "Loop":
        return _loop(build, inputs, attributes["body"], scope)
    if node.op_type == "Scan":
        return _scan(build, inputs, attributes, scope)
    raise Declined(f"the library has no {node.op_type}")


def _inlined(build: Speller, nodes: Sequence[onnx.NodeProto], outer: Scope, of_the_call: Mapping[str, Any]) -> Scope:
    scope = dict(outer)
    for node in nodes:
        inputs, attributes = [scope.get(name) for name in node.input], _attributes(node, of_the_call)
        if node.domain not in ("", "ai.onnx"):
            raise Declined(f"it holds the custom operator {node.op_type}")
        if any(True for _ in subgraphs(node)):
            results = control_flow(build, node, scope)
        elif node.op_type == "Constant":
            ((form, value),) = attributes.items()
            results = [build.exactly(np.asarray(value, _CONSTANT_TYPES.get(form)))]
        elif node.op_type == "ConstantOfShape" and attributes:
            results = [build.op("Expand", build.exactly(attributes["value"].reshape(())), inputs[0])]
        else:
            results = build.ops(node.op_type, inputs, len(node.output), attributes)
        scope.update((name, result) for name, result in zip(node.output, results, strict=False) if name)
    return scope


def _attributes(node: onnx.NodeProto, of_the_call: Mapping[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode() if isinstance(value, bytes) else value

    values = {
        each.name: of_the_call.get(each.ref_attr_name) if each.ref_attr_name else helper.get_attribute_value(each)
        for each in node.attribute
    }
    return {name: plain(value) for name, value in values.items() if value is not None}


def _call(build: Speller, graph: onnx.GraphProto, inputs: Sequence[Tensor], outer: Scope) -> list[Tensor]:
    own = {weight.name: build.exactly(numpy_helper.to_array(weight)) for weight in graph.initializer}
    own.update(zip((value.name for value in graph.input), inputs, strict=False))
    scope = _inlined(build, graph.node, {**outer, **own}, {})
    return [scope[value.name] for value in graph.output]


def _branches(build: Speller, condition: Tensor, attributes: Mapping[str, Any], scope: Scope) -> list[Tensor]:
    """Where the data decides, both are computed."""
    if (known := constant(condition)) is not None:
        return _call(build, attributes["then_branch" if known.item() else "else_branch"], [], scope)
    sides = (_call(build, attributes[name], [], scope) for name in ("then_branch", "else_branch"))
    return [_either(build, condition, *pair) for pair in zip(*sides, strict=True)]


def _either(build: Speller, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    if is_sequence(first) or static_shape(first) is None or static_shape(first) != static_shape(second):
        raise Declined("the data decides between results that differ in size")
    return build.op("Where", build.op("Reshape", condition, np.zeros(0, np.int64)), first, second)


def _loop(build: Speller, inputs: Sequence[Tensor], body: onnx.GraphProto, scope: Scope) -> list[Tensor]:
    """Once the data has ended it, the later turns are computed and left unused."""
    limit, goes_on, *carried = inputs
    has_condition, most = bool(goes_on.name), constant(limit)
    goes_on, rows = goes_on if has_condition else build.exactly(True), list[list[Tensor]]()
    while (most is None or len(rows) < most.item()) and ((known := constant(goes_on)) is None or known.item()):
        is_open = constant(goes_on) is None
        if (most is None and (is_open or limit.name)) or (is_open and len(body.output) > 1 + len(carried)):
            raise Declined("the data decides how many turns it takes")
        if len(rows) == MOST_TURNS:
            raise Declined(f"it takes more than {MOST_TURNS} turns")
        again, *results = _call(build, body, [build.exactly(np.int64(len(rows))), goes_on, *carried], scope)
        pairs = zip(results, carried, strict=False)
        carried = [_either(build, goes_on, new, old) if is_open else new for new, old in pairs]
        goes_on = build.op("And", goes_on, again) if has_condition else goes_on
        rows.append(results[len(carried) :])
    if not rows and len(body.output) > 1 + len(carried):
        raise Declined("it takes no turn")
    return [*carried, *(build.stack(column, 0) for column in zip(*rows, strict=True))]


def _scan(build: Speller, inputs: Sequence[Tensor], attributes: Mapping[str, Any], scope: Scope) -> list[Tensor]:
    def ways(side: str, count: int) -> list[tuple[int, int]]:
        """Each tensor's axis, and its step."""
        axes, directions = (attributes.get(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions"))
        return [(axis, -1 if is_reversed else 1) for axis, is_reversed in zip(axes, directions, strict=True)]

    count = attributes["num_scan_inputs"]
    carried, scanned, rows = list(inputs[:-count]), inputs[-count:], []
    if any(static_shape(tensor) is None for tensor in scanned):
        raise Declined("the data decides how many turns it takes")
    pairs = zip(scanned, ways("input", count), strict=True)
    for items in zip(*(build.unstack(tensor, axis)[::step] for tensor, (axis, step) in pairs), strict=True):
        results = _call(build, attributes["body"], [*carried, *items], scope)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    columns = list(zip(*rows, strict=True))
    stacked = zip(columns, ways("output", len(columns)), strict=True)
    return [*carried, *(build.stack(column[::step], axis) for column, (axis, step) in stacked)]
