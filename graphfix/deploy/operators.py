"""The nodes that the library's runtime evaluates itself, since their sizes or indices come from the data."""

import math
from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.backends.cpu.operators import IN_THE_RUNTIME, TYPES, needs_runtime
from graphfix.data.inputs import Feeds
from graphfix.deploy.definition import Code
from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, kind, optional_input, static_shape
from graphfix.ir.runtime import observer

_REDUCTIONS = ("none", "add", "mul", "max", "min")
_SCRATCH_BYTES = 64
"""For each element that TopK or NonMaxSuppression ranks: its rank, its box and its row in the result."""


def runtime_call(node: Node) -> tuple[Code, list[Tensor], list[int]]:
    """The function, its inputs and its attributes."""
    inputs = list(node.inputs)
    if node.op == "ConstantOfShape":
        inputs.append(gs.Constant("value", node.attrs["value"].values if node.attrs else np.zeros(1, np.float32)))
    if "axes" in node.attrs:
        inputs.append(gs.Constant("axes", np.array(node.attrs["axes"], np.int64)))
    attributes = [node.attrs.get(name, default) for name, default in IN_THE_RUNTIME[node.op].items()]
    attributes = [_REDUCTIONS.index(each) if isinstance(each, str) else each for each in attributes]
    function = Code(f"onnx::{'ShapeOf' if node.op == 'Shape' else node.op}")
    return function, inputs, [*attributes, *node.attrs.get("perm", ())]


def varying_bytes(network: Network, sample: Feeds) -> int:
    """Room for the tensors whose sizes vary: as they are when every selection takes nothing, and everything."""
    nodes = list(filter(needs_runtime, network.nodes))
    varying = [tensor.name for node in nodes for tensor in node.outputs if static_shape(tensor) is None]
    ranked = [node.inputs[node.op != "TopK"] for node in nodes if node.op in ("TopK", "NonMaxSuppression")]
    if not (varying or ranked):
        return 0
    seen = [
        _at_extreme(network, {*varying, *(t.name for t in ranked)}, sample, takes_all) for takes_all in (False, True)
    ]
    total = sum(max(values[name].nbytes for values in seen) for name in varying)
    for tensor in ranked:
        count = math.prod(tensor.shape) if static_shape(tensor) else max(values[tensor.name].size for values in seen)
        total += _SCRATCH_BYTES * count
    return 2 * total + 1024 * len(nodes)  # Pages that are never used cost nothing.


def _at_extreme(original: Network, names: Collection[str], sample: Feeds, takes_all: bool) -> Feeds:
    network = original.extract(original.nodes, [tensor for name, tensor in original.tensors().items() if name in names])
    for node in network.nodes:
        op = Builder(network, node).op
        if kind(node) == "NonZero":
            node.inputs[0] = op("Expand", np.array(takes_all), op("Shape", node.inputs[0]))
        elif kind(node) == "NonMaxSuppression":
            sizes = op("Shape", node.inputs[1])
            limit = optional_input(node, 2) if takes_all else None
            kept = op("Min", op("Gather", sizes, [2]), np.zeros(1, np.int64) if limit is None else limit)
            rows = op("Mul", op("Mul", op("Gather", sizes, [0]), op("Gather", sizes, [1])), kept)
            node.op, node.attrs = "Expand", {}
            node.inputs = [Builder(network, node).constant([0]), op("Concat", rows, [3], axis=0)]
    network.tidy()
    return observer(network, network.outputs)(sample)


def c_type(tensor: Tensor) -> Code:
    dtype = np.dtype(tensor.dtype)
    if dtype.name not in TYPES:
        raise GraphfixError(f"cannot deploy a model with {dtype} values")
    return Code(f"GF_{dtype.name.upper()}")
