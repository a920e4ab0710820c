"""Gives a model that was exported at one input size another, by rebuilding the shapes and grids that it has stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.input_shapes import InputShapes, show_shape
from graphfix.ir.limits import check_tensor_size
from graphfix.ir.movement import RESHAPES
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, axis_of, constant, kind, parameter, static_shape, variables
from graphfix.ir.normalize import normalize

_BROADCASTS = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where")
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize", "Pad", "DepthToSpace", "SpaceToDepth")
_TO_THE_END = 2**31 - 1


class _Fixed(Exception):
    """Completes "node X ..."."""


@dataclass(frozen=True)
class _Factor:
    """One of the sizes whose product is an axis, such as the rows of a flattened map."""

    old: int
    new: int
    parts: tuple[tuple[_Factor, ...], ...] = ()
    """The axes that were concatenated to make it."""


_Axis = tuple[_Factor, ...]


def with_input_shapes(model: onnx.ModelProto, given: InputShapes) -> onnx.ModelProto:
    """The model itself, unless `given` changes a height, a width or a batch above 1 that it has fixed."""
    stored = {weight.name for weight in model.graph.initializer}
    inputs = (value for value in model.graph.input if value.name not in stored)
    declared = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in inputs}
    wanted = {
        name or next(iter(declared), ""): list(shape) for name, shape in given.items() if name or len(declared) == 1
    }
    changed = {name: shape for name, shape in wanted.items() if _only_sides_differ(declared.get(name, []), shape)}
    if not changed:
        return model
    network = from_onnx(normalize(model, {name: shape for name, shape in wanted.items() if name not in changed}))
    name, shape = next(iter(changed.items()))
    resizer = _Resizer(network, changed)
    for node in network.nodes:
        try:
            resizer.visit(node)
        except (_Fixed, onnx.shape_inference.InferenceError) as error:
            misfit = "does not fit the new sizes. They may have to be multiples of 32"
            why = error if isinstance(error, _Fixed) else misfit
            raise GraphfixError(
                f"--input-shape: {name!r} was exported as {show_shape(declared[name])}, and cannot become "
                f"{show_shape(shape)}: node {node.name!r} ({node.op}) {why}. Export the model again at that size "
                "or with dynamic axes, as in `yolo export format=onnx imgsz=HEIGHT,WIDTH`"
            ) from error
    resized = to_onnx(network)
    for entry in resized.metadata_props:
        if entry.key == "imgsz":
            entry.value = str(shape[1:3] if shape[3] in (1, 3) else shape[2:])
    return resized


def _only_sides_differ(declared: list[int], shape: list[int]) -> bool:
    if len(declared) != 4 or len(shape) != 4 or min(shape) < 1:
        return False
    differing = {axis for axis in range(4) if declared[axis] > 0 and declared[axis] != shape[axis]}
    batch = {0} if declared[0] > 1 else set()
    return bool(differing) and differing <= batch | ({1, 2} if declared[3] in (1, 3) else {2, 3})


class _Resizer:
    def __init__(self, network: Network, shapes: dict[str, list[int]]) -> None:
        self._network, self._axes = network, dict[str, list[_Axis]]()
        self._sides: set[int] = set()
        for tensor in network.inputs:
            old, tensor.shape = tensor.shape, shapes.get(tensor.name, tensor.shape)
            check_tensor_size(tensor.name, math.prod(tensor.shape))
            self._axes[tensor.name] = [(_Factor(*sizes),) for sizes in zip(old, tensor.shape, strict=True)]
            self._sides.update(
                before for before, after in zip(old[1:], tensor.shape[1:], strict=True) if before != after
            )

    def visit(self, node: Node) -> None:
        build, known = Builder(self._network, node), [self._axes.get(tensor.name) for tensor in variables(node)]
        if not any(_has_changed(axis) for axes in known if axes for axis in axes):
            self._check_scaling(node)
            return
        if any(static_shape(tensor) is None for tensor in [*variables(node), *node.outputs]):
            raise _Fixed("has sizes that depend on the data")
        axes = self._edit(node, build, [self._axes_of(tensor) for tensor in variables(node)])
        trial = build.like(node, *node.inputs)
        trial[0].inputs[0].inputs.clear()
        for tensor, result in zip(node.outputs, trial, strict=True):
            if static_shape(result) is None:
                raise _Fixed("is not a standard operator")
            check_tensor_size(tensor.name, math.prod(result.shape))  # Before a grid of that size is made.
            self._axes[tensor.name] = axes or self._alike(node, tensor.shape, result.shape)
            tensor.shape = result.shape

    def _axes_of(self, tensor: Tensor) -> list[_Axis]:
        return self._axes.get(tensor.name) or [(_same(size),) for size in tensor.shape]

    def _alike(self, node: Node, old: Sequence[int], new: Sequence[int]) -> list[_Axis]:
        """Each axis is that of an input with the same sizes, or else one of its own."""
        sources = [axis for tensor in variables(node) for axis in self._axes_of(tensor)]
        if kind(node) in _WINDOWS:
            sources = [axis for axis in sources if _has_changed(axis)]
        by_sizes = {(_size(axis, "old"), _size(axis, "new")): axis for axis in sources}
        return [by_sizes.get(sizes, (_Factor(*sizes),)) for sizes in zip(old, new, strict=True)]

    def _edit(self, node: Node, build: Builder, inputs: list[list[_Axis]]) -> list[_Axis] | None:
        """Mends its constants. Gives the result's axes, where those do not follow from its sizes."""
        op, first = kind(node), inputs[0]
        if op in RESHAPES:
            axes = _regrouped(first, node.outputs[0].shape)
            if op == "Reshape":
                node.inputs[1] = build.constant([_size(axis, "new") for axis in axes])
            return axes
        if op == "Transpose":
            return [first[axis] for axis in node.attrs.get("perm", range(len(first))[::-1])]
        if op == "Concat" and any(_has_changed(axes[axis_of(node)]) for axes in inputs):
            parts = tuple(axes[axis_of(node)] for axes in inputs)
            joined = _Factor(
                sum(_size(part, "old") for part in parts), sum(_size(part, "new") for part in parts), parts
            )
            return [(joined,) if at == axis_of(node) else axis for at, axis in enumerate(first)]
        if op in _BROADCASTS and len(inputs) == 1:
            self._check_scaling(node)
            for index, tensor in enumerate(node.inputs):
                if (values := constant(tensor)) is not None and values.size > 1:
                    node.inputs[index] = build.constant(_rebuilt(values, first))
        elif op == "Resize" and (sizes := parameter(node, 3)) is not None:
            factors = sizes / [_size(axis, "old") for axis in first][-len(sizes) :]
            node.inputs[3] = build.constant(np.rint(factors * node.inputs[0].shape[-len(sizes) :]).astype(np.int64))
        elif op == "ConvTranspose" and "output_shape" in node.attrs:
            sides = zip(node.attrs["output_shape"][-2:], first[2:], node.attrs.get("strides", (1, 1)), strict=True)
            node.attrs["output_shape"] = [size + step * (_size(a, "new") - _size(a, "old")) for size, a, step in sides]
        elif op == "Slice":
            self._slice_to_the_end(node, build, first)
        elif op in ("Split", "Gather") and _has_changed(first[axis_of(node)]):
            raise _Fixed("takes fixed positions of the image")
        elif op.endswith("Pool") and "kernel_shape" in node.attrs and math.prod(node.outputs[0].shape[2:]) == 1:
            node.attrs["kernel_shape"] = list(node.inputs[0].shape[2:])
        return None

    def _slice_to_the_end(self, node: Node, build: Builder, axes: list[_Axis]) -> None:
        starts, ends, sliced = (parameter(node, index) for index in (1, 2, 3))
        if starts is None or ends is None:
            raise _Fixed("has bounds that depend on the data")
        ends = ends.copy()
        for index, axis in enumerate(range(len(ends)) if sliced is None else sliced):
            if _has_changed(axes[axis]) and ends[index] > 0:
                if ends[index] < _size(axes[axis], "old"):
                    raise _Fixed("takes fixed positions of the image")
                ends[index] = _TO_THE_END
        node.inputs[2] = build.constant(ends)

    def _check_scaling(self, node: Node) -> None:
        """Such a number may stand for the height, the width, or neither."""
        numbers = [v for t in node.inputs if (v := constant(t)) is not None and v.size <= 4 and v.dtype.kind == "f"]
        for values in numbers if kind(node) in ("Mul", "Div", "Clip") else ():
            if any(np.isclose(values, each).any() for side in self._sides for each in (side, 1 / side)):
                raise _Fixed("has the image's size as a number")


def _same(size: int) -> _Factor:
    return _Factor(size, size)


def _size(axis: _Axis, side: str) -> int:
    return math.prod(getattr(factor, side) for factor in axis)


def _has_changed(axis: _Axis) -> bool:
    return any(factor.old != factor.new for factor in axis)


def _regrouped(axes: list[_Axis], old_shape: Sequence[int]) -> list[_Axis]:
    """The same factors in order, in axes of these sizes. Only one that stays as it is can be split."""
    waiting, result = [f for axis in axes for f in axis if (f.old, f.new) != (1, 1)], []
    for size in old_shape:
        taken = []
        while size > 1:
            factor = waiting.pop(0)
            while factor.old == factor.new and size % factor.old and factor.old % size:
                if not waiting or waiting[0].old != waiting[0].new:
                    break
                factor = _same(factor.old * waiting.pop(0).old)
            if size % factor.old:
                if factor.old != factor.new or factor.old % size:
                    raise _Fixed("cuts the image into a fixed number of parts")
                waiting.insert(0, _same(factor.old // size))
                factor = _same(size)
            taken.append(factor)
            size //= factor.old
        result.append(tuple(taken) or (_same(1),))
    return result


def _rebuilt(values: np.ndarray, axes: list[_Axis]) -> np.ndarray:
    """A constant that broadcasts against a tensor with these axes."""
    for at in range(-min(values.ndim, len(axes)), 0):
        if values.shape[at] > 1 and _has_changed(axes[at]):
            values = np.moveaxis(_along(np.moveaxis(values, at, 0), axes[at]), 0, at)
    return values


def _along(values: np.ndarray, axis: _Axis) -> np.ndarray:
    rest = values.shape[1:]
    values = values.reshape(*(factor.old for factor in axis), *rest)
    for at, factor in enumerate(axis):
        line = np.moveaxis(values, at, 0)
        if factor.parts:
            pieces = np.split(line, np.cumsum([_size(part, "old") for part in factor.parts])[:-1])
            line = np.concatenate(list(map(_along, pieces, factor.parts)))
        elif factor.old != factor.new:
            if len(line) < 2 or not np.allclose(np.diff(line, axis=0), line[1] - line[0], atol=1e-4):
                raise _Fixed("has a value for each position that is not a grid, such as a learned embedding")
            steps = np.arange(factor.new).reshape(-1, *[1] * (line.ndim - 1))
            line = (line[0] + steps * (line[1] - line[0])).astype(values.dtype)
        values = np.moveaxis(line, 0, at)
    return values.reshape(-1, *rest)
