"""Writes fully connected layers as convolutions, which keep per-channel weights in every toolchain."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.nodes import (
    CONVOLUTIONS,
    Tensor,
    has_constant_parameters,
    is_feature_map,
    kind,
    parameter,
    producer,
    static_shape,
    variables,
)
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite


@dataclass(frozen=True)
class DenseToConv(Rewrite):
    """Replace a Gemm or MatMul by constant weights with a Conv, on one row or on an NHWC feature map."""

    name = "dense-to-conv"
    fidelity = Fidelity.EXACT
    pattern = op(("Gemm", "MatMul"), "x", "weights")

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, source, shape = match.node, match["x"], static_shape(match["x"])
        if not has_constant_parameters(node) or not shape or source.dtype != np.float32:
            return None
        matrix = match["weights"].values
        if matrix.ndim != 2:
            match.decline("its weights are not one matrix")
        matrix = (matrix if node.attrs.get("transB") else matrix.T) * np.float32(node.attrs.get("alpha", 1.0))
        units, features = matrix.shape
        is_one_row = np.prod(shape) == features
        if is_one_row:
            image = build.op("Reshape", source, [1, features, 1, 1])
        elif _is_channels_first(source):
            return None  # It mixes columns, which is for lower-linear.
        elif is_feature_map(source) and producer(source) is not None:
            image = build.op("Transpose", source, perm=[0, 3, 1, 2])
        else:
            match.decline("it multiplies several rows that do not form a feature map")
        weights = build.constant(np.ascontiguousarray(matrix).reshape(units, -1, 1, 1))
        scales = match.network.provenance.weight_scales
        if match["weights"].name in scales:
            scales[weights.name] = scales[match["weights"].name]
        bias = parameter(node, 2)
        biases = [] if bias is None else [np.broadcast_to(bias.ravel(), units) * node.attrs.get("beta", 1.0)]
        result = build.op("Conv", image, weights, *biases, kernel_shape=[1, 1])
        if is_one_row:
            return build.op("Reshape", result, list(node.outputs[0].shape))
        return build.op("Transpose", result, perm=[0, 2, 3, 1])


def _is_channels_first(tensor: Tensor) -> bool:
    maker = producer(tensor)
    while maker is not None and kind(maker) in (*ELEMENTWISE, "BatchNormalization") and variables(maker):
        maker = producer(variables(maker)[0])
    return kind(maker) in (*CONVOLUTIONS, "MaxPool", "AveragePool")
