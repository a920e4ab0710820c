"""An int8 TFLite stage as operators and tensors, which can be read, rewritten, cut up and written."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.tflite.file import TfliteFile
from graphfix.errors import GraphfixError
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN, QuantParams
from graphfix.ir.windows import Window, pads_of, pair

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
RESIZE, BILINEAR = "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"
ACTIVATIONS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int)}


_OPERATOR_NAMES, _ACTIVATION_NAMES = _names(schema.BuiltinOperator), _names(schema.ActivationFunctionType)


@dataclass(eq=False)
class Tensor:
    name: str
    """The ONNX tensor that it holds, or that these weights compute. In a file, a port has the port's name."""
    shape: tuple[int, ...]
    scales: np.ndarray
    zero_point: int = 0
    axis: int = 0
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Empty for a computed tensor."""

    @classmethod
    def computed(cls, name: str, shape: Sequence[int], params: QuantParams) -> Tensor:
        return cls(name, tuple(shape), np.array([params.scale], np.float32), params.zero_point)

    @classmethod
    def constant(cls, values: np.ndarray, scales: Any, zero_point: int = 0, *, axis: int = 0, name: str = "") -> Tensor:
        return cls(name, values.shape, np.asarray(scales, np.float32), zero_point, axis, values)

    @classmethod
    def indices(cls, values: Any) -> Tensor:
        return cls.constant(np.array(values, np.int32), [])

    @property
    def is_constant(self) -> bool:
        return self.values.size > 0

    @property
    def params(self) -> QuantParams:
        return QuantParams(self.scales[0], self.zero_point)


@dataclass(eq=False)
class Operator:
    code: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any = None
    """The schema's table for this operator."""

    @property
    def sources(self) -> list[Tensor]:
        """The inputs that are computed."""
        return [tensor for tensor in self.inputs if not tensor.is_constant]

    @property
    def activation(self) -> str | None:
        """The name of the clip that it is, or ends with."""
        fused = _ACTIVATION_NAMES[getattr(self.options, "fusedActivationFunction", 0)]
        return next((name for name in (self.code, fused) if name in ACTIVATIONS), None)

    @property
    def moves_zero_point(self) -> bool:
        """Whether it adds a scalar. An Ethos-N stage has that only where it leaves the integers as they are."""
        return self.code == "ADD" and self.inputs[1].values.size == 1

    def clamp(self, params: QuantParams) -> tuple[int, int]:
        """The activation's bounds as integers with these parameters."""
        if self.activation is None:
            return INT8_MIN, INT8_MAX
        return pair(params.quantize(np.array(ACTIVATIONS[self.activation])))

    @property
    def axis(self) -> int:
        """Of a concatenation or a split."""
        return self.options.axis if self.code == "CONCATENATION" else self.inputs[2].values.item()

    @property
    def weights(self) -> Tensor:
        return self.inputs[1]

    @property
    def bias(self) -> Tensor:
        return self.inputs[-1]


@dataclass
class Graph:
    operators: list[Operator]
    inputs: list[Tensor]
    outputs: list[Tensor]

    def __post_init__(self) -> None:
        self.producers = {tensor: operator for operator in self.operators for tensor in operator.outputs}
        self.readers: dict[Tensor, list[Operator]] = {tensor: [] for tensor in [*self.inputs, *self.producers]}
        for operator in self.operators:
            for tensor in operator.sources:
                self.readers[tensor].append(operator)

    @classmethod
    def read(cls, content: bytes, label: str = "the stage") -> Graph:
        try:
            model = schema.ModelT.InitFromPackedBuf(content)
            graph = model.subgraphs[0]
            tensors = [_read_tensor(entry, model.buffers[entry.buffer].data) for entry in graph.tensors]
            operators = [
                Operator(
                    _OPERATOR_NAMES[model.operatorCodes[entry.opcodeIndex].builtinCode],
                    [tensors[index] for index in entry.inputs],
                    [tensors[index] for index in entry.outputs],
                    entry.builtinOptions,
                )
                for entry in graph.operators
            ]
            return cls(operators, [tensors[i] for i in graph.inputs], [tensors[i] for i in graph.outputs])
        except (struct.error, AttributeError, LookupError, TypeError, ValueError) as error:
            raise GraphfixError(f"{label} is not a TFLite file that graphfix wrote, or is damaged") from error

    def to_bytes(self) -> bytes:
        file = TfliteFile()
        self.add_to(file)
        return file.finish()

    def add_to(self, file: TfliteFile) -> None:
        indices: dict[Tensor, int] = {}

        def index(tensor: Tensor) -> int:
            if tensor not in indices and tensor.is_constant:
                indices[tensor] = file.constant(tensor.values, tensor.scales, tensor.zero_point, tensor.axis)
            elif tensor not in indices:
                indices[tensor] = file.activation(tensor.name, tensor.shape, tensor.params)
            return indices[tensor]

        inputs = list(map(index, self.inputs))
        for operator in self.operators:
            ends = list(map(index, operator.inputs)), list(map(index, operator.outputs))
            if operator.options is None:
                file.operator(operator.code, *ends)
            else:
                table = type(operator.options).__name__.removesuffix("OptionsT")
                file.operator(operator.code, *ends, table, **vars(operator.options))
        file.end_graph(inputs, list(map(index, self.outputs)))

    def part(self, outputs: Sequence[Tensor], given: Sequence[Tensor] = ()) -> Graph:
        """What computes `outputs` from the graph's inputs and the `given` tensors. It has the inputs that it needs."""
        needed, known, operators = set(outputs), set(given), []
        for operator in reversed(self.operators):
            if needed.intersection(operator.outputs) - known:
                operators.append(operator)
                needed.update(operator.sources)
        made = {tensor for operator in operators for tensor in operator.outputs}
        inputs = [tensor for tensor in dict.fromkeys([*self.inputs, *given]) if tensor in needed - made]
        return Graph(operators[::-1], inputs, list(outputs))

    def image_of(self, operator: Operator) -> Tensor:
        """What an operator reads, before any PAD."""
        source = operator.sources[0]
        maker = self.producers.get(source)
        return maker.sources[0] if maker is not None and maker.code == "PAD" else source

    def window(self, operator: Operator) -> Window:
        """Of a convolution with its PAD, or of a pool. For a TRANSPOSE_CONV, the convolution that it transposes."""
        options, source = operator.options, operator.sources[0]
        image = operator.outputs[0] if operator.code == "TRANSPOSE_CONV" else self.image_of(operator)
        kernel = (options.filterHeight, options.filterWidth) if operator.code in POOLS else operator.weights.shape[1:3]
        size, strides = pair(image.shape[1:3]), (options.strideH, options.strideW)
        dilations = getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)
        window = Window(size, pair(kernel), strides, dilations=dilations)
        if options.padding == schema.Padding.SAME:
            return replace(window, pads=window.same_pads("after"))
        if self.image_of(operator) is source:
            return window
        _, rows, columns, _ = self.producers[source].inputs[1].values
        return replace(window, pads=pads_of(pair(rows), pair(columns)))


def _read_tensor(entry: Any, data: np.ndarray | None) -> Tensor:
    name = entry.name.decode()
    tensor = Tensor(name.partition(":")[2] or name, tuple(map(int, entry.shape)), np.empty(0))
    if entry.quantization is not None:
        tensor.scales, tensor.axis = entry.quantization.scale, entry.quantization.quantizedDimension
        tensor.zero_point = int(entry.quantization.zeroPoint[0])
    if data is not None:
        tensor.values = data.view(np.int8 if entry.type == schema.TensorType.INT8 else np.int32).reshape(tensor.shape)
    return tensor


def rotation_of(tensor: Tensor) -> tuple[str, int]:
    """The name of the ONNX tensor that it holds, and which channel of that is its first."""
    found = re.fullmatch(r"(.*)/from_channel_(\d+)", tensor.name, re.DOTALL)
    return (found[1], int(found[2])) if found else (tensor.name, 0)
