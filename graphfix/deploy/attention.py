"""Finds softmax attention that goes from the NPU's int8 outputs to one of its inputs, for runtime/attention.cpp."""

import math
from dataclasses import dataclass

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.affine_views import view_of
from graphfix.ir.attention_heads import heads_of
from graphfix.ir.nodes import Tensor, producer

_PADDING, _MOST_QUERIES, _ALIGNMENT = 8, 32, 64
"""As in runtime/attention.h and memory.h."""
_MOST_KEYS, _MOST_DEPTH = 2**16, 2**12
"""Beyond these, the kernel's sums could overflow."""
_LEAST_BIAS = -1e30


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
    if result.dtype != np.int8 or not (mixed := view_of(result, may_quantize=True)) or mixed.offset.ndim:
        return None
    if not (heads := heads_of(mixed.root)):
        return None
    query, key, value = heads.query, heads.key, heads.value
    is_whole = np.array_equal(np.sort(mixed.places, None), np.arange(heads.written.size))
    if not (
        is_whole and all(producer(each.root) is None and each.root.dtype == np.int8 for each in (query, key, value))
    ):
        return None
    places = query.places, key.places, value.places, np.argsort(mixed.places, None)[heads.written]
    zero, (_, keys, depth) = -float(query.offset) / query.scale, key.places.shape
    is_in_range = abs(zero) <= 255 and keys <= _MOST_KEYS and depth <= _MOST_DEPTH
    if not (is_in_range and abs(zero - round(zero)) < 1e-4 and all(map(_is_a_grid, places))):
        return None
    bias = None if heads.bias is None else (heads.bias / math.log(2)).clip(_LEAST_BIAS)
    gain, to_logit = mixed.scale * heads.gain, heads.scale * query.scale * key.scale / math.log(2)
    offset = gain * float(value.offset) + float(mixed.offset)
    sources = query.root, key.root, value.root
    return FusedAttention(sources, result, places, round(zero), to_logit, bias, gain * value.scale, offset)


def _rows_and_columns(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return places[:, :, 0], places[:, 0] - places[:, 0, :1]


def _is_a_grid(places: np.ndarray) -> bool:
    rows, columns = _rows_and_columns(places)
    return np.array_equal(places, rows[:, :, None] + columns[:, None])
