"""Constant arithmetic on a feature map, however it is spelt, as a gain and an offset for each channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, is_feature_map, kind, per_channel, producer, split_operands, variables

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization")


@dataclass(frozen=True)
class Affine:
    """`gain * source + offset`, by channel."""

    source: Tensor
    gain: np.ndarray
    offset: np.ndarray

    @classmethod
    def identity(cls, tensor: Tensor) -> Affine:
        return cls(tensor, np.ones(tensor.shape[1]), np.zeros(tensor.shape[1]))

    @classmethod
    def of_node(cls, node: Node | None) -> Affine | None:
        if node is None or kind(node) not in ARITHMETIC or len(variables(node)) != 1:
            return None
        source = variables(node)[0]
        if not is_feature_map(source) or len(node.outputs) != 1:
            return None
        one, zero = np.ones(source.shape[1]), np.zeros(source.shape[1])
        if node.op == "Neg":
            return cls(source, -one, zero)
        if node.op == "BatchNormalization":
            scale, bias, mean, variance = (tensor.values.astype(np.float64) for tensor in node.inputs[1:])
            gain = scale / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
            return cls(source, gain, bias - mean * gain)
        operands = split_operands(node)
        values = None if operands is None else per_channel(operands[1], source)
        comes_first = node.inputs[0] is source
        if values is None or (node.op == "Div" and not (comes_first and values.all())):
            return None
        if node.op in ("Mul", "Div"):
            return cls(source, values if node.op == "Mul" else 1 / values, zero)
        if node.op == "Sub":
            return cls(source, one, -values) if comes_first else cls(source, -one, values)
        return cls(source, one, values)

    @classmethod
    def ending_at(cls, tensor: Tensor) -> Affine:
        """The whole chain of constant arithmetic that computes this tensor."""
        total = cls.identity(tensor)
        while (step := cls.of_node(producer(total.source))) is not None:
            total = cls(step.source, total.gain * step.gain, total.gain * step.offset + total.offset)
        return total

    def on(self, build: Builder, tensor: Tensor, channels: np.ndarray | slice = slice(None)) -> Tensor:
        return build.affine(tensor, self.gain[channels], self.offset[channels])
