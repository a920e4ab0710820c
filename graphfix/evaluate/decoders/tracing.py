"""Makes a graph of a decoder, by running its NumPy code on arrays that note what is done to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.predictions import ModelInfo
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor, static_shape

_OPERATORS = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "minimum": "Min", "maximum": "Max"},
    **{"exp": "Exp", "sqrt": "Sqrt", "expit": "Sigmoid"},
}
_END = 2**31


def traced_tables(
    decoder: Decoder, build: Builder, outputs: Sequence[Tensor], sample: Sequence[np.ndarray], model: ModelInfo
) -> Tables:
    """Tables of new tensors. `sample` are the outputs' values for some input, by which the decoder may choose."""
    arrays = traced(build, outputs, sample)
    with np.errstate(all="ignore"):
        tables = decoder.read(arrays, model)
    assert isinstance(tables, Tables)
    return replace(tables, **{name: each.tensor for name, each in vars(tables).items() if isinstance(each, Traced)})


def traced(build: Builder, outputs: Sequence[Tensor], sample: Sequence[np.ndarray]) -> Any:
    floats = [each if each.dtype == np.float32 else build.op("Cast", each, to=1) for each in outputs]
    return [
        Traced(build, tensor, np.asarray(values, np.float32)) for tensor, values in zip(floats, sample, strict=True)
    ]


class Traced(NDArrayOperatorsMixin):
    """A tensor, and its values for one input. `np.asarray` gives those."""

    def __init__(self, build: Builder, tensor: Tensor, values: np.ndarray) -> None:
        self._build, self.tensor, self._values = build, tensor, values
        self.shape, self.ndim, self.size = values.shape, values.ndim, values.size

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._values, dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def _made(self, values: np.ndarray, op: str, *operands: Any, **attributes: Any) -> Traced:
        return Traced(self._build, self._build.op(op, *map(self._tensor_of, operands), **attributes), values)

    def _tensor_of(self, operand: Any) -> Any:
        if isinstance(operand, Traced):
            return operand.tensor
        return operand if isinstance(operand, list) else self._build.constant(np.asarray(operand, np.float32))

    def __getitem__(self, index: Any) -> Traced:
        """`[0]` of the batch, or a slice of the last axis."""
        values = self._values[index]
        if not isinstance(index, int):
            return self._made(values, "Slice", self, [index[-1].start or 0], [index[-1].stop or _END], [-1])
        first = self if len(self) == 1 else self._made(values[None], "Slice", self, [0], [1], [0])
        return self._made(values, "Squeeze", first, [0])

    def transpose(self, *order: int) -> Traced:
        return self._made(self._values.transpose(order), "Transpose", self, perm=order)

    def reshape(self, *shape: int) -> Traced:
        """After NMS, the number of rows varies, so a -1 must stay."""
        values = self._values.reshape(shape)
        return self._made(values, "Reshape", self, list(values.shape if static_shape(self.tensor) else shape))

    def softmax(self) -> Traced:
        return self._made(softmax(self._values), "Softmax", self, axis=self.ndim - 1)

    def expectation(self) -> Traced:
        terms = self.softmax() * np.arange(self.shape[-1])
        return self._made(expectation(self._values), "ReduceSum", terms, [self.ndim - 1], keepdims=0)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Traced:
        return self._made(ufunc(*map(np.asarray, inputs)), _OPERATORS[ufunc.__name__], *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Traced:
        if function is not np.concatenate:
            return NotImplemented
        parts, axis = arguments
        values = np.concatenate(list(map(np.asarray, parts)), axis)
        return Traced(self._build, self._build.concat(list(map(self._tensor_of, parts)), axis), values)


def softmax(logits: Any) -> Any:
    """Along the last axis."""
    if isinstance(logits, Traced):
        return logits.softmax()
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def expectation(logits: Any) -> Any:
    """Of logits over 0, 1, 2... along the last axis."""
    if isinstance(logits, Traced):
        return logits.expectation()
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers @ np.arange(logits.shape[-1], dtype=np.float32) / powers.sum(-1)
