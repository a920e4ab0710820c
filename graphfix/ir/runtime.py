"""Runs whole models in onnxruntime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime as ort
from onnx import helper

from graphfix.data.inputs import Feeds, InputSpec
from graphfix.errors import GraphfixError
from graphfix.ir.chunks import in_chunks
from graphfix.ir.convert import to_onnx
from graphfix.ir.cores import chosen_jobs
from graphfix.ir.files import ModelSource, load
from graphfix.ir.input_shapes import InputShapes
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Tensor, constant
from graphfix.ir.runnable import with_fixed_inputs
from graphfix.ir.scores import head_operators

ort.disable_telemetry_events()  # For a program that imported onnxruntime before graphfix.
# All sessions share one arena. With one each, faulting its pages in takes a quarter of a build's time.
ort.create_and_register_allocator(
    ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT),
    ort.OrtArenaCfg({"initial_chunk_size_bytes": 2**30, "max_dead_bytes_per_chunk": 2**12}),
)

_FEW_WEIGHTS = 4096
_INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger")


class Session:
    """A model ready to run. `extra_outputs` names inner tensors to return as well. `weights` are external ones."""

    def __init__(self, model: onnx.ModelProto, extra_outputs: Sequence[str] = (), weights: Feeds | None = None) -> None:
        self.inputs = input_specs(model)
        self._sequences = [value.name for value in model.graph.input if value.type.HasField("sequence_type")]
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.head: frozenset[str] | None = None
        """The operators after the last layers with weights, where `open_model` has looked."""
        declared = [value.name for value in model.graph.output]
        self.output_names = list(dict.fromkeys([*declared, *extra_outputs]))
        self._chunks = [Session(each, (), weights) for each in in_chunks(model, self.output_names)]
        if self._chunks:
            return
        # Protobuf appends repeated fields on parsing, which adds the outputs without copying the model.
        extra = onnx.ModelProto()
        extra.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.output_names[len(declared) :])
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = chosen_jobs() or 0  # Left to itself, it takes the physical cores.
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Fused integer kernels saturate on some processors; Q/DQ must mean the same everywhere.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        if names := [each.name for each in model.graph.initializer if weights and each.name in weights]:
            self._weights = [ort.OrtValue.ortvalue_from_numpy((weights or {})[name]) for name in names]
            options.add_external_initializers(names, self._weights)
        if _multiplies_unsigned_inputs(model):
            options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            self._session = ort.InferenceSession(
                model.SerializeToString() + extra.SerializeToString(),
                options,
                ["CPUExecutionProvider"],
                # It removes a Conv's result even if that is an output.
                disabled_optimizers=["ConvAddActivationFusion"],
            )
        except Exception as error:  # onnxruntime's exceptions share no base class.
            raise GraphfixError(f"onnxruntime cannot load the model: {_first_line(error)}") from error

    @classmethod
    def using_up(cls, network: Network, extra_outputs: Sequence[str] = ()) -> Session:
        """Large weights go around protobuf, which would copy them five times."""
        weights = {}
        for node in network.nodes:
            for at, tensor in enumerate(node.inputs):
                is_large = (values := constant(tensor)) is not None and values.size > _FEW_WEIGHTS
                if is_large and tensor.dtype == np.float32 and not network.is_output(tensor):
                    weights[tensor.name], node.inputs[at] = np.ascontiguousarray(values), gs.Variable(tensor.name)
        model = to_onnx(network)
        for name, values in weights.items():
            stored = model.graph.initializer.add(name=name, dims=values.shape, data_type=onnx.TensorProto.FLOAT)
            stored.data_location, stored.external_data.add(key="location").value = stored.EXTERNAL, "memory"
        return cls(model, extra_outputs, weights)

    def run(self, feeds: Mapping[str, np.ndarray]) -> Feeds:
        if self._chunks:
            values = dict(feeds) | checked_feeds(self.inputs, feeds)
            for chunk in self._chunks:
                values |= chunk.run(values)
            return {name: values[name] for name in self.output_names}
        try:
            sequences = {name: feeds[name] for name in self._sequences}
            results = self._session.run(self.output_names, checked_feeds(self.inputs, feeds) | sequences)
        except GraphfixError:
            raise
        except Exception as error:
            raise GraphfixError(f"onnxruntime cannot run the model: {_first_line(error)}") from error
        return dict(zip(self.output_names, results, strict=True))


def _multiplies_unsigned_inputs(model: onnx.ModelProto) -> bool:
    """Whether the model has integer products, all of uint8 inputs.

    With int8 weights, those saturate on x86 without VNNI. onnxruntime's remedy makes the weights uint8, and it then
    has no kernel for an int8 input.
    """
    signed = {weight.name for weight in model.graph.initializer if weight.data_type == onnx.TensorProto.INT8}
    products = [node for node in model.graph.node if node.op_type in _INTEGER_PRODUCTS]
    # The third input of each is its first input's zero point, which has that input's type.
    return bool(products) and not any(signed.intersection(node.input[2:3]) for node in products)


def open_model(source: ModelSource, input_shapes: InputShapes | None = None) -> Session:
    return with_its_head(with_fixed_inputs(load(source), input_shapes))


def with_its_head(model: onnx.ModelProto, extra_outputs: Sequence[str] = ()) -> Session:
    session = Session(model, extra_outputs)
    session.head = head_operators(model.graph)
    return session


def observer(network: Network, tensors: Sequence[Tensor]) -> Callable[[Feeds], Feeds]:
    """A function from a sample to it and these tensors' values. Only the nodes that compute them run."""
    wanted = list({tensor.name: tensor for tensor in tensors if tensor.inputs}.values())
    session = Session.using_up(network.extract(upstream(wanted), wanted)) if wanted else None
    return lambda feeds: feeds | (session.run(feeds) if session else {})


def input_specs(model: onnx.ModelProto) -> list[InputSpec]:
    """An axis of unknown size has size 0."""
    stored = {weight.name for weight in model.graph.initializer}
    return [
        InputSpec(
            value.name,
            tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim),
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
        )
        for value in model.graph.input
        if value.name not in stored and value.type.HasField("tensor_type")
    ]


def checked_feeds(inputs: Sequence[InputSpec], feeds: Mapping[str, np.ndarray]) -> Feeds:
    """The arrays for these inputs, each in its input's type."""
    checked = {}
    for spec in inputs:
        if spec.name not in feeds:
            raise GraphfixError(f"no array for input {spec.name!r}; got {', '.join(map(repr, feeds)) or 'none'}")
        array = np.asarray(feeds[spec.name], dtype=spec.dtype)
        if spec.shape and 0 not in spec.shape and array.shape != spec.shape:
            raise GraphfixError(f"input {spec.name!r} needs shape {spec.shape}, not {array.shape}")
        checked[spec.name] = array
    return checked


def zero_feeds(inputs: Sequence[InputSpec]) -> Feeds:
    return {spec.name: np.zeros(spec.shape, spec.dtype) for spec in inputs}


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
