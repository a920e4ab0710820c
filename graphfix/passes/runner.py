"""Runs passes in order, finds out what each changed, and checks the graph after it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

from graphfix.errors import GraphfixError
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, variables
from graphfix.ir.snapshot import Snapshot
from graphfix.passes.base import Context, Curve, Fidelity, Pass

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds


@dataclass(frozen=True)
class Outcome:
    """What one pass did. Nodes go by the name of the source node that they stand for."""

    name: str
    fidelity: Fidelity
    rewritten: list[str]
    declined: dict[str, str]
    operators: dict[str, int]
    """How the count of each operator changed."""
    curves: list[Curve]


class Judge(Protocol):
    """What passes ask of a target."""

    def supports(self, node: Node) -> bool: ...

    def broken_rules(self, node: Node) -> set[str]: ...

    def cost(self, network: Network) -> float: ...


def run_passes(
    network: Network, passes: Sequence[Pass], target: Judge, samples: Sequence[Feeds] = ()
) -> Iterator[Outcome]:
    """Edit `network`, yielding after each pass so that the caller can look at it."""
    # Without samples, nothing can be done about a change of values, so only the structure counts.
    look = partial(Snapshot, network, reads_weights=bool(samples))
    before = look()
    for step in passes:
        context = Context(network, samples, target.supports, cost=target.cost, broken_rules=target.broken_rules)
        try:
            after = _apply(step, context, before, look)
        except GraphfixError as error:
            raise GraphfixError(f"pass {step.name} failed: {error}") from error
        except Exception as error:  # A pass may be anyone's code.
            raise GraphfixError(f"pass {step.name} failed: {type(error).__name__}: {error}") from error
        yield _outcome(step, context, before, after)
        before = after


def _apply(step: Pass, context: Context, before: Snapshot, look: Callable[[], Snapshot]) -> Snapshot:
    network, edits = context.network, context.network.edit_count
    step.apply(context)
    if network.edit_count == edits:
        if look() == before:
            return before
        network.edit_count += 1
    network.tidy()
    _check_links(network)
    return look()


def _outcome(step: Pass, context: Context, before: Snapshot, after: Snapshot) -> Outcome:
    rewritten, operators = context.rewritten, {}
    if after != before:
        change = after.operator_counts()
        change.subtract(before.operator_counts())
        operators = {name: count for name, count in sorted(change.items()) if count}
        if not rewritten:  # The pass did not say where.
            origins = context.network.provenance.origins
            rewritten = [origins.get(name, name) for name in after.changed_nodes(before)] or ["inputs or outputs"]
    return Outcome(
        step.name, step.fidelity, list(dict.fromkeys(rewritten)), context.declined, operators, context.curves
    )


def _check_links(network: Network) -> None:
    available = {tensor.name for tensor in network.inputs}
    for node in network.nodes:
        for tensor in variables(node):
            if tensor.name not in available:
                raise GraphfixError(f"node {node.name!r} reads {tensor.name!r} before anything computes it")
        available.update(tensor.name for tensor in node.outputs)
