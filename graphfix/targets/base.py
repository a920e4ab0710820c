"""What a target is: rules, ordered passes and the settings of its compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, kind
from graphfix.passes.base import Pass, count_macs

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
    compiler: str | None = None
    """The vendor compiler that takes the stages, if graphfix drives one."""
    compiler_options: Mapping[str, str] = field(default_factory=dict)
    speedups: Sequence[Pass] = ()
    """Exact passes that `--optimize speed` tries after the others."""
    cost_model: Callable[[Network], Mapping[str, Cost]] | None = None
    """For an NPU stage, the cost of each node by name."""
    deconv_scales: Literal["tensor", "channel"] = "tensor"
    """Whether a deconvolution's weights must share one scale."""
    float16_opset: int | None = None
    """Set for a GPU that takes FP16 ONNX of this opset, in place of int8 TFLite."""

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
        return "NPU" if self.float16_opset is None else "GPU"

    def cost(self, network: Network) -> float:
        """Estimated cycles, or MACs where there is no cost model."""
        if self.cost_model is None:
            return count_macs(network)
        return sum(cost.cycles for cost in self.cost_model(network).values())

    def supports(self, node: Node) -> bool:
        return next(self.violations(node), None) is None
