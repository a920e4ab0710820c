"""Replays the graph from which driver 25.03 writes its command stream, as it dumps it for Graphviz."""

import math
import re

import numpy as np

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from support.read_back.meaning import UNWRITTEN, Meaning
from support.read_back.memory import Access, Memory
from support.read_back.steps import Mce, ple_step, weight_header

_NODE = re.compile(r'^(\w+(?:Op|Buffer)_\d+)\[label = "(.*?)",', re.MULTILINE)
_EDGE = re.compile(r'^(\w+_\d+) -> (\w+_\d+)(?:\[ label="Input (\d)"\])?$', re.MULTILINE)
_BRICK_DEPTH = 16


class _Node:
    def __init__(self, name, label):
        self.kind = name.partition("_")[0]
        self.fields = dict(
            re.split(r" = |: ", line, maxsplit=1) for line in label.split("\\n") if re.search("[=:]", line)
        )
        self.inputs, self.result = {}, None

    def numbers(self, field):
        return tuple(map(int, re.findall(r"-?\d+", self.fields[field])))

    def parameters(self, field):
        return {name: int(value) for name, value in re.findall(r"(\w+): (-?\d+)", self.fields[field])}

    @property
    def shape(self):
        return self.numbers("Tensor shape")

    @property
    def zero_point(self):
        return self.numbers("Quant. Info")[0]


def _operations(text):
    nodes = {name: _Node(name, label) for name, label in _NODE.findall(text)}
    for source, target, slot in _EDGE.findall(text):
        if nodes[target].kind.endswith("Op"):
            nodes[target].inputs[int(slot or 0)] = nodes[source]
        else:
            nodes[source].result = nodes[target]
    return sorted(
        (node for node in nodes.values() if node.kind.endswith("Op")), key=lambda op: op.numbers("Idx in OpGraph")
    )


def read_back(graph, compiled, folder):
    """`folder` is where it was compiled, with `debug`."""
    network, meaning = CompiledNetwork.read(compiled.content), Meaning(graph)
    memory = Memory(network, meaning, compiled.input_ports)
    operations = _operations((folder / "BestCombination" / "5_CompiledDetailed.dot").read_text("utf-8"))
    # The dump gives no id for a buffer of weights. They are the other constants, numbered as they are first loaded.
    operands = {op.inputs[0].numbers("Buffer ID")[0] for op in operations if "Buffer ID" in op.inputs[0].fields}
    weights = iter(content for number, content in sorted(network.constants.items()) if number not in operands)
    in_sram = {}
    for op in operations:
        source, result = op.inputs[0], op.result
        if op.kind == "MceOp":
            in_sram[result] = _convolve(op, in_sram, meaning, compiled.origins)
        elif op.kind == "PleOp":
            in_sram[result] = _run_ple(op, in_sram, meaning)
        elif op.fields["Transfer Format"] == "WEIGHT":
            in_sram[result] = next(weights)
        elif source.kind == "DramBuffer":
            in_sram[result] = memory.load(_access(op, source, result))
        else:
            memory.store(_access(op, result, source), in_sram[source])
    memory.check_outputs(compiled.output_ports)


def _access(op, dram, sram):
    whole = sram.shape if math.prod(sram.shape) == math.prod(dram.shape) else dram.shape
    return Access(dram.numbers("Buffer ID")[0], op.fields["Transfer Format"], whole, op.numbers("Offset"), sram.shape)


def _convolve(op, in_sram, meaning, origins):
    image, weights = op.inputs[0], op.inputs[1]
    step = Mce(
        operation={"CONVOLUTION": "dense", "DEPTHWISE_CONVOLUTION": "depthwise"}[op.fields["Op"]],
        weights=weights.fields["Data Type"].partition("_")[0].lower(),
        kernel=weights.shape[:2],
        stride=op.numbers("Stride")[::-1],
        pad=op.numbers("Pad L/T")[::-1],
        upsample=op.fields["UpsampleType"],
        input_zero_point=image.zero_point,
        **weight_header(in_sram[weights]),
    )
    labels, shape, bounds = in_sram[image], op.result.shape, op.numbers("Lower/Upper Bound")
    # Parts of a concatenation or split start on whole bricks. A dense convolution drops or adds the gaps between them.
    merged = [origins.get(number) for number in op.numbers("Operation Ids")] if step.operation == "dense" else []
    by_code = {getattr(origin, "code", None): origin for origin in merged}
    if "CONCATENATION" in by_code:
        labels = labels[..., labels[0, 0, 0] != UNWRITTEN]
    if "SPLIT_V" not in by_code:
        return meaning.run_mce(step, bounds, labels, shape)
    sizes = [part.shape[3] for part in by_code["SPLIT_V"].outputs]
    parts = np.split(meaning.run_mce(step, bounds, labels, (*shape[:3], sum(sizes))), np.cumsum(sizes)[:-1], 3)
    return np.concatenate([np.pad(part, [(0, 0)] * 3 + [(0, -part.shape[3] % _BRICK_DEPTH)]) for part in parts], 3)


def _run_ple(op, in_sram, meaning):
    inputs, given = [op.inputs[slot] for slot in sorted(op.inputs)], op.parameters("RuntimeParams")
    multipliers = [given.get(f"input{n}_multiplier", 0) / 2 ** given.get(f"input{n}_shift", 0) for n in (0, 1)]
    window = ()
    if "pooling_size" in given:
        direction = "x" if "is_direction_x" in op.parameters("SelectionIntParams") else "y"
        window = (direction, given["pooling_size"], given["pad_before"])
    zero_points = [buffer.zero_point for buffer in inputs]
    step = ple_step(op.fields["Op"], zero_points, op.result.zero_point, multipliers, window)
    return meaning.run_ple(step, [in_sram[buffer] for buffer in inputs], op.result.shape)
