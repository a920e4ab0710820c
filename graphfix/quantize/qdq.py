"""Writes an integer stage as ONNX in Q/DQ form."""

from dataclasses import replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, split_operands
from graphfix.ir.quant_params import INT8_STEPS, QuantParams
from graphfix.quantize.sharing import is_clipped_at_once, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount


def to_qdq(stage: IntegerStage) -> Network:
    """Float inputs and outputs under the same names, and the same arithmetic as the TFLite file."""
    source = stage.network
    network = source.copy()
    rounded: dict[str, Tensor] = {}
    for tensor in network.inputs:
        rounded[tensor.name] = _round(Builder(network, tensor.outputs[0]), tensor, stage.qparams[tensor.name])
    for node in source.nodes:
        build = Builder(network, node)
        inputs = [rounded.get(t.name) or (t.values if t.name else None) for t in node.inputs]
        if conv := Convolution.of(node):
            inputs[1:] = _weight_operands(build, conv, stage, node)
        elif node.op in ("Add", "Mul") and (operands := split_operands(node)):
            inputs = [rounded[operands[0].name], _constant_operand(build, stage, node, operands[1])]
        for old, new in zip(node.outputs, build.like(node, *inputs), strict=True):
            is_fused = is_clipped_at_once(source, old)
            rounded[old.name] = new if is_fused else _round(build, new, stage.qparams[old.name])
    for tensor in network.outputs:
        network.replace(tensor, rounded[tensor.name])
    network.tidy()
    return network


def constant_qparams(values: np.ndarray) -> QuantParams:
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    scale = (high - low or 1.0) / INT8_STEPS
    return QuantParams(scale, round(-low / scale) - 128)


def _round(build: Builder, tensor: Tensor, params: QuantParams) -> Tensor:
    scale, zero_point = build.constant(params.scale), build.constant(np.array(params.zero_point, np.int8))
    return build.op("DequantizeLinear", build.op("QuantizeLinear", tensor, scale, zero_point), scale, zero_point)


def _weight_operands(build: Builder, conv: Convolution, stage: IntegerStage, node: Node) -> list[Tensor]:
    integer = stage.convolutions[node.outputs[0].name]
    steps = replace(conv, weights=integer.steps).stored_weights()
    scales, bias_scales = (np.squeeze(values) for values in (integer.scales, integer.bias_scales))
    return [
        build.op("DequantizeLinear", steps, scales, np.zeros(scales.shape, np.int8), axis=1 if conv.transposed else 0),
        build.op("DequantizeLinear", integer.bias, bias_scales, axis=0),
    ]


def _constant_operand(build: Builder, stage: IntegerStage, node: Node, values: np.ndarray) -> Tensor:
    if moves_zero_point(stage.network, node):
        values = np.array(moved_amount(node, stage.qparams), np.float32)
    params = constant_qparams(values)
    return build.op(
        "DequantizeLinear", np.asarray(params.quantize(values)), params.scale, np.array(params.zero_point, np.int8)
    )
