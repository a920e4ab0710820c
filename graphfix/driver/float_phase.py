"""The first phase of a recovery: it stops the passes after the coarse changes, and trains that network in float.

That network is smaller than the lowered one, and can still lose channels. Ranges are then chosen for its weights.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix import passes
from graphfix.ir.channels import rearrange
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node
from graphfix.ir.stage import Stage
from graphfix.partition.head import split_at_head
from graphfix.partition.rewriting import Rewritten, Staged
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.compress.prune.gradual import Goal
from graphfix.passes.runner import Outcome

TRAINED = "trained"
_FROZEN_SHARE = 0.12
"""Of the weights that will be left. The first layers hold few of them, but take much of the time."""
_THRIFT = 0.25
"""The factor on the price of a cycle. A recovery mends the cheap modes only in part."""


@dataclass(frozen=True)
class Pause:
    """Where in a target's passes the training comes."""

    before: list[Pass]
    pruning: passes.PruneChannels | None
    """One that is left out of `before`, to be done gradually."""
    after: list[Pass]

    @classmethod
    def within(cls, steps: Sequence[Pass], *, compresses: bool) -> Pause:
        """A compressed network gets its activations first. For the others, see `early_activations`."""
        fitted = [at for at, step in enumerate(steps) if step.name == passes.SiluToLeakyRelu.name][:1]
        at = max([0, *(at + 1 for at, step in enumerate(steps) if step.is_coarse), *(at + compresses for at in fitted)])
        before, after = [*steps[:at], *(_folding(steps) if compresses and fitted else ())], list(steps[at:])
        prunings = [step for step in before if isinstance(step, passes.PruneChannels)]
        if len(prunings) != 1 or prunings[0].layers or prunings[0].criterion != "data" or not prunings[0].ratio:
            return cls(before, None, after)
        return cls([step for step in before if step is not prunings[0]], prunings[0], after)

    def has_coarse_change(self, rewritten: Rewritten) -> bool:
        names = {step.name for step in self.before if step.is_coarse}
        return bool(self.pruning) or any(each.rewritten for each in rewritten.outcomes if each.name in names)

    def early_activations(self) -> list[Pass]:
        """They leave those that get pieces, which are close to the activation, and would only make training slow."""
        steps = [step for step in self.after if isinstance(step, passes.SiluToLeakyRelu)][:1]
        early = [replace(step, thrift=step.thrift * _THRIFT, defers_pieces=True) for step in steps]
        return [*early, *_folding(self.after)] if early else []

    def stages(self, rewritten: Rewritten) -> Staged:
        """Only the one named `TRAINED` trains."""
        body, head = split_at_head(rewritten.network, rewritten.head)
        changed = {
            name for each in rewritten.outcomes if each.fidelity is Fidelity.APPROXIMATE for name in each.rewritten
        }
        share = _FROZEN_SHARE * (1 - self.pruning.ratio if self.pruning else 1)
        count = 0 if self.pruning and self.pruning.aim != "parameters" else _frozen_count(body, changed, share)
        stages = [
            Stage("frozen", "cpu", body.extract(body.nodes[:count])),
            Stage(TRAINED, "npu", body.extract(body.nodes[count:])),
            Stage("head", "cpu", head),
        ]
        return Staged(rewritten.network, rewritten.head, {}, [stage for stage in stages if stage.network.nodes])

    def goal(self, staged: Staged) -> Goal | None:
        """None if there is no pruning, or if it cannot be done gradually."""
        if self.pruning is None:
            return None
        trained = staged.npu_stages[TRAINED]
        return Goal.of(self.pruning, split_at_head(staged.network, staged.head)[0], {n.name for n in trained.nodes})

    def rest(self) -> list[Pass]:
        """If nothing trained in the pause."""
        return [*([self.pruning] if self.pruning else []), *self.after]

    def rest_after_training(
        self, goal: Goal | None, removed: Mapping[str, np.ndarray], modes: Mapping[str, str] | None
    ) -> list[Pass]:
        after = [
            replace(step, sites=step.sites if modes is None else modes)
            if isinstance(step, passes.SiluToLeakyRelu)
            else step
            for step in self.after
        ]
        return [_RemoveChannels(removed, goal.origins(removed)), *after] if goal else after


def modes_left(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """Of the sites that these passes chose for, but did not change."""
    return {site: mode for each in outcomes for site, mode in each.modes.items() if site not in each.rewritten}


def _folding(steps: Sequence[Pass]) -> list[Pass]:
    return [step for step in steps if step.name == passes.FoldAffine.name][:1]


def _frozen_count(body: Network, changed: Collection[str], share: float) -> int:
    """How many nodes come before the first layer that must train."""
    sizes = list(map(_weight_count, body.nodes))
    is_free = np.cumsum(sizes) <= share * sum(sizes)
    is_free &= np.array([body.provenance.origin(node) not in changed for node in body.nodes], bool)
    first = int(np.argmin(np.append(is_free, False)))
    last_layer = max((at for at, size in enumerate(sizes[: first + 1]) if size), default=0)
    return last_layer if any(sizes[:last_layer]) else 0


def _weight_count(node: Node) -> int:
    return conv.weights.size if (conv := Convolution.of(node)) else 0


@dataclass(frozen=True)
class _RemoveChannels(Pass):
    name = passes.PruneChannels.name
    fidelity = Fidelity.APPROXIMATE
    removed: Mapping[str, np.ndarray]
    origins: Sequence[str]

    def apply(self, context: Context) -> None:
        context.rewritten += self.origins
        rearrange(context.network, {name: np.flatnonzero(~gone) for name, gone in self.removed.items() if gone.any()})
