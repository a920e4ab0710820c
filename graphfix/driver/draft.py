"""A build in memory, as the pipeline's steps hand it on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from graphfix.config.options import Options
from graphfix.driver.source import Source
from graphfix.driver.verification import Verifier
from graphfix.ir.network import Network
from graphfix.partition.delivery import Delivery, delivery
from graphfix.partition.rewriting import Staged
from graphfix.quantize.stage import IntegerStage
from graphfix.report.model import Search
from graphfix.targets.base import Target
from graphfix.train.record import Recovery

Progress = Callable[[str, float], None]
"""Gets what is being done, and the share of the run that is over."""
WARNING = "warning: "
"""Starts a label that is news for the user, who may not want to wait for the rest."""


@dataclass(frozen=True)
class Draft:
    source: Source
    options: Options
    target: Target
    verifier: Verifier
    staged: Staged
    integer: dict[str, IntegerStage] = field(default_factory=dict)
    """The stages that have been quantized."""
    search: Search | None = None
    """The one that chose its plan."""
    recovery: Recovery | None = None
    teacher: Network | None = None
    """What the rest of its recovery imitates, if not the source."""
    late_activations: Mapping[str, str] | None = None
    """If its float phase has some activations replaced, the mode of each of the others."""

    @property
    def delivery(self) -> Delivery:
        return delivery(self.staged, self.target)

    @property
    def npu_stages(self) -> dict[str, Network]:
        return self.staged.npu_stages | {name: stage.network for name, stage in self.integer.items()}
