"""Finds softmax attention between two feature maps, by structure."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphfix.ir.movement import only_moves, trace
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, has_constant_parameters, is_feature_map, kind, producer, variables

_PRODUCTS = ("MatMul", "Einsum")


@dataclass(frozen=True)
class Attention:
    """`result` is a weighted mean, over all positions, of a linear function of these `channels` of `source`."""

    source: Tensor
    channels: np.ndarray
    result: Tensor


def attention_product(network: Network, node: Node) -> tuple[Node, Tensor] | None:
    """If this is the Softmax of softmax(q.k) v, or the fused operator: the product with v, and v."""
    if kind(node) == "Attention":
        return node, node.inputs[2]
    if (logits := _softmax_input(node)) is None:
        return None
    scores = producer(logits)
    while scores is not None and len(variables(scores)) == 1 and _is_linear(scores):
        scores = producer(variables(scores)[0])
    weights = node.outputs[0]
    while (reader := network.sole_consumer(weights)) is not None and only_moves(reader):
        weights = reader.outputs[0]
    if scores is None or reader is None or kind(scores) not in _PRODUCTS or kind(reader) not in _PRODUCTS:
        return None
    others = [tensor for tensor in variables(reader) if tensor is not weights]
    return (reader, others[0]) if len(others) == 1 and len(variables(scores)) == 2 else None


def _softmax_input(node: Node) -> Tensor | None:
    """Of a Softmax, or of the Div that ends one written with Exp, with or without its maximum subtracted."""
    if kind(node) == "Softmax":
        return node.inputs[0]
    if kind(node) != "Div":
        return None
    powers, total = map(producer, node.inputs)
    if powers is None or total is None or (kind(powers), kind(total)) != ("Exp", "ReduceSum"):
        return None
    if total.inputs[0] is not node.inputs[0]:
        return None
    shift = producer(powers.inputs[0])
    is_stabilized = shift is not None and kind(shift) == "Sub" and kind(producer(shift.inputs[1])) == "ReduceMax"
    return shift.inputs[0] if shift is not None and is_stabilized else powers.inputs[0]


def surrounding_feature_maps(network: Network, product: Node, values: Tensor) -> Attention | None:
    """The feature map that the values come from, and the one of the same size that the product becomes."""
    makers = list(_linear_makers(values))
    # Heads in windows have four axes too, so the map from before all the moves tells how many images there are.
    first = variables(makers[-1])[0] if makers else values
    source, is_copy, batch = None, True, first.shape[0] if is_feature_map(first) else 1
    tensor, moved_only = values, True
    for maker in makers:
        if is_feature_map(tensor) and source is tensor and not only_moves(maker):
            break
        moved_only &= only_moves(maker)
        tensor = variables(maker)[0]
        if is_feature_map(tensor) and tensor.shape[0] == batch:
            source, is_copy = tensor, moved_only
    if source is None:
        return None
    result, tensor = None, product.outputs[0]
    while (reader := network.sole_consumer(tensor)) is not None and len(variables(reader)) == 1 and _is_linear(reader):
        if len(reader.outputs) > 1 or (result is not None and not only_moves(reader)):
            break
        tensor = reader.outputs[0]
        if has_pixels_of(tensor, source):
            result = tensor
    if result is None:
        return None
    if not is_copy:
        return Attention(source, np.arange(source.shape[1]), result)
    return Attention(source, np.unique(channels_at(source, trace(source, values))), result)


def has_pixels_of(tensor: Tensor, image: Tensor) -> bool:
    return is_feature_map(tensor) and all(tensor.shape[axis] == image.shape[axis] for axis in (0, 2, 3))


def channels_at(image: Tensor, places: np.ndarray) -> np.ndarray:
    return np.asarray(places // (image.shape[2] * image.shape[3]) % image.shape[1])


def _linear_makers(tensor: Tensor) -> Iterator[Node]:
    while (maker := producer(tensor)) is not None and len(variables(maker)) == 1 and _is_linear(maker):
        yield maker
        tensor = variables(maker)[0]


def _is_linear(node: Node) -> bool:
    """For a node with one computed input."""
    scales = kind(node) in ("Add", "Sub", "Mul") or (
        kind(node) in ("Div", "MatMul", "Gemm") and has_constant_parameters(node)
    )
    return only_moves(node) or scales
