"""Asks the target about nodes before a pass commits to them, so that no pass needs a copy of its limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, Provenance, upstream
from graphfix.ir.nodes import Node, Tensor
from graphfix.ir.pattern import Match

Make = Callable[[Builder, Tensor], Tensor]


class Trials:
    """Nodes are built aside, in a network of their own, so that a trial leaves no trace."""

    def __init__(self, network: Network, broken_rules: Callable[[Node], set[str]]) -> None:
        scratch = Provenance(network.provenance.header, inferred=network.provenance.inferred)
        self._network, self._broken_rules = Network(gs.Graph(), scratch), broken_rules

    @classmethod
    def at(cls, match: Match) -> Trials:
        return cls(match.network, match.broken_rules)

    def accepts(self, shape: Sequence[int], make: Make) -> bool:
        """Whether the target takes what `make` builds on a feature map of this shape.

        A rule that even a 1x1 convolution of these channels breaks does not count, since no other form would help.
        """
        result, broken = self._try(shape, make)
        if not broken:
            return True
        return broken <= self._try(shape, Convolution(zero_weights(result.shape[1], shape[1], 1, 1)).apply)[1]

    def _try(self, shape: Sequence[int], make: Make) -> tuple[Tensor, set[str]]:
        result = make(Builder(self._network, gs.Node("Identity", "trial")), gs.Variable("x", np.float32, list(shape)))
        return result, {code for node in upstream([result]) for code in self._broken_rules(node)}


def zero_weights(*shape: int) -> np.ndarray:
    """They take no memory."""
    return np.broadcast_to(np.float32(0), shape)
