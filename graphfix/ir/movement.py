"""Traces where operators that only move data send each element, whatever their spelling."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphfix.ir.network import upstream
from graphfix.ir.nodes import Node, Tensor, axis_of, has_constant_parameters, kind, parameter, static_shape

RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_MOVES = RESHAPES | {"Transpose", "Slice", "Gather", "Split", "SpaceToDepth", "DepthToSpace", "Expand", "Tile"}


def only_moves(node: Node | None) -> bool:
    """Whether every output element is a copy of an element of the first input, in a way known ahead."""
    if node is None or kind(node) not in _MOVES or not has_constant_parameters(node):
        return False
    return all(static_shape(tensor) is not None for tensor in [node.inputs[0], *node.outputs])


def trace(source: Tensor, result: Tensor) -> np.ndarray:
    """For each element of `result`, the flat index of the element of `source` that it copies."""
    return trace_all([source], result)


def trace_all(sources: Sequence[Tensor], result: Tensor) -> np.ndarray:
    """The same, with the elements of the sources numbered on from one to the next."""
    indices, count = {}, 0
    for source in sources:
        indices[source.name] = np.arange(count, count + math.prod(source.shape), dtype=np.int32).reshape(source.shape)
        count += indices[source.name].size
    for node in upstream([result], frozenset(indices)):
        moved = move_all(node, lambda tensor: indices[tensor.name])
        indices.update(zip((tensor.name for tensor in node.outputs), moved, strict=True))
    return indices[result.name]


def move_all(node: Node, values_of: Callable[[Tensor], np.ndarray]) -> list[np.ndarray]:
    """Like `move`, for a Concat and a Split too."""
    if node.op == "Concat":
        return [np.concatenate(list(map(values_of, node.inputs)), axis_of(node))]
    if node.op == "Split":
        ends = np.cumsum([tensor.shape[axis_of(node)] for tensor in node.outputs])
        return np.split(values_of(node.inputs[0]), ends[:-1], axis_of(node))
    return [move(node, values_of(node.inputs[0]))]


def space_to_depth(values: np.ndarray, block: int) -> np.ndarray:
    """Also the inverse of a DCR DepthToSpace."""
    batch, channels, height, width = values.shape
    blocks = values.reshape(batch, channels, height // block, block, width // block, block)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, height // block, width // block)


def move(node: Node, values: np.ndarray) -> np.ndarray:
    """What a node of one input and one output that only moves data makes of these values."""
    shape = node.outputs[0].shape
    match node.op:
        case "Transpose":
            return values.transpose(node.attrs.get("perm"))
        case "Gather":
            return values.take(node.inputs[1].values, axis_of(node))
        case "Expand":
            return np.broadcast_to(values, shape)
        case "Tile":
            return np.tile(values, node.inputs[1].values)
        case "Slice":
            starts, ends = node.inputs[1].values, node.inputs[2].values
            axes, steps = parameter(node, 3), parameter(node, 4)
            index = [slice(None)] * values.ndim
            for i in range(len(starts)):
                index[i if axes is None else axes[i]] = slice(starts[i], ends[i], 1 if steps is None else steps[i])
            return values[tuple(index)]
        case "SpaceToDepth":
            moved = space_to_depth(values, block := node.attrs["blocksize"])
            if node.attrs.get("mode", "DCR") == "DCR":
                return moved
            return moved.reshape(shape[0], block**2, -1, *shape[2:]).swapaxes(1, 2).reshape(shape)
        case "DepthToSpace":
            block, (batch, _, height, width) = node.attrs["blocksize"], values.shape
            if node.attrs.get("mode", "DCR") == "DCR":
                blocks = values.reshape(batch, block, block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
            else:
                blocks = values.reshape(batch, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
            return blocks.reshape(shape)
    return values.reshape(shape)
