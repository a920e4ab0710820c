"""Writes an integer stage as ONNX in Q/DQ form."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, split_operands
from graphfix.ir.scales import INT8_STEPS, Grid
from graphfix.quantize.sharing import is_clipped_at_once, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount


def to_qdq(stage: IntegerStage) -> Network:
    """Float inputs and outputs under the same names, and the same arithmetic as the TFLite file."""
    source = stage.network
    network = source.copy()
    rounded: dict[str, Tensor] = {}
    for tensor in network.inputs:
        rounded[tensor.name] = _round(Builder(network, tensor.outputs[0]), tensor, stage.grids[tensor.name])
    for node in source.nodes:
        build = Builder(network, node)
        inputs = [rounded.get(t.name) or (t.values if t.name else None) for t in node.inputs]
        if conv := Filter.of(node):
            inputs[1:] = _filter_operands(build, conv, stage, node)
        elif node.op == "Add" and (operands := split_operands(node)):
            inputs = [rounded[operands[0].name], _term(build, stage, node, operands[1])]
        for old, new in zip(node.outputs, build.like(node, *inputs), strict=True):
            is_fused = is_clipped_at_once(source, old)
            rounded[old.name] = new if is_fused else _round(build, new, stage.grids[old.name])
    for tensor in network.outputs:
        network.replace(tensor, rounded[tensor.name])
    network.tidy()
    return network


def constant_grid(values: np.ndarray) -> Grid:
    low, high = min(float(values.min()), 0.0), max(float(values.max()), 0.0)
    scale = (high - low or 1.0) / INT8_STEPS
    return Grid(scale, round(-low / scale) - 128)


def _round(build: Builder, tensor: Tensor, grid: Grid) -> Tensor:
    scale, zero_point = build.constant(grid.scale), build.constant(np.array(grid.zero_point, np.int8))
    return build.op("DequantizeLinear", build.op("QuantizeLinear", tensor, scale, zero_point), scale, zero_point)


def _filter_operands(build: Builder, conv: Filter, stage: IntegerStage, node: Node) -> list[Tensor]:
    integer = stage.filters[node.outputs[0].name]
    steps = replace(conv, weights=integer.steps).stored_weights()
    scales, bias_scales = (np.squeeze(values) for values in (integer.scales, integer.bias_scales))
    return [
        build.op("DequantizeLinear", steps, scales, np.zeros(scales.shape, np.int8), axis=int(conv.transposed)),
        build.op("DequantizeLinear", integer.bias, bias_scales, axis=0),
    ]


def _term(build: Builder, stage: IntegerStage, node: Node, values: np.ndarray) -> Tensor:
    if moves_zero_point(stage.network, node):
        values = np.array(moved_amount(node, stage.grids), np.float32)
    grid = constant_grid(values)
    return build.op(
        "DequantizeLinear", np.asarray(grid.quantize(values)), grid.scale, np.array(grid.zero_point, np.int8)
    )
