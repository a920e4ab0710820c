"""Finds softmax attention that goes from the NPU's int8 outputs to one of its inputs, for runtime/attention.cpp.

Nothing depends on how a model spells its heads and windows: each element is traced through the moves.
"""

import math
from dataclasses import dataclass

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.movement import move_all, only_moves
from graphfix.ir.nodes import Node, Tensor, axis_of, constant, kind, producer, static_shape, variables

_PADDING, _MOST_QUERIES, _ALIGNMENT = 8, 32, 64
"""As in runtime/attention.h and memory.h."""
_MOST_KEYS, _MOST_DEPTH, _MOST_LOGITS = 2**16, 2**12, 2**25
"""Beyond the first two the kernel's sums could overflow, and beyond the last, tracing takes too much memory."""
_LEAST_BIAS = -1e30


@dataclass(frozen=True)
class _View:
    """A tensor as `scale * root.ravel()[places] + offset`."""

    root: Tensor
    places: np.ndarray
    scale: float
    offset: np.ndarray
    """One number, or one for each place."""

    @property
    def is_of_bytes(self) -> bool:
        return producer(self.root) is None and self.root.dtype == np.int8 and self.offset.ndim == 0


@dataclass(frozen=True)
class FusedAttention:
    """Places are [heads, rows, columns], where a window's head counts as a head. Logits are in powers of two."""

    sources: tuple[Tensor, Tensor, Tensor]
    """Of the queries, the keys and the values."""
    result: Tensor
    places: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
    """In those four."""
    query_zero: int
    to_logit: float
    bias: np.ndarray | None
    gain: float
    offset: float

    def constants(self) -> tuple[list[np.ndarray], list[int]]:
        """The step's further inputs, and its attributes."""
        (heads, queries, depth), (_, keys, channels) = self.places[0].shape, self.places[2].shape
        offsets = np.hstack([part for each in self.places for part in _rows_and_columns(each)]).astype(np.int32)
        arrays = [offsets, np.array([self.to_logit, self.gain, self.offset], np.float32)]
        attributes = [heads, queries, keys, depth, channels, self.query_zero]
        if self.bias is not None:  # Windows mostly share theirs.
            numbers: dict[bytes, int] = {}
            own = [numbers.setdefault(each.tobytes(), len(numbers)) for each in self.bias]
            distinct = self.bias[[own.index(number) for number in range(len(numbers))]].swapaxes(1, 2)
            arrays.append(np.pad(distinct, ((0, 0), (0, 0), (0, -queries % _MOST_QUERIES))).astype(np.float32))
            attributes += own
        return arrays, attributes

    @property
    def scratch_bytes(self) -> int:
        depth, keys, channels = (size + _PADDING for size in (self.places[0].shape[2], *self.places[2].shape[1:]))
        for_a_block = _MOST_QUERIES * (2 * depth + 6 * keys + 4 * channels)
        return for_a_block + 2 * keys * (depth + channels + 2) + self.places[3].size + 9 * _ALIGNMENT

    def computed(self, values: Feeds) -> np.ndarray:
        """What the kernel is meant to give."""
        query, key, value = (
            values[tensor.name].ravel()[places].astype(np.float64)
            for tensor, places in zip(self.sources, self.places, strict=False)
        )
        logits = self.to_logit * (query - self.query_zero) @ key.swapaxes(1, 2) + (
            0 if self.bias is None else self.bias
        )
        weights, result = np.exp2(logits - logits.max(2, keepdims=True)), np.empty(self.places[3].size, np.int8)
        means = weights @ value / weights.sum(2, keepdims=True)
        result[self.places[3]] = np.rint(self.gain * means + self.offset).clip(-128, 127)
        return result


def fused_attention(result: Tensor) -> FusedAttention | None:
    """If that is all that `result` is."""
    if result.dtype != np.int8 or not (mixed := _view(result, may_quantize=True)) or mixed.offset.ndim:
        return None
    if not (operands := _operands(mixed.root)):
        return None
    count = math.prod(mixed.root.shape)
    if not np.array_equal(np.sort(mixed.places, None), np.arange(count)):
        return None
    (first, _), (second, _) = operands
    written = np.argsort(mixed.places, None).reshape(len(operands[0][1]), *mixed.root.shape[-2:])
    if kind(producer(first.root)) == "Softmax":
        return _with_weights(result, mixed, written, *operands[0], *operands[1])
    if kind(producer(second.root)) == "Softmax":
        return _with_weights(result, mixed, written.swapaxes(1, 2), *operands[1], *operands[0])
    return None


def _with_weights(
    result: Tensor,
    mixed: _View,
    written: np.ndarray,
    weights: _View,
    rows: np.ndarray,
    value: _View,
    values: np.ndarray,
) -> FusedAttention | None:
    """`rows` are the places of the weights, by query and key, and `values` those of the values, by channel and key."""
    softmax = producer(weights.root)
    assert softmax is not None
    if weights.offset.any() or not value.is_of_bytes or not _are_whole_rows(rows, softmax):
        return None
    if not (logits := _view(softmax.inputs[0])) or not (operands := _operands(logits.root)):
        return None
    heads, down, across = np.unravel_index(logits.places.ravel()[rows], (len(operands[0][1]), *logits.root.shape[-2:]))
    if not _varies_only_along(down, 1):
        down, across, operands = across, down, operands[::-1]
    (query, queries), (key, keys) = operands
    is_regular = _varies_only_along(down, 1) and _varies_only_along(across, 2) and (heads == heads[:, :1, :1]).all()
    if not (is_regular and query.is_of_bytes and key.is_of_bytes):
        return None
    zero, head = -float(query.offset) / query.scale, heads[:, :, 0][:, :1]
    places = queries[head, down[:, :, 0]], keys[head, across[:, 0]], values.swapaxes(1, 2), written
    is_in_range = abs(zero) <= 255 and rows.shape[2] <= _MOST_KEYS and queries.shape[2] <= _MOST_DEPTH
    if not (is_in_range and abs(zero - round(zero)) < 1e-4 and all(map(_is_a_grid, places))):
        return None
    bias = (logits.offset.ravel()[rows] / math.log(2)).clip(_LEAST_BIAS) if logits.offset.ndim else None
    gain, to_logit = mixed.scale * weights.scale, logits.scale * query.scale * key.scale / math.log(2)
    offset = gain * float(value.offset) + float(mixed.offset)
    sources = query.root, key.root, value.root
    return FusedAttention(sources, result, places, round(zero), to_logit, bias, gain * value.scale, offset)


def _operands(product: Tensor) -> list[tuple[_View, np.ndarray]] | None:
    """Of a MatMul, each with its places as [matrices, rows or columns, the axis that is summed]."""
    node = producer(product)
    if node is None or kind(node) != "MatMul" or min(len(each.shape or ()) for each in node.inputs) < 2:
        return None
    if not ((left := _view(node.inputs[0])) and (right := _view(node.inputs[1]))):
        return None
    pairs = (left, left.places), (right, right.places.swapaxes(-1, -2))
    whole = [(view, np.broadcast_to(each, (*product.shape[:-2], *each.shape[-2:]))) for view, each in pairs]
    return [(view, each.reshape(-1, *each.shape[-2:])) for view, each in whole]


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


def _rows_and_columns(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return places[:, :, 0], places[:, 0] - places[:, 0, :1]


def _is_a_grid(places: np.ndarray) -> bool:
    rows, columns = _rows_and_columns(places)
    return np.array_equal(places, rows[:, :, None] + columns[:, None])


def _view(tensor: Tensor, *, may_quantize: bool = False) -> _View | None:
    """Back through moves, constant terms and plain factors, as far as they go."""
    chain: list[tuple[Node, Tensor]] = []
    while (node := producer(tensor)) and len(variables(node)) == 1 and _is_affine(node, may_quantize):
        may_quantize &= only_moves(node)
        chain.append((node, tensor))
        tensor = variables(node)[0]
    if (
        (shape := static_shape(tensor)) is None
        or not 0 < math.prod(shape) <= _MOST_LOGITS
        or constant(tensor) is not None
    ):
        return None
    places, scale, offset = np.arange(math.prod(shape), dtype=np.int32).reshape(shape), 1.0, np.zeros(())
    for node, made in reversed(chain):
        if only_moves(node):
            index = [each.name for each in node.outputs].index(made.name)
            offset = _moved(node, index, offset) if offset.ndim else offset
            places = _moved(node, index, places)
        elif kind(node) != "Cast":
            factor, term = _factor_and_term(node)
            scale, offset = factor * scale, factor * offset + (term.reshape(()) if term.size == 1 else term)
            places = np.broadcast_to(places, made.shape)
            offset = np.broadcast_to(offset, made.shape) if offset.ndim else offset
    is_usable = scale and math.isfinite(scale) and (offset < math.inf).all()
    return _View(tensor, places, scale, np.asarray(offset)) if is_usable else None


def _moved(node: Node, output: int, values: np.ndarray) -> np.ndarray:
    return move_all(node, lambda _: values)[output]


def _is_affine(node: Node, may_quantize: bool) -> bool:
    if only_moves(node):
        return True
    if any(static_shape(each) is None for each in node.outputs):
        return False
    others = [values for each in node.inputs if (values := constant(each)) is not None]
    are_plain, comes_first = all(each.size == 1 for each in others), constant(node.inputs[0]) is None
    if kind(node) == "QuantizeLinear":
        return may_quantize and are_plain and len(others) == 2
    forms = {"Cast": node.inputs[0].dtype == np.int8, "Add": True, "Sub": comes_first, "Mul": are_plain}
    is_known = forms.get(kind(node), kind(node) == "Div" and comes_first and are_plain and bool(others[0].all()))
    return bool(is_known and node.outputs[0].dtype == np.float32 and len(others) == len(node.inputs) - 1)


def _factor_and_term(node: Node) -> tuple[float, np.ndarray]:
    first, *rest = (values.astype(np.float64) for each in node.inputs if (values := constant(each)) is not None)
    if node.op in ("Add", "Sub"):
        return 1.0, first if node.op == "Add" else -first
    return first.item() if node.op == "Mul" else 1 / first.item(), rest[0] if rest else np.zeros(())
