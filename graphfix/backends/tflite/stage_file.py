"""Writes one stage of a build as a TFLite file, and runs that file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from graphfix.backends.base import StoredWeights, WrittenStage
from graphfix.backends.ports import PortEntry, StageEntry
from graphfix.backends.tflite import graph as tflite
from graphfix.backends.tflite.graph import CONVOLUTIONS, Graph, rotation_of
from graphfix.backends.tflite.nudging import nudged
from graphfix.backends.tflite.simulator import Arithmetic, Simulator
from graphfix.backends.tflite.writer import nhwc_tensors
from graphfix.data.inputs import Feeds
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, clip_bounds
from graphfix.ir.stage import runs_of
from graphfix.ir.windows import TO_NCHW
from graphfix.quantize.qdq import to_qdq
from graphfix.quantize.stage import IntegerStage

_NUDGED_RUNS = 3


def write_stage(name: str, stage: IntegerStage, graph: Graph, folder: Path) -> WrittenStage:
    file, network = folder / f"{name}.tflite", stage.network
    file.write_bytes(graph.to_bytes())
    inputs = _ports("input", graph.inputs, network.inputs, network)
    outputs = _ports("output", graph.outputs, network.outputs, network)
    entry = StageEntry(name, "npu", file.name, inputs, outputs, runs_of(network))
    return WrittenStage(entry, to_qdq(stage), list(_stored_weights(graph, stage)))


def _ports(stem: str, ports: Sequence[tflite.Tensor], tensors: Sequence[Tensor], network: Network) -> list[PortEntry]:
    """Ports past the last of `tensors` stand for nothing in the model."""
    nhwc, entries = nhwc_tensors(network), []
    for index, port in enumerate(ports):
        name = tensors[index].name if index < len(tensors) else None
        layout = "NHWC" if name in nhwc else "NCHW"
        entries.append(PortEntry(name, f"{stem}_{index}", list(port.shape), layout, port.params.scale, port.zero_point))
    return entries


def _stored_weights(graph: Graph, stage: IntegerStage) -> Iterator[StoredWeights]:
    for operator in graph.operators:
        if operator.code in CONVOLUTIONS:
            weights = operator.weights
            steps = weights.values.transpose((3, 0, 1, 2) if operator.code == "DEPTHWISE_CONV_2D" else (0, 3, 1, 2))
            bits = stage.convolutions[weights.name].bits if weights.name in stage.convolutions else 8
            yield StoredWeights(weights.name, bits, steps, weights.scales)


class TfliteRunner:
    def __init__(self, content: bytes, graph: Graph, entry: StageEntry, arithmetic: Arithmetic) -> None:
        """`content` is the file's, and `graph` what the NPU gets of it."""
        self._content, self._graph, self._arithmetic, self._entry = content, graph, arithmetic, entry
        self._run = arithmetic(graph, entry.file)

    def run(self, inputs: Feeds) -> Feeds:
        results = self._run([inputs[port.port] for port in self._entry.inputs])
        return {port.port: result for port, result in zip(self._entry.outputs, results, strict=True)}

    def other_right_results(self, inputs: Feeds) -> Iterator[list[np.ndarray]]:
        """The outputs of the file in LiteRT, and of the NPU's arithmetic with some roundings changed."""
        arrays, label = [inputs[port.port] for port in self._entry.inputs], self._entry.file
        yield Simulator(self._content, label).run(arrays)
        for seed in range(_NUDGED_RUNS):
            yield self._arithmetic(nudged(self._graph, seed), label)(arrays)

    def inner_values(self, inputs: Feeds, tensors: Sequence[Tensor]) -> Iterator[tuple[str, np.ndarray]]:
        """They are made outputs, since LiteRT keeps inner tensors only with kernels that round differently."""
        graph, entry = self._graph, self._entry
        ports = {port.port: port.name for port in entry.outputs if port.onnx_layout == "NCHW"}
        stored = {ports.get(tensor.name) or rotation_of(tensor)[0]: tensor for tensor in graph.producers}
        found = {}
        for tensor in tensors:
            maker = tensor.inputs[0]
            is_fused = tensor.name not in stored and clip_bounds(maker) is not None
            name = maker.inputs[0].name if is_fused else tensor.name
            if name in stored:
                found[tensor.name] = stored[name]
        exposed = Graph(graph.operators, graph.inputs, list(dict.fromkeys([*found.values(), *graph.outputs])))
        results = self._arithmetic(exposed, entry.file)([inputs[port.port] for port in entry.inputs])
        by_tensor = dict(zip(exposed.outputs, results, strict=True))
        for name, kept in found.items():
            yield name, np.roll(by_tensor[kept].transpose(TO_NCHW), rotation_of(kept)[1], axis=1)
