"""What the phases are given, and the network that they hand on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from graphfix.config.options import NO_BUDGET, ResolvedOptions
from graphfix.config.plan import Plan
from graphfix.data.cache import Cache
from graphfix.driver.verification import Checks
from graphfix.ir.network import Network
from graphfix.partition.camera import Nv12Input
from graphfix.partition.frame_steps import Shortcuts
from graphfix.partition.rewriting import Staged
from graphfix.partition.summaries import Summary
from graphfix.quantize.stage import IntegerStage
from graphfix.report.model import Floor, Frontier, Search
from graphfix.targets import get_target
from graphfix.targets.base import Target
from graphfix.train.record import Recovery

Progress = Callable[[str, float], None]
"""Gets what is being done, and the share of the run that is over."""
WARNING = "warning: "
"""Starts a label that is news for the user, who may not want to wait for the rest."""


@dataclass(frozen=True)
class Recipe:
    """One way to build the source. A search gives several."""

    options: ResolvedOptions
    """With the plan, and no budget."""
    search: Search | None = None
    frontier: Frontier | None = None
    floor: Floor | None = None
    is_final: bool = False
    """Whether the floor has had its say."""

    @classmethod
    def planned(cls, options: ResolvedOptions, plan: Plan, **found: Search | Frontier | None) -> Recipe:
        return cls(replace(options, plan=plan, optimize="none", **NO_BUDGET), **found)  # type: ignore[arg-type]

    @cached_property
    def target(self) -> Target:
        return get_target(self.options, for_a_build=True)


@dataclass(frozen=True)
class Edges:
    """What was added at the NPU's inputs and outputs, and what the CPU is spared."""

    summaries: Sequence[Summary] = ()
    camera: Nv12Input | None = None
    shortcuts: Shortcuts = field(default_factory=Shortcuts)


@dataclass(frozen=True)
class Draft:
    """A build in memory."""

    staged: Staged
    checks: Checks
    integer: dict[str, IntegerStage] = field(default_factory=dict)
    """The stages that have been quantized."""
    cache: Cache = field(default_factory=Cache)
    """For what follows from it. One that has been trained has no key."""
    recovery: Recovery | None = None
    teacher: Network | None = None
    """What the rest of its recovery imitates, if not the source."""
    late_activations: Mapping[str, str] | None = None
    """If its float phase has some activations replaced, the mode of each of the others."""
    edges: Edges = field(default_factory=Edges)

    @property
    def npu_stages(self) -> dict[str, Network]:
        return self.staged.npu_stages | {name: stage.network for name, stage in self.integer.items()}
