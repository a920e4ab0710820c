"""Tiny networks that each show whether a compiler takes one form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.ethos_n.copies import copy
from graphfix.backends.ethos_n.safe_forms import make_safe
from graphfix.backends.tflite.graph import BILINEAR, Graph, Operator, Tensor
from graphfix.config.toolchain import BILINEAR_RESIZE, DECONV_BY_CHANNEL, OBLONG_POOL, PRODUCT, SILU
from graphfix.ir.quant_params import INT8_MIN, QuantParams

_SIDE, _CHANNELS = 16, 16
_PARAMS = QuantParams(1 / 16, 0)


@dataclass(frozen=True)
class Probe:
    name: str
    summary: str
    operators: Callable[[Tensor], list[Operator]]

    def graph(self) -> Graph:
        """Between two copies, as inside a network."""
        port, x = _map("input"), _map("x")
        operators = self.operators(x)
        result = operators[-1].outputs[0]
        output = Tensor.computed("output", result.shape, result.params)
        return make_safe(Graph([copy(port, x), *operators, copy(result, output)], [port], [output]))


def _map(name: str, side: int = _SIDE, channels: int = _CHANNELS, params: QuantParams = _PARAMS) -> Tensor:
    return Tensor.computed(name, (1, side, side, channels), params)


def _weights(outputs: int, side: int, scales: Sequence[float]) -> tuple[Tensor, Tensor]:
    steps = np.random.default_rng(0).integers(-127, 128, (outputs, side, side, _CHANNELS), np.int8)
    bias = Tensor.constant(np.zeros(outputs, np.int32), np.array(scales, np.float32) * np.float32(_PARAMS.scale))
    return Tensor.constant(steps, scales), bias


def _conv(x: Tensor, result: Tensor, side: int = 1) -> Operator:
    options = schema.Conv2DOptionsT(padding=schema.Padding.VALID, strideH=1, strideW=1)
    return Operator("CONV_2D", [x, *_weights(result.shape[3], side, [1e-3])], [result], options)


def _silu(x: Tensor) -> list[Operator]:
    gate = _map("gate", params=QuantParams(1 / 256, INT8_MIN))
    return [Operator("LOGISTIC", [x], [gate]), Operator("MUL", [x, gate], [_map("y")], schema.MulOptionsT())]


def _product(x: Tensor) -> list[Operator]:
    other = _map("other")
    return [_conv(x, other), Operator("MUL", [x, other], [_map("y")], schema.MulOptionsT())]


def _bilinear(x: Tensor) -> list[Operator]:
    size = Tensor.indices([2 * _SIDE, 2 * _SIDE])
    return [Operator(BILINEAR, [x, size], [_map("y", 2 * _SIDE)], schema.ResizeBilinearOptionsT())]


def _deconv(x: Tensor) -> list[Operator]:
    result, (weights, bias) = _map("y", 2 * _SIDE), _weights(_CHANNELS, 2, np.linspace(5e-4, 1e-3, _CHANNELS).tolist())
    options = schema.TransposeConvOptionsT(padding=schema.Padding.VALID, strideH=2, strideW=2)
    return [Operator("TRANSPOSE_CONV", [Tensor.indices(result.shape), weights, x, bias], [result], options)]


def _pool(x: Tensor, height: int = 5) -> list[Operator]:
    options = schema.Pool2DOptionsT(schema.Padding.SAME, strideW=1, strideH=1, filterWidth=5, filterHeight=height)
    return [Operator("MAX_POOL_2D", [x], [_map("y")], options)]


def _unaligned(x: Tensor) -> list[Operator]:
    parts, options = [_map(name, channels=8) for name in "ab"], schema.ConcatenationOptionsT(axis=3)
    return [*(_conv(x, part) for part in parts), Operator("CONCATENATION", parts, [_map("y")], options)]


def _wide_padding(x: Tensor) -> list[Operator]:
    padded, sides = _map("padded", _SIDE + 6), Tensor.indices([[0, 0], [3, 3], [3, 3], [0, 0]])
    return [Operator("PAD", [x, sides], [padded], schema.PadOptionsT()), _conv(padded, _map("y", _SIDE + 4), 3)]


CONVOLUTION = Probe("convolution", "a convolution", lambda x: [_conv(x, _map("y"))])
OF_DRIVER_25_03 = (
    Probe("stride-1-max-pool", "a max pool of stride 1", _pool),
    Probe("unaligned-concat", "a concat of 8 and 8 channels", _unaligned),
    Probe("wide-padding", "padding wider than SAME", _wide_padding),
)
"""The rules of driver 25.03 hold only where all of these are taken."""
BEYOND_TVM = (
    Probe(SILU, "exact SiLU", _silu),
    Probe(PRODUCT, "a product of two tensors", _product),
    Probe(BILINEAR_RESIZE, "a bilinear resize", _bilinear),
    Probe(DECONV_BY_CHANNEL, "a deconvolution with a scale for each channel", _deconv),
    Probe(OBLONG_POOL, "a 3x5 max pool", lambda x: _pool(x, 3)),
)
