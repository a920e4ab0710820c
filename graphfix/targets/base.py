"""What a target is: rules, ordered passes and a back end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from graphfix.backends.base import Backend
from graphfix.backends.registry import BACKEND_FIELDS, described_backend, description
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, kind
from graphfix.passes.base import Pass, count_macs
from graphfix.targets.host import FAR_SLOWER, HandOver, trip_milliseconds

Origin = Literal["driver", "tvm", "graphfix"]
_ORIGINS: dict[str, Origin] = {"TV": "tvm", "GF": "graphfix"}


@dataclass(frozen=True)
class Violation:
    seen: str
    """The value that the node has, such as "kernel 6x6"."""
    limit: str
    """What would be accepted, such as "sides of 1, 2, 3, 5, 7 or 9"."""

    def __str__(self) -> str:
        return f"{self.seen}; needs {self.limit}"


Check = Callable[[Node], Violation | None]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One reason that a node cannot go to the NPU."""

    code: str
    name: str
    origin: Origin
    """Who refuses: the vendor's driver or compiler, TVM in handing the node over, or graphfix itself."""
    summary: str
    check: Check
    ops: tuple[str, ...] = ()
    """The operators that it checks; none for all."""
    fix: str | None = None
    """The pass that mends it."""
    final: bool = False
    """When it fails, later rules are not asked, and so may assume that it holds."""


def listed_rule(
    code: str, name: str, ops: tuple[str, ...], check: Check, fix: str | None, summary: str, *, final: bool = False
) -> Rule:
    """One of graphfix's own, whose code says who refuses."""
    origin = _ORIGINS.get(code[:2], "driver")
    return Rule(code=code, name=name, origin=origin, summary=summary, check=check, ops=ops, fix=fix, final=final)


def whole_rule(code: str, name: str, summary: str, origin: Origin = "graphfix") -> Rule:
    """One that no node breaks by itself. Lint finds it in a whole model or stage."""
    return Rule(code=code, name=name, origin=origin, summary=summary, check=lambda node: None)


@dataclass(frozen=True)
class Cost:
    """An estimate for one node."""

    cycles: int
    dram_bytes: int


@dataclass(frozen=True, kw_only=True)
class _Fields:
    name: str
    description: str
    rules: Sequence[Rule]
    prepare: Sequence[Pass] = ()
    """Passes for the whole model, before its CPU head is known."""
    passes: Sequence[Pass] = ()
    """Passes for what lies before the CPU head."""
    backend: Backend
    """What quantizes, writes, compiles and simulates its stages."""
    speedups: Sequence[Pass] = ()
    """Exact passes that `--optimize speed` tries after the others."""
    cost_model: Callable[[Network], Mapping[str, Cost]] | None = None
    """For an NPU stage, the cost of each node by name."""
    clock: float | None = None
    """In Hz. With it and a cost model, the partitioner keeps only the stages that shorten the frame."""
    hand_over: HandOver = HandOver()  # noqa: RUF009
    """What it costs the CPU to read the accelerator's outputs."""
    keeps_tail_exact: bool = True
    """Whether what follows the last layers goes to the CPU head, where its passes would only approximate it."""
    ignored_options: Sequence[str] = ()
    """The fields of `Options` that do nothing for it. Setting one draws a warning."""
    sibling_rules: Sequence[Rule] = ()
    """Those that it has with other options, which lint's settings may name too."""


def _of_the_backend(name: str) -> Any:
    return property(lambda target: description(target.backend)[name])


class Target(_Fields):
    """`compiler`, `compiler_options`, `deconv_scales` and `float16_opset` name a back end, or change `backend`."""

    def __init__(self, **fields: Any) -> None:
        given = {name: fields.pop(name) for name in BACKEND_FIELDS if name in fields}
        if given or "backend" not in fields:
            fields["backend"] = described_backend(**description(fields.get("backend")) | given)
        super().__init__(**fields)

    compiler, compiler_options, deconv_scales, float16_opset = map(_of_the_backend, BACKEND_FIELDS)

    def __str__(self) -> str:
        return self.name

    def up_to(self, name: str) -> Target:
        """With the passes before the first of this name."""
        return replace(self, passes=list(takewhile(lambda step: step.name != name, self.passes)))

    def violations(self, node: Node) -> Iterator[tuple[Rule, Violation]]:
        op_type = kind(node)
        for rule in self.rules:
            if (not rule.ops or op_type in rule.ops) and (violation := rule.check(node)):
                yield rule, violation
                if rule.final:
                    return

    @property
    def accelerator(self) -> Literal["NPU", "GPU"]:
        return self.backend.traits.accelerator

    def cost(self, network: Network) -> float:
        """Estimated cycles, or MACs where there is no cost model."""
        if self.cost_model is None:
            return count_macs(network)
        return sum(cost.cycles for cost in self.cost_model(network).values())

    def too_slow(self, cost: float, values: int) -> str | None:
        on_npu = 1e3 * cost / self.clock if self.cost_model and self.clock else 0
        trip, reading = trip_milliseconds(values), self.hand_over.reading(values / 2)
        if on_npu <= FAR_SLOWER * trip + reading:
            return None
        return f"its NPU form takes an estimated {on_npu / (trip + reading):.0f} times the trip to the CPU"

    def supports(self, node: Node) -> bool:
        return next(self.violations(node), None) is None

    def broken_rules(self, node: Node) -> set[str]:
        return {rule.code for rule, _ in self.violations(node)}
