"""Gathers linear work across channels into one matrix, so that it takes one convolution or none."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.affine import Affine
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, Tensor, kind, variables


@dataclass(frozen=True)
class Mix:
    """`matrix` times the channels of `source`, plus `offset`."""

    source: Tensor
    matrix: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, source: Tensor, matrix: np.ndarray, before: Mix | None = None) -> Mix:
        if before is None:
            return cls(source, matrix, np.zeros(len(matrix)))
        return cls(before.source, matrix @ before.matrix, matrix @ before.offset)

    def apply(self, build: Builder) -> Tensor:
        return Convolution(self.matrix[:, :, None, None].astype(np.float32), self.offset).apply(build, self.source)

    def merged_into(self, conv: Convolution) -> Convolution | None:
        """The convolution that reads `source` instead, if there is one that is no larger than both."""
        if conv.group > 1 or (self.offset.any() and (conv.transposed or any(conv.pads))):
            return None
        weights = np.moveaxis(np.moveaxis(conv.weights, 1, -1) @ self.matrix.astype(np.float32), -1, 1)
        if weights.size > conv.weights.size + self.matrix.size:
            return None
        bias = conv.offsets + conv.response_to(self.offset)
        return replace(conv, weights=np.ascontiguousarray(weights), bias=bias)


def continued(node: Node, mixes: dict[str, Mix]) -> Mix | None:
    """For constant arithmetic on a mix, or a sum of mixes of one source, which may be that source itself."""
    known = [mixes[tensor.name] for tensor in variables(node) if tensor.name in mixes]
    if not known:
        return None
    first = known[0]
    if step := Affine.of_node(node):
        return Mix(first.source, step.gain[:, None] * first.matrix, step.gain * first.offset + step.offset)
    if kind(node) not in ("Add", "Sub") or len(variables(node)) != 2:
        return None
    left, right = (
        Mix.of(tensor, np.eye(tensor.shape[1])) if tensor is first.source else mixes.get(tensor.name)
        for tensor in node.inputs
    )
    if left is None or right is None or left.source is not right.source:
        return None
    combine = np.add if node.op == "Add" else np.subtract
    return Mix(left.source, combine(left.matrix, right.matrix), combine(left.offset, right.offset))
