"""Operators whose result follows from tables of positions."""

import itertools

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, parameter
from graphfix.ir.pattern import Declined

_LARGEST_DETERMINANT, _LONGEST_TRANSFORM = 5, 2048


def _along(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return values.reshape([-1 if each == axis else 1 for each in range(rank)])


def _one_hot(build: Builder, node: Node) -> Tensor:
    op, shape = build.op, node.outputs[0].shape
    axis = node.attrs.get("axis", -1) % len(shape)
    indices = op("Unsqueeze", op("Cast", node.inputs[0], to=onnx.TensorProto.INT64), [axis])
    places = _along(np.arange(shape[axis]), axis, len(shape))
    is_on = op("Or", op("Equal", indices, places), op("Equal", indices, places - shape[axis]))
    return op("Where", is_on, *(op("Gather", node.inputs[2], np.array(at)) for at in (1, 0)))


def _eye_like(build: Builder, node: Node) -> Tensor:
    result, (rows, columns) = node.outputs[0], node.outputs[0].shape
    return gs.Constant(result.name, np.eye(rows, columns, node.attrs.get("k", 0), result.dtype))


def _reverse_sequence(build: Builder, node: Node) -> Tensor:
    op, shape, time = build.op, node.inputs[0].shape, node.attrs.get("time_axis", 0)
    lengths = op("Reshape", node.inputs[1], _along(np.zeros(shape[1 - time]), 1 - time, len(shape)).shape)
    places = _along(np.arange(shape[time]), time, len(shape))
    sources = op("Where", op("Less", places, lengths), op("Sub", lengths, places + 1), places)
    return op("GatherElements", node.inputs[0], op("Expand", sources, shape), axis=time)


def _determinant(build: Builder, node: Node) -> Tensor:
    """By Leibniz's formula."""
    op, (*batch, size, _) = build.op, node.inputs[0].shape
    if size > _LARGEST_DETERMINANT:
        raise Declined(f"the library has no Det of more than {_LARGEST_DETERMINANT} rows")
    orders = np.array(list(itertools.permutations(range(size))))
    factors = op("Gather", op("Reshape", node.inputs[0], [-1, size**2]), size * np.arange(size) + orders, axis=1)
    terms = build.reduce("ReduceProd", factors, [2], keepdims=0)
    return op("Reshape", op("MatMul", terms, np.linalg.det(np.eye(size)[orders])[:, None]), np.array(batch, np.int64))


def _fourier_transform(build: Builder, node: Node) -> Tensor:
    """A product with the matrix of the transform."""
    op, before, after = build.op, node.inputs[0].shape, node.outputs[0].shape
    given = parameter(node, 2)
    axis = (node.attrs.get("axis", 1 if build.opset < 20 else -2) if given is None else given.item()) % len(before)
    is_inverse, is_one_sided = node.attrs.get("inverse"), node.attrs.get("onesided")
    usual = after[axis] if is_inverse else before[axis]
    length = usual if (asked := parameter(node, 1)) is None else asked.item()
    if max(length, before[axis]) > _LONGEST_TRANSFORM:
        raise Declined(f"the library has no DFT of more than {_LONGEST_TRANSFORM} values")
    units = (np.eye(before[axis])[:, None] * np.array([1, 1j])[: before[-1], None]).reshape(-1, before[axis])
    transform = (np.fft.irfft if is_one_sided else np.fft.ifft) if is_inverse else np.fft.fft
    responses = transform(units, length)[:, : after[axis]]
    matrix = np.stack([responses.real, responses.imag], -1)[..., : after[-1]].reshape(len(units), -1)
    order = [*(each for each in range(len(before) - 1) if each != axis), axis, len(before) - 1]
    rows = op("MatMul", op("Reshape", op("Transpose", node.inputs[0], perm=order), [-1, len(matrix)]), matrix)
    return op("Transpose", op("Reshape", rows, [after[each] for each in order]), perm=np.argsort(order))


def _affine_grid(build: Builder, node: Node) -> Tensor:
    op, shape = build.op, node.outputs[0].shape
    ends = [1 if node.attrs.get("align_corners") else 1 - 1 / size for size in shape[1:-1]]
    lines = (np.linspace(-end, end, size) for end, size in zip(ends, shape[1:-1], strict=True))
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(shape[1:-1])], -1)
    turned = op("Transpose", node.inputs[0], perm=[0, 2, 1])
    return op("Reshape", op("MatMul", points.reshape(-1, points.shape[-1]), turned), shape)


SPELLINGS = {
    "AffineGrid": _affine_grid,
    "OneHot": _one_hot,
    "EyeLike": _eye_like,
    "ReverseSequence": _reverse_sequence,
    "Det": _determinant,
    "DFT": _fourier_transform,
}
