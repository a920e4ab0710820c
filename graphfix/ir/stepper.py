"""Runs a network one node at a time on several samples, so that a fit sees the effect of earlier fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.convert import to_onnx
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, element_count, variables
from graphfix.ir.runtime import Session

_MEMORY_BYTES = 600 * 2**20


def affordable_samples(network: Network, wanted: int) -> int:
    """How many samples a Stepper can hold, by the most feature-map memory that is ever live."""
    readers = _reader_counts(network)
    live = peak = sum(map(element_count, network.inputs))
    for node in network.nodes:
        live += sum(map(element_count, node.outputs))
        peak = max(peak, live)
        for tensor in variables(node):
            readers[tensor.name] -= 1
            live -= 0 if readers[tensor.name] else element_count(tensor)
    return max(1, min(wanted, _MEMORY_BYTES // (4 * max(peak, 1))))


class Stepper:
    """`values` holds one array a sample for each live tensor. The caller may replace or preset entries."""

    def __init__(self, network: Network, samples: Sequence[Feeds]) -> None:
        self._network = network
        self._readers = _reader_counts(network)
        feeds = list(samples)
        self._count = len(feeds)
        self.values = {tensor.name: [feed[tensor.name] for feed in feeds] for tensor in network.inputs}

    def step(self, node: Node, *, skip: bool = False) -> None:
        """Run the next node, unless `skip` or its output was preset, and free what nothing else reads."""
        inputs = [tensor.name for tensor in variables(node)]
        if not skip and node.outputs[0].name not in self.values:
            outputs = [tensor for tensor in node.outputs if tensor.name]
            session = Session(to_onnx(self._network.extract([node], outputs)))
            results = [session.run({name: self.values[name][i] for name in inputs}) for i in range(self._count)]
            self.values.update({t.name: [result[t.name] for result in results] for t in outputs})
        for name in inputs:
            self._readers[name] -= 1
            if not self._readers[name]:
                self.values.pop(name, None)


def _reader_counts(network: Network) -> Counter[str]:
    return Counter(tensor.name for node in network.nodes for tensor in variables(node))


def pixel_sample(values: np.ndarray, count: int, seed: int) -> np.ndarray:
    """[channels, at most `count`] values of a feature map, at positions that depend only on shape and seed."""
    flat = np.moveaxis(values, 1, 0).reshape(values.shape[1], -1)
    if flat.shape[1] <= count:
        return flat
    return flat.take(np.sort(np.random.default_rng(seed).integers(flat.shape[1], size=count)), axis=1)
