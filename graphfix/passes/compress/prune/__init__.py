"""Removes whole channels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from graphfix.errors import GraphfixError
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.compress.prune.budget import Aim, share_out
from graphfix.passes.compress.prune.pruner import Pruner


@dataclass(frozen=True)
class PruneChannels(Pass):
    """Remove the least useful channels, through adds, concats, splits, shuffles and grouped convolutions.

    `ratio` is the share of `aim` to remove. Each layer gives up more, the less the outputs depend on it.
    `layers` sets the share of each layer's channels instead. What is left of a layer is a multiple of
    `multiple`. The result equals the source with those channels masked, unless `refit` is set: then the
    next convolutions also predict the removed channels from the others.
    """

    name = "prune-channels"
    fidelity = Fidelity.APPROXIMATE
    is_coarse = True
    ratio: float = 0.0
    multiple: int = 1
    criterion: Literal["data", "l1"] = "data"
    aim: Aim = "parameters"
    refit: bool = False
    layers: Mapping[str, float] = field(default_factory=dict)

    def apply(self, context: Context) -> None:
        if not (self.ratio or self.layers):
            return
        pruner = Pruner(context.network, context.samples, self.multiple, self.criterion, refit=self.refit)
        if unknown := self.layers.keys() - {layer.name for layer in pruner.layers}:
            raise GraphfixError(f"the plan names {min(unknown)!r}, which is not a layer that can be pruned")
        if self.layers:
            counts = [layer.count_after(self.layers.get(layer.name, 0)) for layer in pruner.layers]
        else:
            counts = share_out(pruner, pruner.error_curves(), self.ratio, self.aim)
        context.rewritten += [layer.origin for layer, n in zip(pruner.layers, counts, strict=True) if n < layer.size]
        pruner.remove(counts)
