"""All the CPU's work in a build as one graph: its stages, and the conversions to and from the NPU's int8 ports."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.artifact.manifest import Manifest
from graphfix.backends.ports import PortEntry, StageEntry
from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.convert import from_onnx
from graphfix.ir.network import Network, Provenance, assemble, upstream
from graphfix.ir.nodes import Node, Tensor, is_custom, kind, producer, static_shape
from graphfix.ir.normalize import WORKING_OPSET
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN
from graphfix.ir.windows import TO_NCHW, TO_NHWC


@dataclass(frozen=True)
class NpuCall:
    entry: StageEntry
    before: str
    """What to call the CPU's work ahead of it."""
    inputs: list[Tensor]
    outputs: list[Tensor]


class HostGraph:
    """Its tensors have names of their own, since a port and the float tensor that it stands for have the same."""

    def __init__(self, manifest: Manifest, cpu_stages: Mapping[str, onnx.ModelProto]) -> None:
        networks = {name: from_onnx(model) for name, model in cpu_stages.items()}
        plain = onnx.helper.make_model(onnx.GraphProto(), opset_imports=[onnx.helper.make_opsetid("", WORKING_OPSET)])
        plain.ir_version = onnx.helper.find_min_ir_version_for(plain.opset_import)
        self._provenance = Provenance(next((network.provenance.header for network in networks.values()), plain))
        self.build = Builder(Network(gs.Graph(), self._provenance), gs.Node("Identity", "deploy"))
        self.inputs = [self._variable(entry.dtype, entry.shape) for entry in manifest.inputs]
        self.calls: list[NpuCall] = []
        self._known = {entry.name: tensor for entry, tensor in zip(manifest.inputs, self.inputs, strict=True)}
        self._ports: dict[tuple[object, ...], Tensor] = {}
        before = None
        for stage in manifest.stages:
            if stage.device == "cpu":
                self._link(networks[stage.name], stage)
                before = stage.name
            else:
                inputs, outputs = list(map(self._quantized, stage.inputs)), list(map(self._port, stage.outputs))
                self.calls.append(NpuCall(stage, before or f"to_{stage.name}", inputs, outputs))
                before = None
        self.outputs = [self._known[entry.name] for entry in manifest.outputs]

    def network(self, results: list[Tensor]) -> Network:
        """A copy that computes these from the model's inputs and the NPU's outputs."""
        sources = [*self.inputs, *(port for call in self.calls for port in call.outputs)]
        return assemble(upstream(results), sources, list({t.name: t for t in results}.values()), self._provenance)

    def _variable(self, dtype: str | None, shape: list[int] | list[int | None] | None) -> Tensor:
        return gs.Variable(self._provenance.unique("tensor"), np.dtype(dtype), shape)

    def _port(self, port: PortEntry) -> Tensor:
        steps = self._ports[_form(port)] = self._variable("int8", port.shape)
        if port.name is not None:
            ordered = steps if port.onnx_layout == "NHWC" else self._transposed(steps, TO_NCHW)
            centred = self.build.op(
                "Sub", self.build.op("Cast", ordered, to=onnx.TensorProto.FLOAT), 1.0 * port.zero_point
            )
            self._known[port.name] = self.build.op("Mul", centred, float(port.scale))
        return steps

    def _quantized(self, port: PortEntry) -> Tensor:
        """One stage's output is the next one's input as it is, if they have the same form."""
        if _form(port) not in self._ports:
            op, values = self.build.op, self._known[port.name or ""]
            if values.dtype != np.float32:
                values = op("Cast", values, to=onnx.TensorProto.FLOAT)
            steps = op("Add", op("Round", op("Div", values, float(port.scale))), 1.0 * port.zero_point)
            steps = op("Cast", op("Clip", steps, 1.0 * INT8_MIN, 1.0 * INT8_MAX), to=onnx.TensorProto.INT8)
            self._ports[_form(port)] = steps if port.onnx_layout == "NHWC" else self._transposed(steps, TO_NHWC)
        return self._ports[_form(port)]

    def _transposed(self, tensor: Tensor, order: list[int]) -> Tensor:
        return self.build.op("Transpose", tensor, perm=order)

    def _link(self, network: Network, stage: StageEntry) -> None:
        local = {tensor.name: self._known[tensor.name] for tensor in network.inputs}
        for node in network.nodes:
            if is_custom(node) or node.name in network.provenance.control_flow:
                why = "is a custom operator" if is_custom(node) else "has a subgraph"
                raise GraphfixError(f"cannot deploy {stage.file}: its node {node.name!r} ({node.op}) {why}")
            inputs = [local.get(tensor.name) or self._constant(tensor) for tensor in node.inputs]
            if (result := self._product_without_large_transpose(node, inputs)) is not None:
                local[node.outputs[0].name] = result
                continue
            outputs = [gs.Variable(self._provenance.unique("tensor"), t.dtype, t.shape) for t in node.outputs]
            gs.Node(node.op, self._provenance.unique(node.name), dict(node.attrs), inputs, outputs, node.domain)
            local.update((old.name, new) for old, new in zip(node.outputs, outputs, strict=True) if old.name)
        for tensor in network.outputs:
            self._known[tensor.name] = local.get(tensor.name) or self.build.op("Identity", self._constant(tensor))

    def _constant(self, tensor: Tensor) -> Tensor:
        return gs.Constant(self._provenance.unique("constant"), tensor.values) if tensor.name else gs.Variable.empty()

    def _product_without_large_transpose(self, node: Node, inputs: list[Tensor]) -> Tensor | None:
        """A B' is (B A')'. In attention, B is far larger than the two that this transposes."""
        maker = producer(inputs[-1]) if kind(node) == "MatMul" else None
        shapes = [static_shape(tensor) or () for tensor in [*inputs, node.outputs[0]]]
        if maker is None or kind(maker) != "Transpose" or len({*map(len, shapes)}) > 1 or len(shapes[0]) < 2:
            return None
        rank, (left, right, result) = len(shapes[0]), map(math.prod, shapes)
        swap = [*range(rank - 2), rank - 1, rank - 2]
        if list(maker.attrs.get("perm", ())) != swap or right <= left + result:
            return None
        return self._transposed(self.build.op("MatMul", maker.inputs[0], self._transposed(inputs[0], swap)), swap)


def _form(port: PortEntry) -> tuple[object, ...]:
    return port.name, port.scale, port.zero_point, port.onnx_layout, *port.shape
