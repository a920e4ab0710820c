"""Turns a TFLite stage into calls to Arm's Support Library, as text for `client.cpp`.

For the forms that TVM 0.18 offloads, they are the calls that TVM makes.
"""

import io
from dataclasses import dataclass

import numpy as np

from graphfix.backends.tflite.graph import ACTIVATIONS, BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph, Operator, Tensor
from graphfix.errors import GraphfixError
from graphfix.ir.windows import Window

_PLAIN = {"LOGISTIC": "sigmoid", "TANH": "tanh", "MEAN": "mean"}
_RESIZES = {RESIZE: "resize", BILINEAR: "bilinear"}
_CONVOLUTIONS = {"CONV_2D": "conv", "DEPTHWISE_CONV_2D": "depthwise", "TRANSPOSE_CONV": "deconv"}


@dataclass(frozen=True)
class Netlist:
    """`client.cpp` describes the format."""

    lines: list[str]
    constants: bytes
    origins: list[Operator | Tensor]
    """For each line, the operator, input, constant or output that it comes from."""


def to_netlist(graph: Graph) -> Netlist:
    return _Builder(graph).build()


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._constants = graph, io.BytesIO()
        self._lines: list[str] = []
        self._origins: list[Operator | Tensor] = []
        self._operands: dict[Tensor, int] = {}
        self._count = 0

    def build(self) -> Netlist:
        for tensor in self._graph.inputs:
            self._operands[tensor] = self._call(tensor, "input", *tensor.shape[1:], *_params(tensor))
        for operator in _depth_first(self._graph):
            self._add(operator)
        for tensor in self._graph.outputs:
            self._call(tensor, "output", self._operands[tensor], results=0)
        return Netlist(self._lines, self._constants.getvalue(), self._origins)

    def _call(self, origin: Operator | Tensor, *words: object, results: int = 1) -> int:
        """The number of the call's first result."""
        self._lines.append(" ".join(map(str, words)))
        self._origins.append(origin)
        self._count += results
        return self._count - results

    def _store(self, values: np.ndarray) -> int:
        offset = self._constants.tell()
        self._constants.write(values.tobytes())
        return offset

    def _operand(self, tensor: Tensor) -> int:
        if tensor.is_constant:
            return self._call(tensor, "constant", *tensor.shape[1:], *_params(tensor), self._store(tensor.values))
        return self._operands[tensor]

    def _add(self, operator: Operator) -> None:
        if operator.code == "PAD":  # It is part of the convolution that reads it.
            return
        source, result = self._graph.image_of(operator), operator.outputs[0]
        operand = self._operands[source]
        if operator.code in ACTIVATIONS:
            operand = self._call(operator, "relu", operand, *operator.clamp(source.params))
        first = self._call(operator, *self._words(operator, operand), results=len(operator.outputs))
        if operator.activation and operator.code not in ACTIVATIONS:
            first = self._call(operator, "relu", first, *operator.clamp(result.params))
        self._operands.update({tensor: first + index for index, tensor in enumerate(operator.outputs)})

    def _words(self, operator: Operator, source: int) -> tuple[object, ...]:
        code, result = operator.code, operator.outputs[0]
        if code in CONVOLUTIONS:
            weights = operator.weights
            stored = map(self._store, (weights.values.transpose(1, 2, 3, 0), operator.bias.values, weights.scales))
            window = _window(self._graph.window(operator))
            return _CONVOLUTIONS[code], source, *_params(result), *window, result.shape[3], len(weights.scales), *stored
        if code in POOLS:
            return "maxpool" if code == "MAX_POOL_2D" else "avgpool", source, *_window(self._graph.window(operator))
        if code in _PLAIN:
            return _PLAIN[code], source
        if operator.moves_zero_point:
            return "reinterpret", source, *_params(result)
        if code in ("ADD", "MUL"):
            return code.lower(), source, self._operand(operator.inputs[1]), *_params(result)
        if code == "QUANTIZE" or code in ACTIVATIONS:
            return "requantize", source, *_params(result)
        if code == "LEAKY_RELU":
            return "leaky", source, *_params(result), operator.options.alpha
        if code in _RESIZES:
            return _RESIZES[code], source, *_params(result), *result.shape[1:3]
        if code == "RESHAPE":
            return "reshape", source, *result.shape[1:]
        if code == "DEPTH_TO_SPACE":
            return "depth_to_space", source, operator.options.blockSize
        if code == "CONCATENATION":
            return "concat", *_params(result), operator.axis, len(operator.inputs), *map(self._operand, operator.inputs)
        if code == "SPLIT_V":
            sizes = [part.shape[operator.axis] for part in operator.outputs]
            return "split", source, operator.axis, len(sizes), *sizes
        raise GraphfixError(f"the Ethos-N has no form of {code}")


def _depth_first(graph: Graph) -> list[Operator]:
    """TVM's order, on which the library's schedule depends: from the outputs, each operator after what it reads."""
    done: dict[Operator, None] = {}
    waiting = [graph.producers[tensor] for tensor in reversed(graph.outputs)]
    while waiting:
        makers = [graph.producers[tensor] for tensor in waiting[-1].sources if tensor in graph.producers]
        if missing := [maker for maker in makers if maker not in done]:
            waiting += reversed(missing)
        else:
            done[waiting.pop()] = None
    return list(done)


def _params(tensor: Tensor) -> tuple[float, int]:
    return tensor.params.scale, tensor.params.zero_point


def _window(window: Window) -> tuple[int, ...]:
    return *window.kernel, *window.strides, *window.pads
