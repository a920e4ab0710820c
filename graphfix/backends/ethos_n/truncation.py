"""Makes up for the NPU's rounding a product down, where TFLite rounds it to the nearest step.

The product's values then fall short by about half a step, all in one direction, which the next convolution would add
up. So that convolution's bias, in the compiled network only, takes the mean shortfall of each channel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphfix.backends.ethos_n.products import multiplier_of, npu_product, steps_product
from graphfix.backends.tflite.graph import BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph, Operator
from graphfix.backends.tflite.simulator import Simulator

_KEEP_A_SHORTFALL = (*POOLS, RESIZE, BILINEAR, "PAD", "MEAN", "QUANTIZE")
_CHANNELS = 3


def with_truncation_offset(graph: Graph, sample: Sequence[np.ndarray]) -> Graph:
    """`sample` is one input of the stage. It shows how often a product is exact, as it is at zero."""
    operands = dict.fromkeys(t for each in graph.operators if each.code == "MUL" for t in each.inputs)
    computed = [tensor for tensor in operands if tensor not in graph.inputs]
    seen = dict(zip(graph.inputs, sample, strict=True))
    if computed:
        exposed = Graph(graph.operators, graph.inputs, computed)
        seen.update(zip(computed, Simulator(exposed.to_bytes(), "the stage").run(sample), strict=True))
    shortfalls = {tensor: np.zeros(tensor.shape[_CHANNELS]) for tensor in graph.readers}
    operators = []
    for operator in graph.operators:
        before = [shortfalls[tensor] for tensor in operator.sources]
        if operator.code == "MUL":
            shortfalls[operator.outputs[0]] = _of_product(operator, [seen[t] for t in operator.inputs], before)
        elif operator.code in CONVOLUTIONS and before[0].any():
            lost, source, result = _lost_sums(graph, operator, before[0]), operator.sources[0], operator.outputs[0]
            if source.params.scale == result.params.scale:  # It may only move integers, and round an offset away.
                shortfalls[result] = lost * operator.bias.scales
            else:
                bias = replace(operator.bias, values=operator.bias.values + np.rint(lost).astype(np.int32))
                operator = replace(operator, inputs=[*operator.inputs[:-1], bias])
        elif after := _carried(operator, before):
            shortfalls.update(zip(operator.outputs, after, strict=True))
        operators.append(operator)
    return Graph(operators, graph.inputs, graph.outputs)


def _of_product(operator: Operator, operands: Sequence[np.ndarray], before: Sequence[np.ndarray]) -> np.ndarray:
    """By channel, in real units: its own, and what it passes on from its operands."""
    result, (left, right) = operator.outputs[0], operands
    meant = steps_product(operator, left, right) * multiplier_of(operator) + result.zero_point
    own = (meant - npu_product(operator, left, right)).mean(axis=(0, 1, 2)) * result.params.scale
    means = [t.params.dequantize(v).mean(axis=(0, 1, 2)) for t, v in zip(operator.inputs, operands, strict=True)]
    return np.asarray(own + before[0] * means[1] + before[1] * means[0])


def _carried(operator: Operator, before: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each result. Empty where the operator is not linear, or moves values between channels."""
    code = operator.code
    if code == "ADD":
        return [np.sum(before, axis=0)]
    if code == "CONCATENATION" and operator.axis == _CHANNELS:
        return [np.concatenate(before)]
    if code == "CONCATENATION":
        return [np.average(before, 0, [part.shape[operator.axis] for part in operator.sources])]
    if code == "SPLIT_V" and operator.axis == _CHANNELS:
        return np.split(before[0], np.cumsum([part.shape[_CHANNELS] for part in operator.outputs])[:-1])
    if code == "DEPTH_TO_SPACE":
        return [before[0].reshape(-1, operator.outputs[0].shape[_CHANNELS]).mean(axis=0)]
    is_same_depth = operator.outputs[0].shape[_CHANNELS] == len(before[0])
    if code in (*_KEEP_A_SHORTFALL, "SPLIT_V", "RESHAPE") and is_same_depth:
        return [before[0]] * len(operator.outputs)
    return []


def _lost_sums(graph: Graph, operator: Operator, shortfall: np.ndarray) -> np.ndarray:
    """In steps of the bias. Padding falls short of nothing, so a tap counts by its share of reads in the image."""
    weights, window = operator.weights.values.astype(np.float64), graph.window(operator)
    if operator.code == "TRANSPOSE_CONV":
        weights /= window.strides[0] * window.strides[1]
    else:
        for axis in (0, 1):
            starts = np.arange(window.output[axis]) * window.strides[axis] - window.pads[axis]
            places = starts[:, None] + np.arange(window.kernel[axis])
            inside = ((places >= 0) & (places < window.size[axis])).mean(axis=0)
            weights *= inside[:, None, None] if axis == 0 else inside[:, None]
    lost = weights.sum(axis=(1, 2)) * shortfall / operator.sources[0].params.scale
    return np.asarray(lost[0] if operator.code == "DEPTHWISE_CONV_2D" else lost.sum(axis=1))
