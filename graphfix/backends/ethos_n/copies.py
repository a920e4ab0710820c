"""A copy is a 1x1 depthwise convolution with weights of one. Arm's compilers never merge, move or drop it."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.tflite.graph import Operator, Tensor

_ONE = 64
"""A copy's weight, in steps. A power of two is exact in the NPU's fixed-point rescaling."""


def copy(
    source: Tensor, result: Tensor, activation: str | None = None, *, added_steps: int = 0, factor: float = 1.0
) -> Operator:
    """Requantizes `source` as `result`, after adding a number of its own steps and multiplying by `factor`."""
    channels, scale = source.shape[3], np.float32(factor / _ONE)
    weights = Tensor.constant(np.full((1, 1, 1, channels), _ONE, np.int8), [scale], name=result.name)
    bias = Tensor.constant(np.full(channels, added_steps * _ONE, np.int32), [scale * source.scales[0]])
    fused = getattr(schema.ActivationFunctionType, activation or "NONE")
    fields = {"strideH": 1, "strideW": 1, "fusedActivationFunction": fused}
    if channels == 1:  # TVM takes a depthwise convolution of one channel for a dense one.
        return Operator("CONV_2D", [source, weights, bias], [result], schema.Conv2DOptionsT(**fields))
    options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **fields)
    return Operator("DEPTHWISE_CONV_2D", [source, weights, bias], [result], options)


def twin(tensor: Tensor, role: str) -> Tensor:
    """Another tensor of the same shape and quantization parameters."""
    return replace(tensor, name=f"{tensor.name}/{role}")
