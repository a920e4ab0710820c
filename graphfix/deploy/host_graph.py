"""All the CPU's work in a build as one graph: its stages, and the conversions to and from the NPU's int8 ports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.backends.cpu.spelling import Speller
from graphfix.backends.cpu.spelling.sequences import is_sequence
from graphfix.backends.ports import PortEntry, StageEntry, TensorEntry
from graphfix.deploy.respelling import respelled
from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.network import Network, Provenance, assemble, upstream
from graphfix.ir.nodes import Tensor
from graphfix.ir.normalize import WORKING_OPSET
from graphfix.ir.pattern import Declined
from graphfix.ir.resizes import source_positions
from graphfix.ir.windows import TO_NCHW, TO_NHWC


@dataclass(frozen=True)
class NpuCall:
    entry: StageEntry
    run: int
    before: dict[str, list[Tensor]]
    """The inputs again, under the name of the CPU's step that fills them."""
    inputs: list[Tensor]
    outputs: list[Tensor]


class HostGraph:
    """Its tensors have names of their own, since a port and the float tensor that it stands for have the same."""

    def __init__(
        self,
        inputs: Sequence[TensorEntry],
        stages: Sequence[StageEntry],
        outputs: Sequence[TensorEntry],
        networks: Mapping[str, Network],
    ) -> None:
        """`networks` are those of the CPU's stages."""
        plain = onnx.helper.make_model(onnx.GraphProto(), opset_imports=[onnx.helper.make_opsetid("", WORKING_OPSET)])
        plain.ir_version = onnx.helper.find_min_ir_version_for(plain.opset_import)
        self._provenance = Provenance(next((network.provenance.header for network in networks.values()), plain))
        self.build = Builder(Network(gs.Graph(), self._provenance), gs.Node("Identity", "deploy"))
        self.inputs = [self._variable(entry.dtype, entry.shape) for entry in inputs]
        self.calls: list[NpuCall] = []
        self.resizes: dict[str, tuple[Tensor, tuple[np.ndarray, np.ndarray]]] = {}
        """For the result of each plain Resize, its input, and where it reads its rows and its columns."""
        self._known = {entry.name: tensor for entry, tensor in zip(inputs, self.inputs, strict=True)}
        self._ports: dict[tuple[object, ...], Tensor] = {}
        makers: dict[str | None, str] = {}
        for stage in stages:
            if stage.device == "cpu":
                self._link(networks[stage.name], stage)
                makers.update((entry.name, stage.name) for entry in stage.outputs)
            else:
                self._call(stage, makers)
                makers.clear()
        self.outputs = [self._computed(entry.name) for entry in outputs]

    def input(self, name: str) -> Tensor:
        return self._known[name]

    def network(self, results: list[Tensor]) -> Network:
        """A copy that computes these from the model's inputs and the NPU's outputs."""
        sources = [*self.inputs, *(port for call in self.calls for port in call.outputs)]
        return assemble(upstream(results), sources, list({t.name: t for t in results}.values()), self._provenance)

    @property
    def summaries(self) -> dict[str, tuple[Tensor, PortEntry]]:
        """By the name of the port that each is of."""
        found = {}
        for call in self.calls:
            ports = {entry.port: tensor for entry, tensor in zip(call.entry.outputs, call.outputs, strict=True)}
            for entry in call.entry.outputs:
                if entry.summarized:
                    found[ports[entry.summarized].name] = ports[entry.port], entry
        return found

    def _computed(self, name: str) -> Tensor:
        if is_sequence(tensor := self._known[name]):
            raise GraphfixError(f"cannot deploy the output {name!r}: it is a sequence")
        return self.build.op("Identity", tensor) if isinstance(tensor, gs.Constant) else tensor

    def _variable(self, dtype: str | None, shape: list[int] | list[int | None] | None) -> Tensor:
        return gs.Variable(self._provenance.unique("tensor"), np.dtype(dtype), shape)

    def _call(self, stage: StageEntry, makers: Mapping[str | None, str]) -> None:
        """Once for each image of its batch. `makers` has the CPU stage that made each tensor since the last call."""
        for run in range(stage.runs):
            inputs = [self._quantized(port, run, stage.runs) for port in stage.inputs]
            outputs = [self._variable("int8", port.shape) for port in stage.outputs]
            self._ports.update(zip((_form(port, run) for port in stage.outputs), outputs, strict=True))
            before: dict[str, list[Tensor]] = {}
            for port, tensor in zip(stage.inputs, inputs, strict=True):
                label = makers.get(port.name, f"to_{stage.name}")
                before.setdefault(step_name(f"to_{stage.name}", run) if run else label, []).append(tensor)
            self.calls.append(NpuCall(stage, run, before, inputs, outputs))
        for at, port in enumerate(stage.outputs):
            if port.name is not None:
                images = [self._dequantized(port, call.outputs[at]) for call in self.calls[-stage.runs :]]
                self._known[port.name] = self.build.concat(images, 0)

    def _dequantized(self, port: PortEntry, steps: Tensor) -> Tensor:
        ordered = steps if port.onnx_layout == "NHWC" else self._transposed(steps, TO_NCHW)
        centred = self.build.op("Sub", self.build.op("Cast", ordered, to=onnx.TensorProto.FLOAT), 1.0 * port.zero_point)
        return self.build.op("Mul", centred, float(port.scale))

    def _quantized(self, port: PortEntry, run: int, runs: int) -> Tensor:
        """One stage's output is the next one's input as it is, if they have the same form."""
        if (form := _form(port, run)) not in self._ports:
            op, values = self.build.op, self._known[port.name or ""]
            if runs > 1:
                values = op("Slice", values, [run], [run + 1], [0])
            if values.dtype != np.float32:
                values = op("Cast", values, to=onnx.TensorProto.FLOAT)
            steps = op("QuantizeLinear", values, float(port.scale), np.array(port.zero_point, np.int8))
            self._ports[form] = steps if port.onnx_layout == "NHWC" else self._transposed(steps, TO_NHWC)
        return self._ports[form]

    def _transposed(self, tensor: Tensor, order: list[int]) -> Tensor:
        return self.build.op("Transpose", tensor, perm=order)

    def _link(self, network: Network, stage: StageEntry) -> None:
        local = {tensor.name: self._known[tensor.name] for tensor in network.inputs}
        for node in network.nodes:
            inputs = [local.get(tensor.name) or self._constant(tensor) for tensor in node.inputs]
            if (result := respelled(network, node, inputs, self.build)) is not None:
                local[node.outputs[0].name] = result
                if node.op == "Resize" and (positions := source_positions(node)):
                    self.resizes[result.name] = inputs[0], positions
                continue
            try:
                original = network.provenance.control_flow.get(node.name)
                outputs = Speller(self._provenance, node).again(node, inputs, original)
            except Declined as reason:
                raise GraphfixError(f"cannot deploy node {node.name!r} ({node.op}) of {stage.file}: {reason}") from None
            local.update((old.name, new) for old, new in zip(node.outputs, outputs, strict=False) if old.name)
        for tensor in network.outputs:
            self._known[tensor.name] = local.get(tensor.name) or self._constant(tensor)

    def _constant(self, tensor: Tensor) -> Tensor:
        return gs.Constant(self._provenance.unique("constant"), tensor.values) if tensor.name else gs.Variable.empty()


def step_name(name: str, run: int) -> str:
    return f"{name}_image_{run}" if run else name


def _form(port: PortEntry, run: int) -> tuple[object, ...]:
    return port.name, run, port.scale, port.zero_point, port.onnx_layout, *port.shape
