"""Reads an operator that is linear in one tensor as a matrix for each axis that it changes."""

import re
from collections.abc import Callable

import numpy as np

from graphfix.ir.nodes import Node, has_constant_parameters, kind, parameter, split_operands, static_shape, variables
from graphfix.ir.resizes import interpolation_matrices
from graphfix.ir.windows import explicit_pads

Matrices = dict[int, np.ndarray]
"""By axis, each [the result's size, the input's size]."""
_LONGEST_AXIS = 4096


def matrices_of(node: Node) -> Matrices | None:
    """An axis that a reduction drops counts as being of size 1."""
    read = _READERS.get(kind(node))
    if read is None or len(variables(node)) != 1 or variables(node)[0].dtype != np.float32:
        return None
    shapes = [static_shape(tensor) for tensor in (variables(node)[0], node.outputs[0])]
    if not all(shape and 0 < min(shape) <= max(shape) <= _LONGEST_AXIS for shape in shapes):
        return None
    return read(node)


def reduced_axes(node: Node) -> list[int]:
    rank = len(node.inputs[0].shape)
    if kind(node).startswith("Global"):
        return list(range(2, rank))
    given = node.attrs.get("axes", parameter(node, 1))
    if given is None or not len(given):
        return [] if node.attrs.get("noop_with_empty_axes") else list(range(rank))
    return sorted(int(axis) % rank for axis in given)


def _reduction(node: Node) -> Matrices:
    sizes = {axis: node.inputs[0].shape[axis] for axis in reduced_axes(node)}
    return {axis: np.full((1, size), 1 / size if node.op == "ReduceMean" else 1.0) for axis, size in sizes.items()}


def _running_sum(node: Node) -> Matrices:
    axis = node.inputs[1].values.item() % len(node.inputs[0].shape)
    matrix = np.tri(node.inputs[0].shape[axis], k=-node.attrs.get("exclusive", 0))
    return {axis: matrix.T if node.attrs.get("reverse") else matrix}


def _matrix_product(node: Node) -> Matrices | None:
    source, values = split_operands(node) or (None, np.zeros(0))
    if source is None or values.ndim < 2 or values.size != values.shape[-1] * values.shape[-2]:
        return None
    rank, matrix = len(source.shape), values.reshape(values.shape[-2:])
    if rank < values.ndim:
        return None
    return {rank - 1: matrix.T} if source is node.inputs[0] else {rank - 2: matrix}


def _einsum(node: Node) -> Matrices | None:
    operands, terms = split_operands(node), re.fullmatch(r"(\w+),(\w+)->(\w+)", node.attrs["equation"].replace(" ", ""))
    if operands is None or terms is None:
        return None
    own, other = terms.group(1, 2) if operands[0] is node.inputs[0] else terms.group(2, 1)
    for axis, letter in enumerate(own):
        if len(other) == 2 and letter in other and own.count(letter) == other.count(letter) == 1:
            new = other.replace(letter, "")
            if new not in own and own.replace(letter, new) == terms[3]:
                return {axis: operands[1] if other[0] == new else operands[1].T}
    return None


def _wrapping(node: Node) -> Matrices | None:
    sides, mode = explicit_pads(node), node.attrs.get("mode", "constant")
    if sides is None or mode == "constant" or sides.min() < 0:
        return None
    lines = [np.arange(size) for size in node.inputs[0].shape]
    padded = {axis: np.pad(own, sides[:, axis], mode) for axis, own in enumerate(lines) if sides[:, axis].any()}
    return {axis: (own[:, None] == lines[axis]).astype(np.float64) for axis, own in padded.items()}


def _resize(node: Node) -> Matrices | None:
    return interpolation_matrices(node) if has_constant_parameters(node) else None


_READERS: dict[str, Callable[[Node], Matrices | None]] = {
    "ReduceMean": _reduction,
    "ReduceSum": _reduction,
    "CumSum": _running_sum,
    "MatMul": _matrix_product,
    "Einsum": _einsum,
    "Pad": _wrapping,
    "Resize": _resize,
}
