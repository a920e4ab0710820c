"""Rounds a convolution's weights to int8 and its bias to int32."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.convolution import Convolution
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN, QuantParams

_LARGEST_BIAS = 2**30
"""Half of int32, which leaves the other half for the sum of products."""
_SMALLEST_MULTIPLIER = 2.0**-30
"""Arm's driver needs input step x weight step / output step above 2^-32."""
_LARGEST_MULTIPLIER = 200.0
"""LiteRT's XNNPACK needs it below 256."""
_COPY_SCALE = 1 / 64
"""A power of two, so that a weight of 1 is exact in the NPU's fixed-point rescaling too."""


@dataclass(frozen=True)
class IntegerConvolution:
    """`steps` is in the axis order of `Convolution.weights`. `scales` has one entry, or one an output channel."""

    steps: np.ndarray
    scales: np.ndarray
    bias: np.ndarray
    bias_scales: np.ndarray
    bits: int = 8
    """That the steps fit in, as signed numbers."""

    def after(self, source: QuantParams) -> IntegerConvolution:
        """The same convolution, for an input with another scale."""
        bias_scales = self.scales * np.float32(source.scale)
        return replace(self, bias=bias_steps(self.bias * self.bias_scales, bias_scales), bias_scales=bias_scales)

    def as_float(self, conv: Convolution) -> Convolution:
        weights = self.steps * self.scales[:, None, None, None]
        return replace(conv, weights=weights, bias=self.bias.astype(np.float32) * self.bias_scales)


def quantize_convolution(
    conv: Convolution,
    source: QuantParams,
    result: QuantParams,
    given: np.ndarray | None = None,
    *,
    bits: int = 8,
    by_channel: bool = True,
) -> IntegerConvolution:
    """Symmetric. `given` scales stay where they fit; below 8 bits they always do, and the weights are clipped."""
    largest = np.abs(conv.weights).max(axis=(1, 2, 3)).astype(np.float64)
    scales = np.where(largest > 0, largest, largest.max() or 1.0) / INT8_MAX
    lowest, highest = -INT8_MAX, INT8_MAX
    if bits < 8:
        lowest, highest = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
        rows = conv.weights.reshape(conv.output_count if by_channel else 1, -1)
        scales = np.broadcast_to(_closest_scales(rows, lowest, highest) if given is None else given, scales.shape)
    elif given is not None and len(given) in (1, len(scales)) and np.all(largest <= given * (0.5 - INT8_MIN)):
        scales, lowest = np.broadcast_to(given, scales.shape).astype(np.float64), INT8_MIN
    elif conv.only_copies:
        scales = np.full(len(scales), _COPY_SCALE)
    if bits < 8:  # The activations' scales leave room for 8-bit steps, and these are coarser.
        scales = np.minimum(scales, _LARGEST_MULTIPLIER * result.scale / source.scale)
    scales = np.maximum(scales, np.abs(conv.offsets) / (source.scale * _LARGEST_BIAS))
    scales = np.maximum(scales, _SMALLEST_MULTIPLIER * result.scale / source.scale)
    scales = (scales if by_channel else scales.max(keepdims=True)).astype(np.float32)
    if bits < 8:  # Rounded to 16 bits, since the scales are a good part of a packed file.
        scales = ((scales.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
    steps = np.clip(np.rint(conv.weights / scales[:, None, None, None]), lowest, highest).astype(np.int8)
    bias_scales = scales * np.float32(source.scale)
    return IntegerConvolution(steps, scales, bias_steps(conv.offsets, bias_scales), bias_scales, bits)


def _closest_scales(rows: np.ndarray, lowest: int, highest: int) -> np.ndarray:
    """For each row, the step that leaves the least squared error."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    trials = np.where(largest > 0, largest, 1) / highest * np.linspace(1, 0.15, 24, dtype=np.float32)
    errors = [np.square(np.rint(rows / s).clip(lowest, highest) * s - rows).sum(axis=1) for s in trials.T[:, :, None]]
    return trials[np.arange(len(rows)), np.argmin(errors, axis=0)]


def bias_steps(bias: np.ndarray, scales: np.ndarray) -> np.ndarray:
    limit = 1.5 * _LARGEST_BIAS
    return np.clip(np.rint(bias.astype(np.float64) / scales), -limit, limit).astype(np.int32)
