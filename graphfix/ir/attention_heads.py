"""Reads softmax attention as plain heads, by tracing each element. A window's head counts as a head."""

import math
from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.affine_views import View, view_of
from graphfix.ir.nodes import Node, Tensor, axis_of, kind, producer


@dataclass(frozen=True)
class Heads:
    """gain * softmax(scale * query . key + bias) value. All places are [heads, tokens, channels]."""

    query: View
    key: View
    value: View
    scale: float
    bias: np.ndarray | None
    """[heads, queries, keys]."""
    gain: float
    written: np.ndarray
    """The results' places in the product."""


def heads_of(product: Tensor) -> Heads | None:
    """If this is the MatMul of attention's weights and its values, in either order."""
    if not (operands := _operands(product)):
        return None
    written = np.arange(math.prod(product.shape)).reshape(-1, *product.shape[-2:])
    if kind(producer(operands[0].root)) == "Softmax":
        return _with_weights(operands[0], operands[1], written)
    if kind(producer(operands[1].root)) == "Softmax":
        return _with_weights(operands[1], operands[0], written.swapaxes(1, 2))
    return None


def _with_weights(weights: View, value: View, written: np.ndarray) -> Heads | None:
    softmax, rows = producer(weights.root), weights.places
    assert softmax is not None
    if weights.offset.any() or not _are_whole_rows(rows, softmax):
        return None
    if not (logits := view_of(softmax.inputs[0])) or not (operands := _operands(logits.root)):
        return None
    shape = len(operands[0].places), *logits.root.shape[-2:]
    heads, down, across = np.unravel_index(logits.places.ravel()[rows], shape)
    if not _varies_only_along(down, 1):
        down, across, operands = across, down, operands[::-1]
    if not (_varies_only_along(down, 1) and _varies_only_along(across, 2) and (heads == heads[:, :1, :1]).all()):
        return None
    (query, key), head = operands, heads[:, 0, :1]
    query = replace(query, places=query.places[head, down[:, :, 0]])
    key = replace(key, places=key.places[head, across[:, 0]])
    bias = logits.offset.ravel()[rows] if logits.offset.ndim else None
    return Heads(
        query, key, replace(value, places=value.places.swapaxes(1, 2)), logits.scale, bias, weights.scale, written
    )


def _operands(product: Tensor) -> list[View] | None:
    """Of a MatMul, each with its places as [matrices, rows or columns, the axis that is summed], and one offset."""
    node = producer(product)
    if node is None or kind(node) != "MatMul" or min(len(each.shape or ()) for each in node.inputs) < 2:
        return None
    left, right = (view_of(each, has_one_offset=True) for each in node.inputs)
    if not (left and right):
        return None

    def stacked(view: View, places: np.ndarray) -> View:
        matrix = places.shape[-2:]
        return replace(view, places=np.broadcast_to(places, (*product.shape[:-2], *matrix)).reshape(-1, *matrix))

    return [stacked(left, left.places), stacked(right, right.places.swapaxes(-1, -2))]


def _are_whole_rows(rows: np.ndarray, softmax: Node) -> bool:
    shape = softmax.inputs[0].shape
    axis = axis_of(softmax, -1)
    steps = math.prod(shape[axis + 1 :]) * np.arange(shape[axis])
    if rows.shape[2] != len(steps):
        return False
    ordered = np.sort(rows, 2)
    return bool(
        (ordered == ordered[..., :1] + steps).all() and not np.unravel_index(ordered[..., 0], shape)[axis].any()
    )


def _varies_only_along(numbers: np.ndarray, axis: int) -> bool:
    """And from head to head."""
    return bool((numbers == numbers.take([0], 3 - axis)).all())
