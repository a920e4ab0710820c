"""Operators that are a few others, and that ONNX gives no function for."""

from functools import reduce

import numpy as np
import onnx
from onnx import helper

from graphfix.backends.cpu.operators import needs_runtime
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, optional_input


def _cast(build: Builder, tensor: Tensor, like: Tensor) -> Tensor:
    return build.op("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(like.dtype)))


def _dropout(build: Builder, node: Node) -> list[Tensor]:
    source = node.inputs[0]
    masks = [build.op("Expand", np.array(True), build.op("Shape", source)) for _ in node.outputs[1:]]
    return [build.op("Identity", source), *masks]


def _lp_normalization(build: Builder, node: Node) -> Tensor:
    op, source = build.op, node.inputs[0]
    size = build.reduce("ReduceL1" if node.attrs.get("p") == 1 else "ReduceL2", source, [node.attrs.get("axis", -1)])
    return op("Div", source, op("Where", op("Equal", size, 0.0), 1.0, size))


def _compress(build: Builder, node: Node) -> Tensor:
    op, (source, condition) = build.op, node.inputs
    source = source if "axis" in node.attrs else op("Reshape", source, [-1])
    return op("Gather", source, op("Squeeze", op("NonZero", condition), [0]), axis=node.attrs.get("axis", 0))


def _reduce_mean(build: Builder, node: Node) -> Tensor | None:
    if not needs_runtime(node):
        return None
    op, source, attributes = build.op, node.inputs[0], dict(node.attrs)
    total = op("ReduceSum", source, attributes.pop("axes", None) or optional_input(node, 1), **attributes)
    counts = (_cast(build, op("Size", each), source) for each in (source, total))
    return op("Div", total, op("Div", *counts))


def _sum(build: Builder, node: Node) -> Tensor:
    total = reduce(lambda *pair: build.op("Add", *pair), node.inputs[1:], build.op("Identity", node.inputs[0]))
    return build.op("Div", total, float(len(node.inputs))) if node.op == "Mean" else total


def _less_zero_point(build: Builder, node: Node, at: int, zero_at: int, axis: int) -> Tensor:
    """In float, which is exact while the sums stay under 2**24."""
    values, zero = (optional_input(node, each) for each in (at, zero_at))
    floats = build.op("Cast", values, to=onnx.TensorProto.FLOAT)
    if zero is None:
        return floats
    return build.op("Sub", floats, _on_axis(build, build.op("Cast", zero, to=onnx.TensorProto.FLOAT), floats, axis))


def _on_axis(build: Builder, vector: Tensor, like: Tensor, axis: int) -> Tensor:
    if len(vector.shape) != 1:
        return vector
    return build.op("Reshape", vector, [-1, *[1] * (len(like.shape) - 1 - axis % len(like.shape))])


def _conv_integer(build: Builder, node: Node) -> Tensor:
    operands = (_less_zero_point(build, node, at, at + 2, 0) for at in (0, 1))
    return _cast(build, build.op("Conv", *operands, **node.attrs), node.outputs[0])


def _quantized_product(build: Builder, node: Node) -> Tensor:
    op, is_conv = build.op, node.op == "QLinearConv"
    left, right = _less_zero_point(build, node, 0, 2, -2), _less_zero_point(build, node, 3, 5, 0 if is_conv else -1)
    biases = [_cast(build, bias, left) for bias in node.inputs[8:] if bias.name]
    sums = op("Conv", left, right, *biases, **node.attrs) if is_conv else op("MatMul", left, right)
    scales = _on_axis(build, node.inputs[1], sums, -2), _on_axis(build, node.inputs[4], sums, 1 if is_conv else -1)
    return op("QuantizeLinear", op("Mul", sums, op("Mul", *scales)), *node.inputs[6:8])


SPELLINGS = {
    "CastLike": lambda build, node: _cast(build, *node.inputs),
    "Compress": _compress,
    "ConvInteger": _conv_integer,
    "Dropout": _dropout,
    "LpNormalization": _lp_normalization,
    "Mean": _sum,
    "QLinearConv": _quantized_product,
    "QLinearMatMul": _quantized_product,
    "Reciprocal": lambda build, node: build.op("Div", 1.0, *node.inputs) if needs_runtime(node) else None,
    "ReduceMean": _reduce_mean,
    "Sum": _sum,
}
