"""Finds operator trees by structure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, kind, producer

_COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min"})


@dataclass(frozen=True)
class Pattern:
    op_types: tuple[str, ...]
    operands: tuple[Pattern | str, ...]


def op(op_type: str | tuple[str, ...], *operands: Pattern | str) -> Pattern:
    """A node of this type (or one of these) whose first inputs match `operands`.

    A string names any tensor, and the same string twice means the same tensor.
    Commutative operators match in either order.
    """
    return Pattern((op_type,) if isinstance(op_type, str) else op_type, operands)


class Declined(Exception):
    """A match that the pass will not rewrite, and why."""


@dataclass(frozen=True)
class Match:
    """`match["x"]` is the tensor that the pattern called "x"; `node` is the pattern's outermost node."""

    node: Node
    network: Network
    _tensors: dict[str, Tensor]
    broken_rules: Callable[[Node], set[str]] = lambda node: set()
    """The codes of the target's rules that a node breaks."""

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def decline(self, reason: str) -> NoReturn:
        """Leave this match as it is. The reason goes into the report."""
        raise Declined(reason)


def find(pattern: Pattern, network: Network, node: Node, broken_rules: Callable[[Node], set[str]]) -> Match | None:
    bound = next(_match_node(pattern, node, {}), None)
    return None if bound is None else Match(node, network, bound, broken_rules)


def _match_node(pattern: Pattern, node: Node | None, bound: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    if node is None or kind(node) not in pattern.op_types or len(node.inputs) < len(pattern.operands):
        return
    yield from _match_all(pattern.operands, list(node.inputs), bound)
    if node.op in _COMMUTATIVE and len(node.inputs) == 2:
        yield from _match_all(pattern.operands, list(reversed(node.inputs)), bound)


def _match_all(
    operands: tuple[Pattern | str, ...], tensors: list[Tensor], bound: dict[str, Tensor]
) -> Iterator[dict[str, Tensor]]:
    if not operands:
        yield bound
        return
    first, tensor = operands[0], tensors[0]
    if isinstance(first, Pattern):
        for extended in _match_node(first, producer(tensor), bound):
            yield from _match_all(operands[1:], tensors[1:], extended)
    elif bound.get(first, tensor) is tensor:
        yield from _match_all(operands[1:], tensors[1:], bound | {first: tensor})
