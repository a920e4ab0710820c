"""Replays the graph from which driver 25.03 writes its command stream, as it dumps it for Graphviz."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.read_back.meaning import UNWRITTEN, Meaning, parsing
from graphfix.backends.ethos_n.read_back.memory import Access, Memory
from graphfix.backends.ethos_n.read_back.steps import Mce, Shape, ple_step, weight_header
from graphfix.backends.ethos_n.support_library import Compiled
from graphfix.backends.tflite.graph import Operator, Tensor

_NODE = re.compile(r'^(\w+(?:Op|Buffer)_\d+)\[label = "(.*?)",', re.MULTILINE)
_EDGE = re.compile(r'^(\w+_\d+) -> (\w+_\d+)(?:\[ label="Input (\d)"\])?$', re.MULTILINE)
_BRICK_DEPTH = 16


class _Node:
    """An operation or a buffer."""

    result: _Node

    def __init__(self, name: str, label: str) -> None:
        self.kind = name.partition("_")[0]
        self.fields: dict[str, str] = dict(
            re.split(r" = |: ", line, maxsplit=1) for line in label.split("\\n") if re.search("[=:]", line)
        )
        self.inputs: dict[int, _Node] = {}

    def numbers(self, field: str) -> Shape:
        return tuple(map(int, re.findall(r"-?\d+", self.fields[field])))

    def parameters(self, field: str) -> dict[str, int]:
        return {name: int(value) for name, value in re.findall(r"(\w+): (-?\d+)", self.fields[field])}

    @property
    def shape(self) -> Shape:
        return self.numbers("Tensor shape")

    @property
    def is_signed(self) -> bool:
        """The library moves a bilinear resize to uint8 and back."""
        return self.fields["Data Type"].startswith("INT8")

    def as_int8(self, value: int) -> int:
        return value if self.is_signed else value - 128

    @property
    def zero_point(self) -> int:
        return self.as_int8(self.numbers("Quant. Info")[0])


def _operations(text: str) -> list[_Node]:
    nodes = {name: _Node(name, label) for name, label in _NODE.findall(text)}
    for source, target, slot in _EDGE.findall(text):
        if nodes[target].kind.endswith("Op"):
            nodes[target].inputs[int(slot or 0)] = nodes[source]
        else:
            nodes[source].result = nodes[target]
    return sorted(
        (node for node in nodes.values() if node.kind.endswith("Op")), key=lambda op: op.numbers("Idx in OpGraph")
    )


def replay(meaning: Meaning, compiled: Compiled, dumps: Path) -> None:
    with parsing():
        network = CompiledNetwork.read(compiled.content)
        operations = _operations((dumps / "BestCombination" / "5_CompiledDetailed.dot").read_text("utf-8"))
    memory = Memory(network, meaning, compiled.input_ports)
    # The dump gives no id for a buffer of weights. They are the other constants, numbered as they are first loaded.
    operands = {op.inputs[0].numbers("Buffer ID")[0] for op in operations if "Buffer ID" in op.inputs[0].fields}
    streams = [content for number, content in sorted(network.constants.items(), reverse=True) if number not in operands]
    last_readers = {buffer: op for op in operations for buffer in op.inputs.values()}
    in_sram: dict[_Node, np.ndarray] = {}
    weights: dict[_Node, bytes] = {}
    for op in operations:
        source, result = op.inputs[0], op.result
        if op.kind == "MceOp":
            in_sram[result] = _convolve(op, in_sram[source], weights[op.inputs[1]], meaning, compiled.origins)
        elif op.kind == "PleOp":
            in_sram[result] = _run_ple(op, in_sram, meaning)
        elif op.fields["Transfer Format"] == "WEIGHT":
            weights[result] = streams.pop()
        elif source.kind == "DramBuffer":
            in_sram[result] = memory.load(_access(op, source, result))
        else:
            memory.store(_access(op, result, source), in_sram[source])
        for buffer in op.inputs.values():
            if last_readers[buffer] is op:
                in_sram.pop(buffer, None)
    memory.check_outputs(compiled.output_ports)


def _access(op: _Node, dram: _Node, sram: _Node) -> Access:
    whole = sram.shape if math.prod(sram.shape) == math.prod(dram.shape) else dram.shape
    return Access(dram.numbers("Buffer ID")[0], op.fields["Transfer Format"], whole, op.numbers("Offset"), sram.shape)


def _convolve(
    op: _Node, labels: np.ndarray, stream: bytes, meaning: Meaning, origins: Mapping[int, Operator | Tensor]
) -> np.ndarray:
    image, weights, result, upsample = op.inputs[0], op.inputs[1], op.result, op.fields["UpsampleType"]
    if upsample == "BILINEAR" and image.is_signed:  # The MAC engine blends bytes as if they had no sign.
        upsample = "BILINEAR on int8"
    step = Mce(
        operation={"CONVOLUTION": "dense", "DEPTHWISE_CONVOLUTION": "depthwise"}[op.fields["Op"]],
        weights="int8" if weights.is_signed else "uint8",
        kernel=weights.shape[:2],
        stride=op.numbers("Stride")[::-1],
        pad=op.numbers("Pad L/T")[::-1],
        upsample=upsample,
        input_zero_point=image.zero_point,
        **weight_header(stream, is_signed=result.is_signed),
    )
    shape, bounds = result.shape, tuple(map(result.as_int8, op.numbers("Lower/Upper Bound")))
    # Parts of a concatenation or split start on whole bricks. A dense convolution drops or adds the gaps between them.
    merged = [origins.get(number) for number in op.numbers("Operation Ids")] if step.operation == "dense" else []
    by_code = {origin.code: origin for origin in merged if isinstance(origin, Operator)}
    if "CONCATENATION" in by_code:
        labels = labels[..., labels[0, 0, 0] != UNWRITTEN]
    if "SPLIT_V" not in by_code:
        return meaning.run_mce(step, bounds, labels, shape)
    sizes = [part.shape[3] for part in by_code["SPLIT_V"].outputs]
    parts = np.split(meaning.run_mce(step, bounds, labels, (*shape[:3], sum(sizes))), np.cumsum(sizes)[:-1], 3)
    return np.concatenate([np.pad(part, [(0, 0)] * 3 + [(0, -part.shape[3] % _BRICK_DEPTH)]) for part in parts], 3)


def _run_ple(op: _Node, in_sram: Mapping[_Node, np.ndarray], meaning: Meaning) -> np.ndarray:
    inputs, given = [op.inputs[slot] for slot in sorted(op.inputs)], op.parameters("RuntimeParams")
    stems = ["overall"] if "overall_multiplier" in given else ["input0", "input1"]
    multipliers = [given.get(f"{stem}_multiplier", 0) / 2 ** given.get(f"{stem}_shift", 0) for stem in stems]
    window: tuple[str | int, ...] = ()
    if "pooling_size" in given:
        direction = "x" if "is_direction_x" in op.parameters("SelectionIntParams") else "y"
        window = (direction, given["pooling_size"], given["pad_before"])
    zero_points = [buffer.zero_point for buffer in inputs]
    step = ple_step(op.fields["Op"], zero_points, op.result.zero_point, multipliers, window)
    return meaning.run_ple(step, [in_sram[buffer] for buffer in inputs], op.result.shape)
