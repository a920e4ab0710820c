"""What is to be pruned while a network trains."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.ir.channels import Role, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import variables
from graphfix.passes.compress.prune import PruneChannels
from graphfix.passes.compress.prune.budget import Aim, share_out
from graphfix.passes.compress.prune.pruner import Pruner


@dataclass(frozen=True)
class Goal:
    pruner: Pruner
    ratio: float
    aim: Aim

    @classmethod
    def of(cls, step: PruneChannels, network: Network, trained: Collection[str]) -> Goal | None:
        """Only channels that just `trained` nodes touch can go. None if those are too few."""
        pruner, fixed = Pruner(network, [], step.multiple, "l1", refit=False, is_gradual=True), set[int]()
        for node in network.nodes:
            only_copies = role(node) is Role.MIXES and (conv := Convolution.of(node)) and conv.only_copies
            if node.name not in trained or only_copies:
                for tensor in [*variables(node), *node.outputs]:
                    fixed.update(pruner.classes.get(tensor.name, ()))
        pruner.leave_whole(fixed)
        try:
            share_out(pruner, pruner.error_curves(), step.ratio, step.aim)
        except GraphfixError:
            return None
        return cls(pruner, step.ratio, step.aim)

    def origins(self, removed: Mapping[str, np.ndarray]) -> list[str]:
        """Of the layers that have lost channels. `removed` says, by tensor, whether each channel has gone."""
        gone = np.concatenate([labels[removed[name]] for name, labels in self.pruner.classes.items()])
        return [layer.origin for layer in self.pruner.layers if np.isin(layer.classes, gone).any()]
