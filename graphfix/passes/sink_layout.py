"""Moves layout changes down the graph until they cancel, so that the body is all NCHW."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder, Operand
from graphfix.ir.movement import RESHAPES
from graphfix.ir.nodes import (
    Node,
    Tensor,
    axis_of,
    constant,
    has_constant_parameters,
    is_feature_map,
    kind,
    parameter,
    producer,
    static_shape,
    variables,
)
from graphfix.ir.pattern import Match, op
from graphfix.ir.windows import TO_NCHW, TO_NHWC
from graphfix.passes.base import Fidelity, Rewrite

_ELEMENTWISE = (
    *(
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "Max",
        "Min",
        "Neg",
        "Exp",
        "Log",
        "Erf",
        "Tanh",
        "Sigmoid",
        "Softplus",
    ),
    *(
        "Relu",
        "LeakyRelu",
        "PRelu",
        "Clip",
        "HardSigmoid",
        "HardSwish",
        "Swish",
        "Mish",
        "Gelu",
        "Elu",
        "Selu",
    ),
)


@dataclass(frozen=True)
class SinkLayout(Rewrite):
    """Run operators on NCHW feature maps, not on their NHWC or flattened copies.

    A Transpose to NHWC, or a Reshape of a 1x1 feature map, moves below the operator that reads it, and
    cancels where it meets its inverse. Elementwise work on an NHWC input moves below its Transpose.
    A mean over height and width becomes a GlobalAveragePool on the way.
    """

    name = "sink-layout"
    fidelity = Fidelity.EXACT
    pattern = op(
        (
            *_ELEMENTWISE,
            *sorted(RESHAPES),
            "Transpose",
            "Concat",
            "Split",
            "Pad",
            "ReduceMean",
            "BatchNormalization",
        )
    )

    def rewrite(self, match: Match, build: Builder) -> Tensor | Sequence[Tensor] | None:
        node = match.node
        if not variables(node) or any(static_shape(tensor) is None for tensor in [*variables(node), *node.outputs]):
            return None
        if node.op == "Transpose":
            return _merge_transposes(node, build) or _hoist_over_input_arithmetic(match, build)
        if node.op == "ReduceMean":
            return _mean_to_pool(node, build)
        if node.op in RESHAPES:
            return _merge_reshapes(node, build)
        return _sink_transpose(node, build) or _sink_reshape(node, build)


def _before_transpose(tensor: Tensor) -> Tensor | None:
    """The NCHW feature map of which this is the NHWC copy."""
    maker = producer(tensor)
    is_copy = maker is not None and kind(maker) == "Transpose" and list(maker.attrs.get("perm", ())) == TO_NHWC
    return maker.inputs[0] if maker is not None and is_copy and is_feature_map(tensor) else None


def _before_reshape(tensor: Tensor) -> Tensor | None:
    """The 1x1 feature map of which this is a reshaped copy."""
    source = tensor
    while (maker := producer(source)) is not None and (kind(maker) in RESHAPES or _before_transpose(source)):
        source = maker.inputs[0]
    is_vector = is_feature_map(source) and list(source.shape) == [1, source.shape[1], 1, 1]
    return source if is_vector and source is not tensor else None


def _merge_transposes(node: Node, build: Builder) -> Tensor | None:
    source, result = node.inputs[0], node.outputs[0]
    vector = _before_reshape(source)
    if vector is not None and list(vector.shape) == list(result.shape):
        return vector
    before = producer(source)
    if before is None or kind(before) != "Transpose" or "perm" not in before.attrs or "perm" not in node.attrs:
        return None
    perm = [before.attrs["perm"][axis] for axis in node.attrs["perm"]]
    return before.inputs[0] if perm == sorted(perm) else build.op("Transpose", before.inputs[0], perm=perm)


def _hoist_over_input_arithmetic(match: Match, build: Builder) -> Tensor | None:
    if list(match.node.attrs.get("perm", ())) != TO_NCHW:
        return None
    chain, source = [], match.node.inputs[0]
    while (maker := producer(source)) is not None:
        if kind(maker) not in _ELEMENTWISE or len(variables(maker)) != 1 or variables(maker)[0].shape != source.shape:
            return None
        chain.append(maker)
        source = variables(maker)[0]
    if not chain:
        return None
    result = build.op("Transpose", source, perm=TO_NCHW)
    for node in reversed(chain):
        result = build.like(node, *(_as_nchw(t) if t not in variables(node) else result for t in node.inputs))[0]
    return result


def _as_nchw(tensor: Tensor) -> Operand:
    values = constant(tensor)
    if values is None or values.size == 1:
        return tensor
    return np.ascontiguousarray(values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(TO_NCHW))


def _merge_reshapes(node: Node, build: Builder) -> Tensor | None:
    source, result = node.inputs[0], node.outputs[0]
    vector = _before_reshape(source)
    if vector is None:
        return None
    return vector if list(vector.shape) == list(result.shape) else build.op("Reshape", vector, list(result.shape))


def _mean_to_pool(node: Node, build: Builder) -> Tensor | None:
    source, given = node.inputs[0], parameter(node, 1)
    if not is_feature_map(source):
        return None
    axes = {int(axis) % 4 for axis in (node.attrs.get("axes", ()) if given is None else given)}
    image = source if axes == {2, 3} else _before_transpose(source) if axes == {1, 2} else None
    if image is None:
        return None
    pooled, shape = build.op("GlobalAveragePool", image), list(node.outputs[0].shape)
    if list(pooled.shape) == shape:
        return pooled
    return build.op("Transpose", pooled, perm=TO_NHWC) if len(shape) == 4 else build.op("Reshape", pooled, shape)


def _sink_transpose(node: Node, build: Builder) -> list[Tensor] | None:
    images = {tensor.name: _before_transpose(tensor) for tensor in variables(node)}
    if all(image is None for image in images.values()) or len(node.outputs[0].shape) != 4:
        return None
    for tensor in variables(node):
        if images[tensor.name] is None and list(tensor.shape[:-1]) == [1, 1, 1]:
            images[tensor.name] = _before_reshape(tensor)
    if any(image is None for image in images.values()) or node.op == "BatchNormalization":
        return None
    inputs = [images.get(tensor.name, tensor) for tensor in node.inputs]
    attributes = dict(node.attrs)
    if node.op in ("Concat", "Split"):
        attributes["axis"] = TO_NHWC[axis_of(node)]
    if node.op == "Pad":
        if not has_constant_parameters(node) or len(inputs) > 3:
            return None
        inputs[1] = node.inputs[1].values.reshape(2, 4)[:, TO_NCHW].ravel()
    elif node.op != "Split":
        inputs = [_as_nchw(tensor) for tensor in inputs]
    results = build.ops(node.op, inputs, len(node.outputs), attributes)
    return [build.op("Transpose", result, perm=TO_NHWC) for result in results]


def _sink_reshape(node: Node, build: Builder) -> Tensor | None:
    shape = list(node.outputs[0].shape)
    vectors = {tensor.name: _before_reshape(tensor) for tensor in variables(node)}
    if node.op not in (*_ELEMENTWISE, "BatchNormalization") or any(v is None for v in vectors.values()):
        return None
    if len(shape) < 2 or np.prod(shape[:-1]) != 1 or any(list(t.shape) != shape for t in variables(node)):
        return None
    if node.op == "BatchNormalization" and len(shape) != 2:
        return None

    def operand(tensor: Tensor) -> Operand:
        values = constant(tensor)
        if values is None:
            return vectors.get(tensor.name)
        return tensor if values.size == 1 or node.op == "BatchNormalization" else values.reshape(1, -1, 1, 1)

    return build.op("Reshape", build.like(node, *map(operand, node.inputs))[0], shape)
