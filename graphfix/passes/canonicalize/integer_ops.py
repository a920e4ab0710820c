"""Rewrites onnxruntime's two other quantized formats, so that Q/DQ is the only one to fold."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor, constant, kind, optional_input, parameter, producer
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite

_CONTRIBUTED = ("Add", "Mul", "Sigmoid", "LeakyRelu", "GlobalAveragePool", "AveragePool", "Softmax", "Concat")
_FLOAT_OPS = {
    "QLinearConv": "Conv",
    "QLinearMatMul": "MatMul",
    "com.microsoft.QGemm": "Gemm",
    **{f"com.microsoft.QLinear{name}": name for name in _CONTRIBUTED},
}


@dataclass(frozen=True)
class QLinearToQdq(Rewrite):
    """Write each QLinear operator as its float operator between DequantizeLinear and QuantizeLinear.

    The arithmetic is the same, but a result that lies between two steps may round the other way.
    """

    name = "qlinear-to-qdq"
    fidelity = Fidelity.APPROXIMATE
    pattern = op(tuple(_FLOAT_OPS))

    def rewrite(self, match: Match, build: Builder) -> Tensor:
        node, op_type = match.node, _FLOAT_OPS[kind(match.node)]
        if node.attrs.get("channels_last"):
            match.decline("it was optimized for onnxruntime's own layout")
        inputs = list(node.inputs)
        bias = None
        if op_type == "Concat":
            result_params, operands = inputs[:2], inputs[2:]
        elif op_type == "Gemm":
            operands, bias, result_params = inputs[:6], optional_input(node, 6), inputs[7:]
        elif op_type == "Conv":
            operands, result_params, bias = inputs[:6], inputs[6:8], optional_input(node, 8)
        else:
            count = 6 if op_type in ("Add", "Mul", "MatMul") else 3
            operands, result_params = inputs[:count], inputs[count:]
        axis = 0 if op_type == "Conv" or node.attrs.get("transB") else 1
        floats = [build.op("DequantizeLinear", *operands[i : i + 3], axis=axis) for i in range(0, len(operands), 3)]
        if bias is not None:
            scale = inputs[1].values * inputs[4].values * node.attrs.get("alpha", 1.0)
            floats.append(build.op("DequantizeLinear", bias, scale, axis=0))
        attributes = {key: value for key, value in node.attrs.items() if key not in ("channels_last", "opset")}
        result = build.op(op_type, *floats, **attributes)
        return build.op("QuantizeLinear", result, *result_params) if result_params else result


@dataclass(frozen=True)
class UndoDynamicQuantization(Rewrite):
    """Turn ConvInteger and MatMulInteger on dynamically quantized inputs back into float operators.

    An NPU needs scales that are fixed ahead, which calibration then supplies.
    """

    name = "undo-dynamic-quantization"
    fidelity = Fidelity.APPROXIMATE
    pattern = op("Mul", op("Cast", op(("ConvInteger", "MatMulInteger"), "steps", "weights")), op("Mul", "a", "b"))

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        quantizer, weights = producer(match["steps"]), constant(match["weights"])
        if quantizer is None or kind(quantizer) != "DynamicQuantizeLinear" or weights is None:
            match.decline("it is not a product of a dynamically quantized input and constant weights")
        input_scale = quantizer.outputs[1]
        scale = constant(match["b"] if match["a"] is input_scale else match["a"])
        if scale is None or not (match["a"] is input_scale or match["b"] is input_scale):
            match.decline("its result is not scaled by the input's scale times a constant")
        cast = next(tensor.inputs[0] for tensor in match.node.inputs if kind(producer(tensor)) == "Cast")
        product = cast.inputs[0].inputs[0]
        zero_point = parameter(product, 3)
        shape = (-1,) + (1,) * (weights.ndim - 1) if product.op == "ConvInteger" else (-1,)
        centred = weights.astype(np.float32) - (0 if zero_point is None else zero_point.reshape(shape))
        op_type = product.op.removesuffix("Integer")
        return build.op(op_type, quantizer.inputs[0], centred * scale.reshape(shape), **product.attrs)
