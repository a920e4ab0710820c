"""From a source model to a rewritten network and the place of each node.

Without samples this runs no model and is quick, so that lint and the compiler can share it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphfix.ir.network import Network, assemble
from graphfix.partition.head import find_head, resolve_cut, split_at_head
from graphfix.partition.placement import Placement, place
from graphfix.partition.stages import Stage, cut_into_stages
from graphfix.passes.runner import Outcome, run_passes
from graphfix.targets.base import Target

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds

AfterPass = Callable[[Outcome, Callable[[], Network]], None]
"""Gets each pass's outcome, and a function that gives a copy of the whole network as it then is."""


@dataclass(frozen=True)
class Rewritten:
    network: Network
    head: dict[str, str]
    """The nodes of the CPU head, and why each is there."""
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Staged(Rewritten):
    placement: Placement
    stages: list[Stage]

    @property
    def npu_stages(self) -> dict[str, Network]:
        return {stage.name: stage.network for stage in self.stages if stage.device == "npu"}


def into_stages(rewritten: Rewritten, target: Target) -> Staged:
    placement = place(rewritten.network, target, rewritten.head)
    stages = cut_into_stages(rewritten.network, placement, target.accelerator.lower())
    return Staged(rewritten.network, rewritten.head, rewritten.outcomes, placement, stages)


def rewrite(
    network: Network,
    target: Target,
    cut: str | Sequence[str] = "late",
    samples: Sequence[Feeds] = (),
    after_pass: AfterPass = lambda outcome, whole: None,
) -> Rewritten:
    """Run the target's passes. The head is set aside first, so it stays as the user wrote it."""
    outcomes, sides = [], resolve_cut(network, cut)
    for outcome in run_passes(network, target.prepare, samples, target.supports, target.cost):
        outcomes.append(outcome)
        after_pass(outcome, network.copy)
    head = find_head(network, sides)
    body, after = split_at_head(network, head)

    def whole() -> Network:
        return assemble([*body.nodes, *after.nodes], network.inputs, network.outputs, network.provenance)

    for outcome in run_passes(body, target.passes, samples, target.supports, target.cost):
        outcomes.append(outcome)
        after_pass(outcome, whole)
    return Rewritten(whole(), head, outcomes)
