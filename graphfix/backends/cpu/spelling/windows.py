"""Operators that slide a window, on any number of axes, as gathers by a table of each window's pixels."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, optional_input, parameter
from graphfix.ir.pattern import Declined


def _corners(size: Sequence[int], places: Sequence[int], kernel: Sequence[int], attrs: Mapping[str, Any]) -> np.ndarray:
    """[axes, taps, places]: the coordinates of each tap of each window, which may lie in the padding."""
    count = len(size)
    strides, dilations = (np.array(attrs.get(name, [1] * count)) for name in ("strides", "dilations"))
    before, mode = np.array(attrs.get("pads", [0] * count)[:count]), attrs.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        needed = (np.subtract(places, 1) * strides + np.subtract(kernel, 1) * dilations + 1 - size).clip(0)
        before = (needed + (mode == "SAME_LOWER")) // 2
    taps, starts = (np.indices(shape).reshape(count, -1).T for shape in (kernel, places))
    return np.asarray(((taps * dilations)[:, None] + starts * strides - before).transpose(2, 0, 1))


def _table(size: Sequence[int], coordinates: np.ndarray) -> np.ndarray:
    """[taps, places] of flat indices, with -1 for the padding."""
    is_inside = ((coordinates >= 0) & (coordinates < np.reshape(size, (-1, 1, 1)))).all(axis=0)
    return np.where(is_inside, np.ravel_multi_index(tuple(coordinates), size, "clip"), -1)


def _max_pool(build: Builder, node: Node) -> list[Tensor] | None:
    if not any(tensor.name for tensor in node.outputs[1:]):
        return None
    op, (batch, channels, *size), shape = build.op, node.inputs[0].shape, node.outputs[0].shape
    table = _table(size, _corners(size, shape[2:], node.attrs["kernel_shape"], node.attrs))
    # The padding repeats the window's first pixel, which wins a tie in any case.
    table = np.where(table < 0, np.take_along_axis(table, (table >= 0).argmax(axis=0)[None], 0), table)
    seen = op("Gather", op("Reshape", node.inputs[0], [batch * channels, -1]), table, axis=1)
    if node.attrs.get("storage_order"):
        table = np.ravel_multi_index(np.unravel_index(table, size), size, order="F")
    is_best = op("Equal", op("ArgMax", seen, axis=1), np.arange(len(table))[:, None])
    places = build.reduce("ReduceSum", op("Where", is_best, table, np.array(0)), [1], keepdims=0)
    indices = op("Add", places, np.arange(batch * channels)[:, None] * math.prod(size))
    return [op("Reshape", each, shape) for each in (build.reduce("ReduceMax", seen, [1]), indices)]


def _max_unpool(build: Builder, node: Node) -> Tensor:
    op, shape = build.op, node.outputs[0].shape
    values, indices = (op("Reshape", tensor, [-1]) for tensor in node.inputs[:2])
    return op("Reshape", op("ScatterElements", op("ConstantOfShape", [math.prod(shape)]), indices, values), shape)


def _col2im(build: Builder, node: Node) -> Tensor:
    op, (batch, channels, *size), kernel = build.op, node.outputs[0].shape, parameter(node, 2)
    if kernel is None:
        raise Declined("the data decides the size of its blocks")
    count = len(size)
    strides, dilations = (np.array(node.attrs.get(name, [1] * count)) for name in ("strides", "dilations"))
    padded = size + np.reshape(node.attrs.get("pads", [0] * 2 * count), (2, -1)).sum(axis=0)
    places = (padded - dilations * (kernel - 1) - 1) // strides + 1
    table = _table(size, _corners(size, places, kernel.tolist(), node.attrs))
    # For each tap and pixel, the column that lands there, or the zero after them all.
    sources = np.full((len(table), math.prod(size) + 1), table.size)
    np.put_along_axis(sources, table, np.arange(table.size).reshape(table.shape), 1)
    columns = op("Pad", op("Reshape", node.inputs[0], [batch * channels, -1]), [0, 0, 0, 1])
    landed = op("Gather", columns, sources[:, :-1], axis=1)
    return op("Reshape", build.reduce("ReduceSum", landed, [1]), node.outputs[0].shape)


def _deform_conv(build: Builder, node: Node) -> Tensor:
    op, (image, weights, offsets), shape = build.op, node.inputs[:3], node.outputs[0].shape
    (batch, channels, *size), kernel = image.shape, weights.shape[2:]
    if len(size) != 2:
        raise Declined("the library has it only for images")
    groups, parts, taps = node.attrs.get("group", 1), batch * node.attrs.get("offset_group", 1), math.prod(kernel)
    moved = op("Transpose", op("Reshape", offsets, [parts, taps, 2, -1]), perm=[0, 1, 3, 2])
    centres = op("Add", moved, _corners(size, shape[2:], kernel, node.attrs).transpose(1, 2, 0) + 0.5)
    grid = op("Gather", op("Sub", op("Mul", centres, 2 / np.array(size)), 1.0), [1, 0], axis=3)
    seen = op("GridSample", op("Reshape", image, [parts, -1, *size]), grid)
    if (mask := optional_input(node, 4)) is not None:
        seen = op("Mul", seen, op("Reshape", mask, [parts, 1, taps, -1]))
    columns = op("Reshape", seen, [batch, groups, channels // groups * taps, -1])
    result = op("Reshape", op("MatMul", op("Reshape", weights, [groups, shape[1] // groups, -1]), columns), shape)
    return result if (bias := optional_input(node, 3)) is None else op("Add", result, op("Reshape", bias, [-1, 1, 1]))


SPELLINGS = {"MaxPool": _max_pool, "MaxUnpool": _max_unpool, "Col2Im": _col2im, "DeformConv": _deform_conv}
