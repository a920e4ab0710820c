"""Tells which nodes of a network have changed, however they were edited."""

from __future__ import annotations

import zlib
from collections import Counter

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, kind


class Snapshot:
    """It sees a constant being replaced. With `reads_weights`, which is slower, it also sees one edited in place."""

    def __init__(self, network: Network, *, reads_weights: bool) -> None:
        self._arrays: list[np.ndarray] = []  # Held, so that no other array can get the id of one.
        self._reads_weights = reads_weights
        self._nodes = {node.name: self._state(node) for node in network.nodes}
        self._ends = [tensor.name for tensor in network.inputs], [tensor.name for tensor in network.outputs]

    def _state(self, node: Node) -> tuple[str, list[object]]:
        details: list[object] = [repr(node.attrs)]
        for tensor in node.inputs:
            details.append(self._values(tensor.values) if isinstance(tensor, gs.Constant) else tensor.name)
        details.append([tensor.name for tensor in node.outputs])
        return kind(node), details

    def _values(self, array: np.ndarray) -> object:
        if self._reads_weights and not array.dtype.hasobject:
            return array.shape, array.dtype, zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data)
        self._arrays.append(array)
        return id(array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and (self._nodes, self._ends) == (other._nodes, other._ends)

    def changed_nodes(self, earlier: Snapshot) -> list[str]:
        """The names of those that were edited, added or removed."""
        return [name for name in earlier._nodes | self._nodes if earlier._nodes.get(name) != self._nodes.get(name)]

    def operator_counts(self) -> Counter[str]:
        return Counter(op_type for op_type, _ in self._nodes.values())
