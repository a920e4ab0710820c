"""Trains the small block around a coarse approximation on many more samples than the whole network sees.

Each step of the whole leaves the block's input and its target. They are kept, and drawn again and again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from graphfix.ir.network import upstream
from graphfix.ir.nodes import Node, Tensor, macs, variables
from graphfix.train.features import Feature
from graphfix.train.stages import FloatStage

_KEPT_BYTES = 2**28
_LARGEST_SHARE = 0.1
"""Of its stage's MACs. A larger block is no cheaper to train alone."""


@dataclass
class Block:
    module: FloatStage
    nodes: list[Node]
    source: str
    feature: Feature
    """Of its result."""
    _kept: deque[list[torch.Tensor]] = field(default_factory=deque)

    def keep(self, inputs: torch.Tensor, targets: torch.Tensor, focus: torch.Tensor) -> None:
        """Each has one sample after another along its first axis."""
        for sample in zip(inputs, targets, focus, strict=True):
            self._kept.append([each.detach().to(torch.float16, copy=True) for each in sample])
        while len(self._kept) * sum(each.nbytes for each in self._kept[0]) > _KEPT_BYTES:
            self._kept.popleft()

    def loss(self, rng: np.random.Generator, count: int) -> torch.Tensor | None:
        if len(self._kept) < 4 * count:
            return None
        drawn = [self._kept[at] for at in rng.integers(len(self._kept), size=count)]
        inputs, targets, focus = (torch.stack(parts).float() for parts in zip(*drawn, strict=True))
        start = {self.source: inputs.contiguous(memory_format=torch.channels_last)}
        got = self.module.evaluate_part(self.nodes, start, [self.feature.own])[self.feature.own]
        return (self.feature.errors(got, targets) * focus).mean()


def blocks_around(origins: Collection[str], modules: Sequence[FloatStage], features: Sequence[Feature]) -> list[Block]:
    """For the nodes that stand for these source nodes."""
    by_name, blocks, taken = {feature.own: feature for feature in features}, [], set[str]()
    for module in modules:
        network = module.network
        own = {node.name for node in network.nodes if network.provenance.origin(node) in origins}
        for node in network.nodes:
            if node.name in own and node.name not in taken:
                taken.add(node.name)
                result = _last_at_its_size(network.nodes, node, own, by_name)
                source = None if result is None else _only_source(network.nodes, node, result)
                if result is None or source is None:
                    continue
                nodes = upstream([result], frozenset({source.name}))
                taken.update(each.name for each in nodes)
                if sum(map(macs, nodes)) <= _LARGEST_SHARE * sum(map(macs, network.nodes)):
                    blocks.append(Block(module, nodes, source.name, by_name[result.name]))
    return blocks


def _last_at_its_size(
    nodes: Sequence[Node], first: Node, own: Collection[str], features: Collection[str]
) -> Tensor | None:
    """The last of these features that follows from the node, and from what came before it, with no change of size.

    The replacement's `own` nodes may have any size, since it pools.
    """
    known = {tensor.name for node in upstream(first.outputs) for tensor in node.outputs}
    changed, last = {first.outputs[0].name}, None
    for node in nodes:
        inputs = {tensor.name for tensor in variables(node)}
        if inputs <= known and (node.name in own or node.outputs[0].shape[2:] == first.inputs[0].shape[2:]):
            known.update(tensor.name for tensor in node.outputs)
            if inputs & changed:
                changed.update(tensor.name for tensor in node.outputs)
                last = node.outputs[0] if node.outputs[0].name in features else last
    return last


def _only_source(nodes: Sequence[Node], first: Node, result: Tensor) -> Tensor | None:
    """The last tensor before `first` from which alone the result follows."""
    needed, is_past = {result.name: result}, False
    for node in reversed(nodes):
        if any([needed.pop(tensor.name, None) for tensor in node.outputs]):  # noqa: C419
            needed |= {tensor.name: tensor for tensor in variables(node)}
            is_past |= node.name == first.name
            if is_past and len(needed) == 1:
                source = next(iter(needed.values()))
                return source if source.inputs else None
    return None
