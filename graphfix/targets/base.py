"""What a target is: rules, ordered passes and a back end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from graphfix.backends.base import Backend
from graphfix.backends.registry import BackendFields
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, kind
from graphfix.passes.base import Pass, count_macs
from graphfix.targets.host import FAR_SLOWER, trip_milliseconds

Origin = Literal["driver", "tvm", "graphfix"]
_FROM_THE_FIELDS: Any = None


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
    """Who refuses: the vendor's driver or compiler, TVM in handing the node over, or graphfix itself."""
    summary: str
    check: Callable[[Node], Violation | None]
    ops: tuple[str, ...] = ()
    """The operators that it checks; none for all."""
    fix: str | None = None
    """The pass that mends it."""
    final: bool = False
    """When it fails, later rules are not asked, and so may assume that it holds."""


@dataclass(frozen=True)
class Cost:
    """An estimate for one node."""

    cycles: int
    dram_bytes: int


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    description: str
    rules: Sequence[Rule]
    prepare: Sequence[Pass] = ()
    """Passes for the whole model, before its CPU head is known."""
    passes: Sequence[Pass] = ()
    """Passes for what lies before the CPU head."""
    backend: Backend = _FROM_THE_FIELDS
    """What quantizes, writes, compiles and simulates its stages."""
    speedups: Sequence[Pass] = ()
    """Exact passes that `--optimize speed` tries after the others."""
    cost_model: Callable[[Network], Mapping[str, Cost]] | None = None
    """For an NPU stage, the cost of each node by name."""
    clock: float | None = None
    """In Hz. With it and a cost model, the partitioner keeps only the stages that shorten the frame."""
    keeps_tail_exact: bool = True
    """Whether what follows the last layers goes to the CPU head, where its passes would only approximate it."""
    ignored_options: Sequence[str] = ()
    """The fields of `Options` that do nothing for it. Setting one draws a warning."""

    # These four can name a back end in place of `backend`. Otherwise they describe it.
    compiler: str | None = None
    compiler_options: Mapping[str, str] = field(default_factory=dict)
    deconv_scales: Literal["tensor", "channel"] = "tensor"
    float16_opset: int | None = None
    _copied_from: tuple[Backend, BackendFields] | None = field(default=None, repr=False, compare=False)
    """`dataclasses.replace` passes every field, so this tells which of the two ways its caller changed."""

    def __post_init__(self) -> None:
        backend = self.backend
        fields = BackendFields(self.compiler, self.compiler_options, self.deconv_scales, self.float16_opset)
        earlier_backend, earlier_fields = self._copied_from or (_FROM_THE_FIELDS, None)
        if backend is not earlier_backend and backend is not _FROM_THE_FIELDS:
            fields = BackendFields.of(backend)
        elif backend is _FROM_THE_FIELDS or fields != earlier_fields:
            backend = fields.backend()
        for name, value in {**vars(fields), "backend": backend, "_copied_from": (backend, fields)}.items():
            object.__setattr__(self, name, value)

    def __str__(self) -> str:
        return self.name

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
        times = 1e3 * cost / self.clock / trip_milliseconds(values) if self.cost_model and self.clock else 0
        return f"its NPU form takes an estimated {times:.0f} times the trip to the CPU" if times > FAR_SLOWER else None

    def supports(self, node: Node) -> bool:
        return next(self.violations(node), None) is None

    def broken_rules(self, node: Node) -> set[str]:
        return {rule.code for rule, _ in self.violations(node)}
