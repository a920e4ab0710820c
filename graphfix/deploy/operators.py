"""The nodes that the library's runtime evaluates itself, since their sizes or indices come from the data."""

import math
from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.data.inputs import Feeds
from graphfix.deploy.definition import Code
from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, kind, optional_input, static_shape, variables
from graphfix.ir.runtime import observer

MAX_RANK = 8
_PLAIN = (
    "Abs Add And Cast Ceil Clip ConstantOfShape Div Equal Exp Expand Floor Greater GreaterOrEqual Identity Less "
    "LessOrEqual Max Min Mul Neg NonZero Not Or Pad Pow Range Relu Round ScatterND Sigmoid Size Slice Sqrt Squeeze Sub "
    "Tile Transpose Unsqueeze Where"
)
_ATTRIBUTES: dict[str, dict[str, int]] = {
    **{name: {} for name in _PLAIN.split()},
    **{name: {"axis": 0} for name in ("Concat", "Gather", "GatherElements", "ScatterElements", "Split")},
    **{name: {"axis": 0, "keepdims": 1, "select_last_index": 0} for name in ("ArgMax", "ArgMin")},
    **{name: {"keepdims": 1, "noop_with_empty_axes": 0} for name in ("ReduceMax", "ReduceMin", "ReduceSum")},
    "Flatten": {"axis": 1},
    "GatherND": {"batch_dims": 0},
    "Mod": {"fmod": 0},
    "NonMaxSuppression": {"center_point_box": 0},
    "Reshape": {"allowzero": 0},
    "Shape": {"start": 0, "end": MAX_RANK},
    "TopK": {"axis": -1, "largest": 1},
}
"""Those that the runtime reads, in its order, with their defaults."""
_ONLY_DEFAULTS = {"mode": "constant", "reduction": "none"}
_TYPES = {np.dtype(name) for name in ("float32", "float64", "int64", "int32", "int8", "uint8", "bool")}
_ALWAYS = ("TopK", "NonZero", "NonMaxSuppression", "Shape", "Size", "Range", "ConstantOfShape")
_INDEXED_BY_SECOND = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")
_SHAPED_BY_THE_REST = ("Reshape", "Slice", "Expand", "Pad", "Tile", "Split", "Squeeze", "Unsqueeze")
_SCRATCH_BYTES = 64
"""For each element that TopK or NonMaxSuppression ranks: its rank, its box and its row in the result."""


def needs_runtime(node: Node) -> bool:
    """TVM's kernels have fixed shapes, and check no index."""
    if kind(node) in _ALWAYS or any(static_shape(t) is None for t in [*node.inputs, *node.outputs] if t.name):
        return True
    computed = {tensor.name for tensor in variables(node)}
    if kind(node) in _INDEXED_BY_SECOND:
        return node.inputs[1].name in computed
    return kind(node) in _SHAPED_BY_THE_REST and any(tensor.name in computed for tensor in node.inputs[1:])


def runtime_call(node: Node) -> tuple[Code, list[Tensor], list[int]]:
    """The function, its inputs and its attributes."""
    inputs = list(node.inputs)
    types = {np.dtype(t.dtype) if t.dtype else None for t in [*inputs, *node.outputs] if t.name}
    unusual = [
        f"{key} {node.attrs[key]}" for key, usual in _ONLY_DEFAULTS.items() if node.attrs.get(key, usual) != usual
    ]
    unusual += [f"{dtype or 'untyped'} values" for dtype in types - _TYPES]
    if kind(node) not in _ATTRIBUTES or unusual:
        form = f"{node.op} with {unusual[0]}" if unusual else node.op
        raise GraphfixError(
            f"cannot deploy node {node.name!r}: its sizes or indices depend on the data, and the library has no "
            f"{form} for that case. Export the model without this step"
        )
    if node.op == "ConstantOfShape":
        inputs.append(gs.Constant("value", node.attrs["value"].values if node.attrs else np.zeros(1, np.float32)))
    if "axes" in node.attrs:
        inputs.append(gs.Constant("axes", np.array(node.attrs["axes"], np.int64)))
    attributes = [node.attrs.get(name, default) for name, default in _ATTRIBUTES[node.op].items()]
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
    if dtype not in _TYPES and dtype.name not in ("float16", "int16", "uint16"):
        raise GraphfixError(f"cannot deploy a model with {dtype} values")
    return Code(f"GF_{dtype.name.upper()}")
