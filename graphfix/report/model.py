"""The facts of one build, as `report.json` stores them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from graphfix.evaluate.predictions import TASK_TITLES
from graphfix.passes.runner import Outcome

if TYPE_CHECKING:
    from graphfix.backends.base import Compilation
    from graphfix.data.inputs import Feeds
    from graphfix.partition.frame_time import FrameTime
    from graphfix.report.arm_cycles import ArmCycles
    from graphfix.report.profile import Profile
    from graphfix.train.record import Recovery

REPORT_VERSION = 1
FLOOR = 0.9
"""The share of its source's score that a default build aims to keep."""
JSON_NAME, PAGE_NAME = "report.json", "report.html"

Status = Literal["ok", "degraded", "collapsed", "unmeasured"]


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
    outputs: list[str] = field(default_factory=list)
    """The tensors that it computes."""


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
class LayerAtFault:
    """A layer of the source whose rounding matters most. Effects are estimated shares of the outputs' variance."""

    source: str
    effect: float
    """Of rounding its outputs and weights, as built."""
    effect_before: float
    """Without the remedies, as far as that is known. It is never below `effect`."""
    remedies: list[str]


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
    others: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The task's other metrics, in their own units: the source's and the build's."""
    exported: float | None = None
    """Where `--input-shape` resized the source, its points at the size that it was exported at."""

    @property
    def drop(self) -> float:
        return self.source - self.build

    def describe(self) -> str:
        return (
            f"{self.metric} went from {self.source:.2f} to {self.build:.2f} ({-self.drop:+z.2f}) "
            f"on {self.images} samples, against {self.against}"
        ) + ("" if self.exported is None else f"; before it was resized, the source had {self.exported:.2f}")


@dataclass(frozen=True)
class Verdict:
    """What the status rests on."""

    text: str
    metric: str | None = None
    """The task's, if the share that is kept could be estimated."""
    kept: float | None = None
    margin: float | None = None
    """The share lies within this of `kept`, 19 times in 20."""
    images: int = 0
    channel_agreement: float | None = None
    """Of the output channel that is furthest from the source's, where channels were judged."""
    kept_of_exported: float | None = None
    """Where `--input-shape` resized the source, `kept` is of the resized one, and this of the one as exported."""
    agreement_over_time: float | None = None
    """For a recurrent model, the lowest agreement when the build gets its own state back."""


@dataclass(frozen=True)
class Trial:
    """One plan that `--optimize speed` built, with no recovery, and measured."""

    estimated_cycles: int
    """Of the NPU stages."""
    cpu_macs: int
    points: float
    drop: float


@dataclass(frozen=True)
class Search:
    metric: str
    trials: list[Trial]
    chosen: Trial

    def describe(self) -> str:
        return (
            f"of {len(self.trials)} plans tried, plan.json has the one of {self.chosen.estimated_cycles / 1e6:.2f} M "
            f"estimated cycles; with no recovery its {self.metric} is {self.chosen.points:.1f}"
        )


@dataclass(frozen=True)
class FrontierPoint:
    """One plan. It was estimated, not built."""

    estimated_cycles: int
    estimated_ms: float
    effect: float
    """Of its activations and its attention on the outputs."""
    flags: str
    """What builds it, in place of this build's budget."""


@dataclass(frozen=True)
class Frontier:
    """Plans from the fastest to the most accurate."""

    points: list[FrontierPoint]
    chosen: FrontierPoint

    def describe(self) -> str:
        first, last = self.points[0], self.points[-1]
        return (
            f"plan.json has the most accurate plan within the budget; the fastest is {first.flags}, and the most "
            f"accurate {last.flags}"
        )


@dataclass(frozen=True)
class Floor:
    """The *usual* build kept too little, so this one has a slower plan. Times are the cost model's, for a frame."""

    metric: str
    usual_kept: float
    changes: list[str]
    usual_ms: float | None
    ms: float | None
    usual_stages: int
    stages: int
    text: str = field(init=False)

    def __post_init__(self) -> None:
        costs = [f"an estimated {self.ms:.2f} ms a frame in place of {self.usual_ms:.2f}"] if self.ms else []
        if self.stages != self.usual_stages:
            costs.append(f"{self.stages} NPU stages in place of {self.usual_stages}")
        text = (
            f"the usual build may keep under {FLOOR:.0%} of the source's {self.metric} (about {self.usual_kept:.0%}), "
            f"so plan.json has {' and '.join(self.changes)}. That takes {', and '.join(costs) or 'more time'}"
        )
        object.__setattr__(self, "text", text)  # A field, since the page is drawn again from report.json alone.


@dataclass(frozen=True)
class Size:
    """Parameters are the weights and biases of convolutions and matrix products."""

    source_parameters: int
    parameters: int
    packed_bytes: int | None

    def describe(self) -> str:
        text = f"{self.parameters:,} parameters, of the source's {self.source_parameters:,}"
        if self.packed_bytes is None:
            return text
        return (
            f"{text}; weights.packed takes {self.packed_bytes:,} bytes, "
            f"{self.packed_bytes / (4 * self.source_parameters):.1%} of their float size. The NPU runs them as int8"
        )


@dataclass(frozen=True)
class CheckedSample:
    """What each model made of one held-back sample. Only `report.html` shows these."""

    source: Feeds
    build: Feeds


@dataclass(frozen=True)
class Headline:
    """What the build is for."""

    task: str | None
    decoder: str | None
    input_size: list[int] | None
    """Height and width."""
    class_count: int | None
    class_names: list[str]
    budget: str | None

    def describe(self) -> str:
        parts = [f"{TASK_TITLES[self.task].lower()}, by the decoder {self.decoder}"] if self.task else []
        parts += [f"input {self.input_size[0]}x{self.input_size[1]}"] if self.input_size else []
        parts += [f"{self.class_count} class{'es' * (self.class_count > 1)}"] if self.class_count else []
        return "; ".join(parts + ([f"a budget of {self.budget}"] if self.budget else []))


@dataclass(frozen=True)
class Report:
    source: str
    target: str
    status: Status
    agreement: dict[str, float]
    """Of each output of the delivered files with the source model's, on the held-back samples."""
    npu_mac_share: float
    calibration: CalibrationReport
    passes: list[PassReport]
    stages: list[StageReport]
    compiles: list[Compilation]
    warnings: list[str]
    suggestions: list[str]
    nodes: list[NodeReport]
    recovery: Recovery | None = None
    accuracy: Accuracy | None = None
    layers: list[LayerError] = field(default_factory=list)
    accelerator: str = "NPU"
    estimated_cycles: int | None = None
    """Of the NPU stages: by the cost model, or else by the vendor's compiler."""
    profile: Profile | None = None
    size: Size | None = None
    search: Search | None = None
    number_format: str = "int8"
    verdict: Verdict | None = None
    layers_at_fault: list[LayerAtFault] = field(default_factory=list)
    arm_estimate: ArmCycles | None = None
    frame: FrameTime | None = None
    frontier: Frontier | None = None
    no_decoder: str | None = None
    """Why the outputs of a model with an image input were not decoded."""
    pictures: int = 0
    """How many calibration images `report.html` shows."""
    headline: Headline | None = None
    floor: Floor | None = None

    def to_json(self) -> str:
        return as_json(asdict(self))


def as_json(report: Mapping[str, Any]) -> str:
    return json.dumps({"format_version": REPORT_VERSION, **report}, indent=1, ensure_ascii=False) + "\n"
