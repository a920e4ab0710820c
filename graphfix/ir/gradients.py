"""Back-propagation as ONNX operators, so that onnxruntime computes gradients and a build needs no PyTorch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.elementwise import is_scalar_function
from graphfix.ir.movement import RESHAPES, move, only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import (
    Node,
    Tensor,
    axis_of,
    clip_bounds,
    element_count,
    has_constant_parameters,
    is_feature_map,
    kind,
    variables,
)
from graphfix.ir.resizes import source_positions
from graphfix.ir.windows import Window, explicit_pads, pads_of

_Rule = Callable[[Builder, Node, Tensor], Tensor]
"""From the gradient at the result of a node with one computed input, the gradient at that input."""
_NUDGE = 1e-2


def is_differentiable(node: Node) -> bool:
    """Whether `add_gradients` goes through this node."""
    is_float = all(t.dtype == np.float32 and element_count(t) for t in [*variables(node), *node.outputs])
    return is_float and bool(variables(node)) and (_joins_or_splits(node) or _rule_for(node) is not None)


def add_gradients(network: Network, seeds: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """New nodes for the gradient of `sum(tensor * seed)` over the seeded tensors, at each tensor before them."""
    gradients = dict(seeds)
    for node in reversed(network.nodes):
        if any(result.name in gradients for result in node.outputs) and is_differentiable(node):
            build = Builder(network, node)
            for tensor, part in _at_inputs(build, node, gradients):
                known = gradients.get(tensor.name)
                gradients[tensor.name] = part if known is None else build.op("Add", known, part)
    return gradients


def _joins_or_splits(node: Node) -> bool:
    is_product = kind(node) == "MatMul" and all(len(tensor.shape) > 1 for tensor in node.inputs)
    return is_product or kind(node) in ("Add", "Sub", "Sum", "Mul", "Div", "Concat", "Split")


def _at_inputs(build: Builder, node: Node, gradients: Mapping[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    if node.op == "Split":
        parts = [gradients.get(t.name) or build.constant(np.zeros(t.shape)) for t in node.outputs]
        return [(node.inputs[0], build.concat(parts, axis_of(node)))]
    after, computed = gradients[node.outputs[0].name], {tensor.name for tensor in variables(node)}
    if node.op == "Concat":
        parts = build.split(after, axis_of(node), [tensor.shape[axis_of(node)] for tensor in node.inputs])
        return [(tensor, part) for tensor, part in zip(node.inputs, parts, strict=True) if tensor.name in computed]
    if not _joins_or_splits(node) and (rule := _rule_for(node)):
        return [(node.inputs[0], rule(build, node, after))]
    operands = [(index, tensor) for index, tensor in enumerate(node.inputs) if tensor.name in computed]
    return [(tensor, _summed_to(build, _at_operand(build, node, index, after), tensor)) for index, tensor in operands]


def _at_operand(build: Builder, node: Node, index: int, after: Tensor) -> Tensor:
    if node.op in ("Add", "Sum"):
        return after
    other = node.inputs[1 - index]
    if node.op == "Sub":
        return build.op("Neg", after) if index else after
    if node.op == "Mul":
        return build.op("Mul", after, other)
    if node.op == "Div":
        quotient = build.op("Div", after, node.inputs[1])
        return build.op("Neg", build.op("Mul", quotient, node.outputs[0])) if index else quotient
    rank = len(other.shape)
    turned = build.op("Transpose", other, perm=[*range(rank - 2), rank - 1, rank - 2])
    return build.op("MatMul", *((turned, after) if index else (after, turned)))


def _summed_to(build: Builder, gradient: Tensor, tensor: Tensor) -> Tensor:
    """Undoes broadcasting."""
    if list(gradient.shape) == list(tensor.shape):
        return gradient
    padded = [1] * (len(gradient.shape) - len(tensor.shape)) + list(tensor.shape)
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return _shaped(build, build.op("ReduceSum", gradient, axes), tensor)


def _shaped(build: Builder, gradient: Tensor, tensor: Tensor) -> Tensor:
    return build.op("Reshape", gradient, np.array(tensor.shape, np.int64))


def _rule_for(node: Node) -> _Rule | None:
    op, source = kind(node), node.inputs[0]
    if not has_constant_parameters(node) or len(node.outputs) > 1:
        return None
    if op in RESHAPES or op == "Identity":
        return lambda build, node, after: _shaped(build, after, source)
    if only_moves(node):
        return _moved_back
    if is_scalar_function(node) or op in ("PRelu", "BatchNormalization"):
        return _by_slope
    if op in ("ReduceMean", "ReduceSum"):
        return _spread if node.attrs.get("keepdims", 1) else None
    if op == "Resize":
        return None if source_positions(node) is None else _resized_back
    if op in ("Conv", "ConvTranspose", "AveragePool") and is_feature_map(source):
        return _convolved_back
    if op == "Pad":
        return None if (pads := explicit_pads(node)) is None or pads.min() < 0 else partial(_cropped, pads[0])
    return {"GlobalAveragePool": _spread, "MaxPool": _to_the_largest, "Softmax": _through_softmax}.get(op)


def _by_slope(build: Builder, node: Node, after: Tensor) -> Tensor:
    source, result = node.inputs[0], node.outputs[0]
    if node.op == "Relu":
        slope = build.op("Cast", build.op("Greater", result, 0.0), to=1)
    elif node.op == "LeakyRelu" and 0 <= (alpha := node.attrs.get("alpha", 0.01)) <= 1:
        slope = build.op("Clip", build.op("Sign", source), float(alpha))
    elif clip_bounds(node):
        slope = build.op("Cast", build.op("Equal", source, result), to=1)
    elif node.op == "Sigmoid":
        slope = build.op("Sub", result, build.op("Mul", result, result))
    elif node.op == "Log":
        return build.op("Div", after, source)
    elif kind(node) != node.op:  # One of onnxruntime's GELUs, which the builder cannot repeat.
        slope = build.op("Sigmoid", build.op("Mul", source, 3.0))
    else:
        (above,), (below,) = (build.like(node, build.op(op, source, _NUDGE), *node.inputs[1:]) for op in ("Add", "Sub"))
        slope = build.op("Mul", build.op("Sub", above, below), 0.5 / _NUDGE)
    return build.op("Mul", after, slope)


def _convolved_back(build: Builder, node: Node, after: Tensor) -> Tensor:
    """An average pool counts its padding here, whatever it says."""
    window = Window.of(node)
    conv = Convolution.of(node) or replace(
        Convolution.depthwise(np.full(window.kernel, 1 / math.prod(window.kernel)), after.shape[1], window.strides),
        dilations=window.dilations,
    )
    back = replace(conv, weights=replace(conv, transposed=True).stored_weights(), bias=None, transposed=False)
    if conv.transposed:
        return replace(back, pads=window.pads).apply(build, after)
    if conv.strides != (1, 1):
        return replace(back, pads=window.tight_pads, transposed=True).apply(build, after)
    # onnxruntime's Conv is several times as fast as its ConvTranspose.
    rows, columns = ((e - 1 - window.pads[a], e - 1 - window.pads[a + 2]) for a, e in enumerate(window.extent))
    return replace(back, weights=back.weights[:, :, ::-1, ::-1].copy(), pads=pads_of(rows, columns)).apply(build, after)


def _moved_back(build: Builder, node: Node, after: Tensor) -> Tensor:
    source = node.inputs[0]
    if node.op == "Transpose":
        return build.op("Transpose", after, perm=np.argsort(node.attrs.get("perm") or range(len(source.shape))[::-1]))
    places = move(node, np.arange(element_count(source), dtype=np.int32).reshape(source.shape))
    return _scattered(build, after, build.constant(places.ravel()), source)


def _to_the_largest(build: Builder, node: Node, after: Tensor) -> Tensor:
    places = build.ops("MaxPool", node.inputs, 2, {**node.attrs, "storage_order": 0})[1]
    return _scattered(build, after, build.op("Reshape", places, [-1]), node.inputs[0])


def _scattered(build: Builder, values: Tensor, places: Tensor, source: Tensor) -> Tensor:
    zeros, flat = np.zeros(element_count(source), np.float32), build.op("Reshape", values, [-1])
    return _shaped(build, build.op("ScatterElements", zeros, places, flat, reduction="add"), source)


def _resized_back(build: Builder, node: Node, after: Tensor) -> Tensor:
    positions = source_positions(node)
    assert positions is not None
    rows, columns = (
        np.maximum(1 - np.abs(axis[:, None] - np.arange(size)), 0)
        for axis, size in zip(positions, node.inputs[0].shape[2:], strict=True)
    )
    return build.op("MatMul", rows.T.copy(), build.op("MatMul", after, columns))


def _spread(build: Builder, node: Node, after: Tensor) -> Tensor:
    source = node.inputs[0]
    share = 1.0 if node.op == "ReduceSum" else element_count(after) / element_count(source)
    return build.op("Expand", build.op("Mul", after, share), list(source.shape))


def _cropped(starts: np.ndarray, build: Builder, node: Node, after: Tensor) -> Tensor:
    """What the padding copies from the edges is left out."""
    return build.op("Slice", after, starts, starts + node.inputs[0].shape)


def _through_softmax(build: Builder, node: Node, after: Tensor) -> Tensor:
    result = node.outputs[0]
    mean = build.op("ReduceSum", build.op("Mul", after, result), [axis_of(node, -1)])
    return build.op("Mul", result, build.op("Sub", after, mean))
