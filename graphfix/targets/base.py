"""What a target is: rules, ordered passes and the settings of its compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from graphfix.ir.nodes import Node, kind
from graphfix.passes.base import Pass

Origin = Literal["driver", "tvm", "graphfix"]


@dataclass(frozen=True)
class Violation:
    seen: str
    """The value that the node has, such as "kernel 6x6"."""
    limit: str
    """What would be accepted, such as "sides of 1, 2, 3, 5, 7 or 9"."""

    def __str__(self) -> str:
        return f"{self.seen}; needs {self.limit}"


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One reason that a node cannot go to the NPU."""

    code: str
    name: str
    origin: Origin
    """Who refuses: the NPU's driver, TVM in handing the node over, or graphfix itself."""
    summary: str
    check: Callable[[Node], Violation | None]
    ops: tuple[str, ...] = ()
    """The operators that it checks; none for all."""
    fix: str | None = None
    """The pass that mends it."""
    final: bool = False
    """When it fails, later rules are not asked, and so may assume that it holds."""


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    description: str
    rules: Sequence[Rule]
    prepare: Sequence[Pass] = ()
    """Passes for the whole model, before its CPU head is known."""
    passes: Sequence[Pass] = ()
    """Passes for what lies before the CPU head."""
    compiler: str | None = None
    """The vendor compiler that takes the TFLite files, if graphfix drives one."""
    compiler_options: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name

    def violations(self, node: Node) -> Iterator[tuple[Rule, Violation]]:
        op_type = kind(node)
        for rule in self.rules:
            if (not rule.ops or op_type in rule.ops) and (violation := rule.check(node)):
                yield rule, violation
                if rule.final:
                    return

    def supports(self, node: Node) -> bool:
        return next(self.violations(node), None) is None
