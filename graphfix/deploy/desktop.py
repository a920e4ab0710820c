"""Describes an int8 stage to the desktop runner. Elementwise operators become tables of what the simulator gives."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from graphfix.backends.tflite.graph import ACTIVATIONS, BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph, Operator, Tensor
from graphfix.backends.tflite.simulator import Arithmetic, in_litert
from graphfix.deploy.definition import CONSTANTS, PORT, WORKSPACE, Code, Layer, Map, Taps
from graphfix.deploy.model_file import Arrays
from graphfix.deploy.workspace import pack
from graphfix.errors import GraphfixError
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN

_ELEMENTWISE = ("ADD", "MUL", "QUANTIZE", "LEAKY_RELU", "LOGISTIC", "TANH", "HARD_SWISH", *ACTIVATIONS)
_BYTES = np.arange(INT8_MIN, INT8_MAX + 1).astype(np.int8)
_WHOLE_WEIGHT = 2048
_PASTE = Code("Kind::Paste")


def desktop_layers(
    graph: Graph, ports: Mapping[Tensor, int], arrays: Arrays, arithmetic: Arithmetic = in_litert
) -> tuple[list[Layer], int]:
    """The layers, and the size of their workspace. `ports` gives the buffer of each input and output."""
    operators = [operator for operator in graph.operators if operator.code != "PAD"]  # Its reader pads.
    sizes = {t: math.prod(t.shape) for operator in operators for t in operator.outputs if t not in ports}
    offsets, size = pack(sizes, [[graph.image_of(each), *each.sources, *each.outputs] for each in operators])
    writer = _Writer(graph, ports, offsets, arrays, arithmetic)
    return [layer for operator in operators for layer in writer.layers(operator)], size


class _Writer:
    def __init__(
        self,
        graph: Graph,
        ports: Mapping[Tensor, int],
        offsets: Mapping[Tensor, int],
        arrays: Arrays,
        arithmetic: Arithmetic,
    ) -> None:
        self._graph, self._ports, self._offsets, self._arrays = graph, ports, offsets, arrays
        self._arithmetic = arithmetic

    def _map(self, tensor: Tensor) -> Map:
        batch, height, width, channels = (1,) * (4 - len(tensor.shape)) + tensor.shape
        if batch != 1:
            raise GraphfixError(f"cannot deploy an NPU stage with a batch of {batch}")
        if tensor.is_constant:
            place, offset = CONSTANTS, self._arrays.add(tensor.values)
        else:
            place, offset = (PORT, self._ports[tensor]) if tensor in self._ports else (WORKSPACE, self._offsets[tensor])
        return Map(place, offset, height, width, channels, tensor.zero_point)

    def layers(self, operator: Operator) -> Iterator[Layer]:
        code, source, result = operator.code, self._map(self._graph.image_of(operator)), self._map(operator.outputs[0])
        if code in CONVOLUTIONS or code in POOLS or code == "MEAN":
            yield self._windowed(operator, source, result)
        elif code in _ELEMENTWISE:
            operands = [tensor for tensor in operator.inputs if tensor.values.size != 1]
            kind = _PASTE if len(operands) == 1 else Code("Kind::Combine")
            table = self._arrays.add(_table(operator, self._arithmetic))
            yield Layer(kind, list(map(self._map, operands)), result, arrays=[table], shift=[0, 0, 0])
        elif code in (RESIZE, BILINEAR):
            sides = (source.height, result.height), (source.width, result.width)
            taps = [self._arrays.add(_resize_taps(operator, *side)) for side in sides]
            yield Layer(Code("Kind::Resize"), [source], result, arrays=taps)
        elif code == "RESHAPE":
            yield Layer(_PASTE, [replace(result, place=source.place, offset=source.offset)], result, shift=[0, 0, 0])
        elif code == "DEPTH_TO_SPACE":
            yield Layer(Code("Kind::DepthToSpace"), [source], result)
        elif code in ("CONCATENATION", "SPLIT_V"):
            joins, start = code == "CONCATENATION", np.zeros(4, int)
            for part in operator.inputs if joins else operator.outputs:
                ends = ([self._map(part)], result) if joins else ([source], self._map(part))
                yield Layer(_PASTE, *ends, shift=(start if joins else -start)[1:].tolist())
                start[operator.axis] += part.shape[operator.axis]
        else:
            raise GraphfixError(f"cannot deploy an NPU stage with {code}")

    def _windowed(self, operator: Operator, source: Map, result: Map) -> Layer:
        code, (low, high) = operator.code, operator.clamp(operator.outputs[0].params)
        if code == "MEAN":
            taps = [Taps(source.height), Taps(source.width)]
        else:
            window = self._graph.window(operator)
            taps = list(map(Taps, window.kernel, window.strides, window.dilations, window.pads))
        if shift := self._arithmetic.division_shift(operator):
            return Layer(Code("Kind::AveragePool"), [source], result, taps[0], taps[1], low, high, shift=[shift])
        if code in POOLS:
            kind = Code("Kind::MaxPool" if code == "MAX_POOL_2D" else "Kind::AveragePool")
            return Layer(kind, [source], result, taps[0], taps[1], low, high)
        before, after = operator.sources[0].scales[0], operator.outputs[0].scales[0]
        if code == "MEAN":
            count = source.height * source.width
            weights, bias = np.ones((count, source.channels), np.int8), np.zeros(source.channels, np.int32)
            scales = before * (np.float32(1) / np.float32(count)) / after
        else:
            weights = operator.weights.values
            bias = operator.bias.values
            scales = before * operator.weights.scales / after
        if code == "TRANSPOSE_CONV":
            weights = weights[:, ::-1, ::-1]
            taps = [Taps(each.count, padding=each.count - 1 - each.padding, spread=each.stride) for each in taps]
        kind = Code("Kind::Depthwise" if code in ("DEPTHWISE_CONV_2D", "MEAN") else "Kind::Convolve")
        add = self._arrays.add
        arrays = [add(weights), add(bias), add(np.broadcast_to(scales, bias.shape))]
        return Layer(kind, [source], result, taps[0], taps[1], low, high, arrays)


def _table(operator: Operator, arithmetic: Arithmetic) -> np.ndarray:
    """The result for every byte, or every pair of bytes. An operand that is one number stays in the operator."""
    count = sum(tensor.values.size != 1 for tensor in operator.inputs)
    grids = [grid.reshape(1, 1, -1, _BYTES.size) for grid in np.meshgrid(*[_BYTES] * count, indexing="ij")]
    operands = [t if t.values.size == 1 else Tensor.computed(t.name, grids[0].shape, t.params) for t in operator.inputs]
    alone = replace(
        operator, inputs=operands, outputs=[Tensor.computed("table", grids[0].shape, operator.outputs[0].params)]
    )
    return arithmetic(Graph([alone], alone.sources, alone.outputs), operator.code)(grids)[0]


def _resize_taps(operator: Operator, before: int, after: int) -> np.ndarray:
    options, steps = operator.options, np.arange(after, dtype=np.float32)
    spare = int(options.alignCorners and after > 1)
    scale = np.float32(before - spare) / np.float32(after - spare)
    positions = steps * scale + (scale / 2 - np.float32(0.5) if options.halfPixelCenters else 0)
    positions = positions.clip(0, before - 1)
    low = np.floor(positions)
    weights = np.rint((positions - low) * _WHOLE_WEIGHT) if operator.code == BILINEAR else 0 * low
    return np.stack([low, np.minimum(low + 1, before - 1), weights], 1).astype(np.int32)
