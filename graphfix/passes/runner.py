"""Runs passes in order, checks the graph after each, and records what each did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphfix.errors import GraphfixError
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, kind, variables
from graphfix.passes.base import Context, Curve, Fidelity, Pass, count_macs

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


def run_passes(
    network: Network,
    passes: Sequence[Pass],
    samples: Sequence[Feeds] = (),
    is_supported: Callable[[Node], bool] = lambda node: False,
    cost: Callable[[Network], float] = count_macs,
) -> Iterator[Outcome]:
    """Edit `network`, yielding after each pass so that the caller can look at it."""
    for step in passes:
        context = Context(network, samples, is_supported, cost=cost)
        before, edits = Counter(map(kind, network.nodes)), network.edit_count
        try:
            step.apply(context)
            if network.edit_count != edits:
                network.tidy()
                _check_links(network)
        except GraphfixError as error:
            raise GraphfixError(f"pass {step.name} failed: {error}") from error
        change = Counter(map(kind, network.nodes))
        change.subtract(before)
        operators = {name: count for name, count in sorted(change.items()) if count}
        rewritten = list(dict.fromkeys(context.rewritten))
        yield Outcome(step.name, step.fidelity, rewritten, context.declined, operators, context.curves)


def _check_links(network: Network) -> None:
    available = {tensor.name for tensor in network.inputs}
    for node in network.nodes:
        for tensor in variables(node):
            if tensor.name not in available:
                raise GraphfixError(f"node {node.name!r} reads {tensor.name!r} before anything computes it")
        available.update(tensor.name for tensor in node.outputs)
