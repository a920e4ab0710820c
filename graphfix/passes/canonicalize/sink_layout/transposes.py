"""Work that a model does in NHWC, done in NCHW."""

from collections.abc import Mapping

import numpy as np

from graphfix.ir.builder import Builder, Operand
from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.movement import only_moves
from graphfix.ir.nodes import (
    Node,
    Tensor,
    axis_of,
    constant,
    has_constant_parameters,
    is_feature_map,
    kind,
    parameter,
    producer,
    variables,
)
from graphfix.ir.windows import TO_NCHW, TO_NHWC
from graphfix.passes.canonicalize.sink_layout.vectors import before_reshape, before_transpose

LAYOUT_FREE = (*ELEMENTWISE, "Concat", "Split", "Pad", "Resize", "Slice", "Gather")
"""Operators that do the same in any layout, once their parameters are reordered."""
_LONGEST_INPUT_CHAIN = 8


def merge(node: Node, build: Builder) -> Tensor | None:
    source, result = node.inputs[0], node.outputs[0]
    vector, before, perm = before_reshape(source), producer(source), list(node.attrs.get("perm", ()))
    if vector is not None and list(vector.shape) == list(result.shape):
        return vector
    if before is None or not perm:
        return None
    if kind(before) == "Transpose" and "perm" in before.attrs:
        perm = [before.attrs["perm"][axis] for axis in perm]
        return before.inputs[0] if perm == sorted(perm) else build.op("Transpose", before.inputs[0], perm=perm)
    return _from_inputs(source, build) if perm == TO_NCHW and not _is_input(source) else None


def sink(node: Node, build: Builder) -> list[Tensor] | None:
    if not _is_layout_free(node) or not any(map(before_transpose, variables(node))):
        return None
    images = {}
    for tensor in variables(node):
        vector = before_reshape(tensor) if list(tensor.shape[:-1]) == [1, 1, 1] else None
        image = before_transpose(tensor) or vector or _from_inputs(tensor, build)
        if image is None:
            return None
        images[tensor.name] = image
    return [build.op("Transpose", result, perm=TO_NHWC) for result in _in_nchw(node, images, build)]


def _is_input(tensor: Tensor) -> bool:
    return kind(producer(tensor)) in ("", "Cast")


def _is_layout_free(node: Node) -> bool:
    if kind(node) in ("Pad", "Resize"):
        names_axes = "axes" in node.attrs or (node.op == "Pad" and len(node.inputs) > 3)
        if names_axes or not has_constant_parameters(node):
            return False
        blends = node.op == "Resize" and node.attrs.get("mode", "nearest") != "nearest"
        if blends and node.inputs[0].shape[-1] != node.outputs[0].shape[-1]:  # No runtime blends channels.
            return False
    if kind(node) in ("Slice", "Gather") and not (only_moves(node) and len(node.inputs[0].shape) == 4):
        return False
    if kind(node) == "Gather" and node.inputs[1].values.ndim != 1:
        return False
    return kind(node) in LAYOUT_FREE and len(node.outputs[0].shape or ()) == 4


def _from_inputs(tensor: Tensor, build: Builder, reach: int = _LONGEST_INPUT_CHAIN) -> Tensor | None:
    """The NCHW form of a tensor that a few steps compute from NHWC inputs, with the Transposes first."""
    if not is_feature_map(tensor):
        return None
    if _is_input(tensor):
        return build.op("Transpose", tensor, perm=TO_NCHW)
    node, images = tensor.inputs[0], {}
    if not reach or not _is_layout_free(node):
        return None
    for source in {source.name: source for source in variables(node)}.values():
        if (image := _from_inputs(source, build, reach - 1)) is None:
            return None
        images[source.name] = image
    return _in_nchw(node, images, build)[node.outputs.index(tensor)]


def _in_nchw(node: Node, images: Mapping[str, Tensor], build: Builder) -> list[Tensor]:
    """The node again, on the NCHW forms of its computed inputs."""
    if node.op == "Slice":
        source, starts, ends, *rest = node.inputs
        axes = np.arange(starts.values.size) if (given := parameter(node, 3)) is None else given
        axes = np.take(TO_NHWC, axes).astype(starts.dtype)
        return build.like(node, images[source.name], starts, ends, axes, *rest[1:])
    reordered = {"Pad": (1,), "Resize": (1, 2, 3)}.get(node.op, ())

    def operand(index: int, tensor: Tensor) -> Operand:
        values = constant(tensor)
        if values is None:
            return images.get(tensor.name)
        if (values.size <= 1 and node.op != "Concat") or node.op in ("Split", "Gather"):
            return tensor
        if index in reordered:
            return values.reshape(-1, 4)[:, TO_NCHW].ravel()
        return np.ascontiguousarray(values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(TO_NCHW))

    has_axis = node.op in ("Concat", "Split", "Gather")
    attributes = dict(node.attrs) | ({"axis": TO_NHWC[axis_of(node)]} if has_axis else {})
    return build.ops(node.op, [operand(*item) for item in enumerate(node.inputs)], len(node.outputs), attributes)
