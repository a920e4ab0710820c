"""Runs passes in order, finds out what each changed, and checks the graph after it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, kind, variables
from graphfix.ir.snapshot import Snapshot
from graphfix.passes.base import Context, Curve, Fidelity, Pass, is_graphfixs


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
    modes: dict[str, str] = field(default_factory=dict, kw_only=True)
    """Of each site where it had a choice."""


class Judge(Protocol):
    """What passes ask of a target."""

    def supports(self, node: Node) -> bool: ...

    def broken_rules(self, node: Node) -> set[str]: ...

    def cost(self, network: Network) -> float: ...

    def too_slow(self, cost: float, values: int) -> str | None: ...


def context_for(
    network: Network, target: Judge, samples: Sequence[Feeds], whole: Callable[[], Network] | None
) -> Context:
    return Context(
        network,
        samples,
        target.supports,
        cost=target.cost,
        broken_rules=target.broken_rules,
        whole=whole,
        too_slow=target.too_slow,
    )


def run_passes(
    network: Network,
    passes: Sequence[Pass],
    target: Judge,
    samples: Sequence[Feeds] = (),
    whole: Callable[[], Network] | None = None,
) -> Iterator[Outcome]:
    """Edit `network`, yielding after each pass so that the caller can look at it."""
    counts, latest = _operator_counts(network), None
    for step in passes:
        context = context_for(network, target, samples, whole)
        # Lint must be quick, so there graphfix's own passes are trusted to say what they changed.
        is_watched = bool(samples) or not is_graphfixs(step)
        before = (latest or Snapshot.of(network)) if is_watched else None
        edits = network.edit_count
        try:
            latest = _apply(step, context, before)
        except GraphfixError as error:
            raise GraphfixError(f"pass {step.name} failed: {error}") from error
        except Exception as error:  # A pass may be anyone's code.
            raise GraphfixError(f"pass {step.name} failed: {type(error).__name__}: {error}") from error
        earlier_counts = counts
        if network.edit_count != edits:
            counts = _operator_counts(network)
        changes = {name: counts[name] - earlier_counts[name] for name in sorted(counts | earlier_counts)}
        operators = {name: change for name, change in changes.items() if change}
        rewritten = list(dict.fromkeys(context.rewritten))
        yield Outcome(
            step.name, step.fidelity, rewritten, context.declined, operators, context.curves, modes=context.modes
        )


def _apply(step: Pass, context: Context, before: Snapshot | None) -> Snapshot | None:
    """With a snapshot, it records the edits that the pass did not, and gives the next snapshot."""
    network, edits = context.network, context.network.edit_count
    step.apply(context)
    if network.edit_count == edits:
        if before is None or Snapshot.of(network) == before:
            return before
        network.edit_count += 1
    network.tidy()
    _check_links(network)
    if before is None:
        return None
    after = Snapshot.of(network)
    if not context.rewritten:
        context.rewritten += [network.provenance.origins.get(name, name) for name in after.changes_since(before)]
    return after


def _operator_counts(network: Network) -> Counter[str]:
    return Counter(map(kind, network.nodes))


def _check_links(network: Network) -> None:
    available = {tensor.name for tensor in network.inputs}
    for node in network.nodes:
        for tensor in variables(node):
            if tensor.name not in available:
                raise GraphfixError(f"node {node.name!r} reads {tensor.name!r} before anything computes it")
        available.update(tensor.name for tensor in node.outputs)
