"""Assembles a TFLite flatbuffer from tensors and operators."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.ir.quant_params import QuantParams

_TYPES = {"int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}
# The first version of each operator that takes int8; 2 for those not listed.
_INT8_VERSIONS = dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), 3)
_INT8_VERSIONS |= dict.fromkeys(("RESHAPE", "HARD_SWISH", "RELU_N1_TO_1", "QUANTIZE"), 1)
_OLDEST_CODE_LIMIT = 127


class TfliteFile:
    """Tensors are known by their index."""

    def __init__(self) -> None:
        self._graphs: list[Any] = []
        self._graph = _new_graph()
        self._buffers = [schema.BufferT()]
        self._codes: dict[str, int] = {}

    def activation(self, name: str, shape: Sequence[int], params: QuantParams) -> int:
        return self._tensor(name, shape, "int8", 0, _quantization([params.scale], params.zero_point, 0))

    def constant(
        self, values: np.ndarray, scales: Sequence[float] | np.ndarray = (), zero_point: int = 0, axis: int = 0
    ) -> int:
        self._buffers.append(schema.BufferT(data=np.frombuffer(np.ascontiguousarray(values).tobytes(), np.uint8)))
        quantization = _quantization(scales, zero_point, axis) if len(scales) else None
        index = len(self._buffers) - 1
        return self._tensor(f"constant_{index}", values.shape, values.dtype.name, index, quantization)

    def operator(
        self, code: str, inputs: Sequence[int], outputs: Sequence[int], options: str | None = None, **fields: Any
    ) -> None:
        """`options` names the schema's table for this operator, less "Options"; `fields` fill it."""
        operator = schema.OperatorT(self._codes.setdefault(code, len(self._codes)), list(inputs), list(outputs))
        if options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self._graph.operators.append(operator)

    def end_graph(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Inputs and outputs get plain numbered names, which survive every tool down to `rtvm`."""
        for stem, tensors in (("input", inputs), ("output", outputs)):
            for number, index in enumerate(tensors):
                self._graph.tensors[index].name = f"{stem}_{number}"
        self._graph.inputs, self._graph.outputs = list(inputs), list(outputs)
        self._graphs.append(self._graph)
        self._graph = _new_graph()

    def finish(self, *, with_signatures: bool = False) -> bytes:
        """A signature lets LiteRT run a graph other than the first. Each is named by its graph's number."""
        codes = []
        for name in self._codes:
            code = getattr(schema.BuiltinOperator, name)
            codes.append(schema.OperatorCodeT(min(code, _OLDEST_CODE_LIMIT), None, _INT8_VERSIONS.get(name, 2), code))
        builder = flatbuffers.Builder()
        model = schema.ModelT(3, codes, self._graphs, "graphfix", self._buffers)
        if with_signatures:
            model.signatureDefs = [_signature(number, graph) for number, graph in enumerate(self._graphs)]
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _tensor(self, name: str, shape: Sequence[int], dtype: str, buffer: int, quantization: Any) -> int:
        index = len(self._graph.tensors)
        self._graph.tensors.append(schema.TensorT(list(shape), _TYPES[dtype], buffer, f"{index}:{name}", quantization))
        return index


def _new_graph() -> Any:
    return schema.SubGraphT(tensors=[], operators=[], name="main")


def _signature(number: int, graph: Any) -> Any:
    ins, outs = ([schema.TensorMapT(graph.tensors[i].name, i) for i in side] for side in (graph.inputs, graph.outputs))
    return schema.SignatureDefT(ins, outs, signatureKey=str(number), subgraphIndex=number)


def _quantization(scales: Sequence[float] | np.ndarray, zero_point: int, axis: int) -> Any:
    zeros = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(
        scale=np.asarray(scales, np.float32), zeroPoint=zeros, quantizedDimension=axis
    )
