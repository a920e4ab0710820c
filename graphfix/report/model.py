"""The facts of one build, as `report.json` stores them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

from graphfix.passes.runner import Outcome

if TYPE_CHECKING:
    from graphfix.backends.cpu_library import Step
    from graphfix.data.inputs import Feeds
    from graphfix.train.record import Recovery

REPORT_VERSION = 1
PAGE_NAME = "report.html"


@dataclass(frozen=True)
class PassReport(Outcome):
    error: float | None
    """For an exact pass that changed something: the largest change of an output, relative to its size."""
    agreement: float | None
    """For an approximate one: the whole float model's agreement with the source after it."""


@dataclass(frozen=True)
class NodeReport:
    name: str
    source: str
    """The source node that it stands for."""
    op: str
    stage: str
    macs: int
    reason: str | None
    """Why it runs on the CPU."""
    rule: str | None


@dataclass(frozen=True)
class LayerError:
    """Of one NPU node's output against the rewritten float model's: RMS difference over RMS value."""

    name: str
    source: str
    op: str
    stage: str
    error: float
    """In the delivered file, so with the errors of all layers before it."""
    rounding: float
    """From rounding and clipping this output alone."""


@dataclass(frozen=True)
class StageReport:
    name: str
    device: Literal["npu", "cpu"]
    nodes: int
    macs: int
    input_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class CalibrationReport:
    origin: str
    samples: int
    held_back: int
    preprocessing: str | None


@dataclass(frozen=True)
class Accuracy:
    """In points, from 0 to 100."""

    metric: str
    source: float
    build: float
    images: int
    against: str
    max_drop: float | None

    @property
    def drop(self) -> float:
        return self.source - self.build

    def describe(self) -> str:
        return (
            f"{self.metric} went from {self.source:.2f} to {self.build:.2f} ({-self.drop:+z.2f}) "
            f"on {self.images} samples, against {self.against}"
        )


@dataclass(frozen=True)
class Example:
    """One held-back sample, and what each model made of it. Only `report.html` shows these."""

    inputs: Feeds
    source: Feeds
    build: Feeds


@dataclass(frozen=True)
class Report:
    source: str
    target: str
    status: Literal["ok", "degraded", "collapsed", "unmeasured"]
    agreement: dict[str, float]
    """Of each output of the delivered files with the source model's, on the held-back samples."""
    npu_mac_share: float
    calibration: CalibrationReport
    passes: list[PassReport]
    stages: list[StageReport]
    compiles: list[Step]
    warnings: list[str]
    suggestions: list[str]
    nodes: list[NodeReport]
    recovery: Recovery | None = None
    accuracy: Accuracy | None = None
    layers: list[LayerError] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps({"format_version": REPORT_VERSION, **asdict(self)}, indent=1, ensure_ascii=False) + "\n"
