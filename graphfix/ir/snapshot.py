"""Tells which nodes of a network have changed, however they were edited."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, constant, kind


@dataclass(frozen=True)
class Snapshot:
    nodes: dict[str, object]
    ends: tuple[list[str], list[str]]

    @classmethod
    def of(cls, network: Network) -> Snapshot:
        ends = [tensor.name for tensor in network.inputs], [tensor.name for tensor in network.outputs]
        return cls({node.name: _node_state(node) for node in network.nodes}, ends)

    def changes_since(self, earlier: Snapshot) -> list[str]:
        """The names of the nodes that were edited, added or removed, and of the inputs and outputs if those were."""
        changed = [name for name in earlier.nodes | self.nodes if earlier.nodes.get(name) != self.nodes.get(name)]
        for before, after in zip(earlier.ends, self.ends, strict=True):
            if before != after:
                changed += before or after
        return changed


def _node_state(node: Node) -> object:
    return kind(node), repr(node.attrs), list(map(_input_state, node.inputs)), [tensor.name for tensor in node.outputs]


def _input_state(tensor: Tensor) -> object:
    values = constant(tensor)
    if values is None or values.dtype.hasobject:
        return tensor.name
    return values.shape, values.dtype, zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data)
