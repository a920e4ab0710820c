"""From a source model to a rewritten network and the place of each node.

Without samples this runs no model and is quick, so that lint and the compiler can share it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from graphfix.data.inputs import Feeds
from graphfix.ir.layers import is_layer
from graphfix.ir.network import Network, assemble, downstream, upstream
from graphfix.ir.stage import Stage
from graphfix.partition.cutting import cut_into_stages
from graphfix.partition.domains import add_guard, unguarded
from graphfix.partition.exact_tail import inexact_tail
from graphfix.partition.fragile import needed_in_float
from graphfix.partition.head import HeadReason, find_head, resolve_cut, split_at_head
from graphfix.partition.placement import Reason, place, placed
from graphfix.partition.upsampling import last_upsampling
from graphfix.passes.base import Pass
from graphfix.passes.runner import Outcome, run_passes
from graphfix.targets.base import Target

AfterPass = Callable[[Outcome, Callable[[], Network]], None]
"""Gets each pass's outcome, and a function that gives a copy of the whole network as it then is."""
Watcher = Callable[[Network, Pass | None], None]
"""Sees the very network that a pass has just edited, which is far cheaper. Once, with None, it sees the new body."""


@dataclass(frozen=True)
class Rewritten:
    network: Network
    head: dict[str, HeadReason]
    """The nodes of the CPU head."""
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Staged:
    network: Network
    head: dict[str, HeadReason]
    reasons: dict[str, Reason]
    """By name, for every CPU node."""
    stages: list[Stage]

    @property
    def npu_stages(self) -> dict[str, Network]:
        return {stage.name: stage.network for stage in self.stages if stage.device == "npu"}


def into_stages(rewritten: Rewritten | Staged, target: Target, *, whole_head: bool = False) -> Staged:
    network, head = rewritten.network, rewritten.head
    placement = place(network, target, head, whole_head=whole_head)
    if exposed := unguarded(network, placement.reasons):
        network, reasons = network.copy(), dict(placement.reasons)
        for node in [node for node in network.nodes if node.name in exposed]:
            guard = [each.name for each in add_guard(network, node)]
            reasons |= dict.fromkeys(guard, Reason(f"keeps what int8 has rounded within the domain of a {node.op}"))
            head = head | dict.fromkeys(guard, head[node.name]) if node.name in head else head
        network.tidy()
        placement = placed(network, reasons)
    stages = cut_into_stages(network, placement, target.accelerator.lower())
    return Staged(network, head, placement.reasons, stages)


def rewrite(
    network: Network,
    target: Target,
    cut: str | Sequence[str] = "late",
    samples: Sequence[Feeds] = (),
    after_pass: AfterPass = lambda outcome, whole: None,
    watch: Watcher = lambda network, step: None,
) -> Rewritten:
    """Run the target's passes. The head is set aside first, so it stays as the user wrote it."""
    sides = resolve_cut(network, cut)
    outcomes = _run(network, target.prepare, network.copy, target, samples, after_pass, watch)
    head = find_head(network, sides)
    if target.keeps_tail_exact and not target.backend.traits.takes_decoding and isinstance(sides, str):
        head = inexact_tail(network, target, head) | head
    if target.clock and not target.backend.traits.takes_decoding and isinstance(sides, str):
        head = last_upsampling(network, head, target.hand_over) | head
    if target.backend.traits.value_bytes == 1 and isinstance(sides, str):
        head = _keep_in_float(network, head, samples) | head
    return rewrite_further(Rewritten(network, head, outcomes), target.passes, target, samples, after_pass, watch)


def _keep_in_float(network: Network, head: Collection[str], samples: Sequence[Feeds]) -> dict[str, HeadReason]:
    """What fragile nodes need. Gives the part that the head can take, and notes the rest for the placement."""
    if not (needed := needed_in_float(network, head, samples)):
        return {}
    left = [node.outputs[0] for node in network.nodes if is_layer(node) and node.name not in {*head, *needed}]
    before_a_layer = {node.name for node in upstream(left)}
    for node in (node for node in network.nodes if node.name in needed and node.name in before_a_layer):
        network.provenance.in_float[network.provenance.origin(node)] = HeadReason.FRAGILE.value
    last = (node for node in network.nodes if node.name in needed and node.name not in before_a_layer)
    return dict.fromkeys(downstream(last), HeadReason.FRAGILE)


def rewrite_further(
    so_far: Rewritten,
    passes: Sequence[Pass],
    target: Target,
    samples: Sequence[Feeds],
    after_pass: AfterPass,
    watch: Watcher = lambda network, step: None,
) -> Rewritten:
    """Run these passes on all but the head."""
    network = so_far.network
    body, after = split_at_head(network, so_far.head)

    def joined() -> Network:
        return assemble([*body.nodes, *after.nodes], network.inputs, network.outputs, network.provenance)

    watch(body, None)
    outcomes = _run(body, passes, joined, target, samples, after_pass, watch)
    return Rewritten(joined(), so_far.head, [*so_far.outcomes, *outcomes])


def _run(
    part: Network,
    passes: Sequence[Pass],
    whole: Callable[[], Network],
    target: Target,
    samples: Sequence[Feeds],
    after_pass: AfterPass,
    watch: Watcher,
) -> list[Outcome]:
    outcomes = []
    for step, outcome in zip(passes, run_passes(part, passes, target, samples, whole), strict=True):
        outcomes.append(outcome)
        watch(part, step)
        after_pass(outcome, whole)
    return outcomes
