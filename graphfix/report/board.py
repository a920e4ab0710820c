"""What `graphfix board` found, as the report keeps it under `board`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphfix.config.board_times import Measured, System
from graphfix.config.messages import counted, rounded


@dataclass(frozen=True)
class Fault:
    """What the self-test found."""

    layers: list[str]
    """The first source layer that differs is one of these."""
    form: str | None
    failure: str | None
    """What the runner said, if the NPU did not even finish that test."""
    untested: list[str]
    """The forms and layers whose tests did not compile."""

    def describe(self) -> Iterator[str]:
        if len(self.layers) == 1:
            yield f"the first source layer that differs is {self.layers[0]}"
        elif self.layers:
            count, first, last = len(self.layers), self.layers[0], self.layers[-1]
            yield f"the first source layer that differs is one of {count}, from {first} to {last}"
        if self.form:
            yield f"the first form that differs is {self.form}"
        if self.failure:
            yield f"there, {self.failure}"
        if not (self.layers or self.form):
            yield "no form and no prefix of the network differs, so the fault shows only in the whole stage"
        if self.untested:
            yield f"{counted(len(self.untested), 'test')} did not compile, and did not run: first {self.untested[0]}"


@dataclass(frozen=True)
class BoardScores:
    images: int
    against: str
    metrics: dict[str, dict[str, float]]
    """Of the `source` if it was there, the `simulation` and the `board`."""


@dataclass(frozen=True)
class BoardReport:
    system: System
    self_check: str | None
    """Why it failed."""
    self_test: Fault | None = None
    measured: Measured | None = None
    estimated_cycles: int | None = None
    scores: BoardScores | None = None
    notes: list[str] = field(default_factory=list)
    """On the steps that were skipped."""

    def facts(self) -> dict[str, list[str]]:
        """By subject, for the terminal and the page alike."""
        system, found = self.system, self.measured
        runner = {"driver": f"the driver's runner, on {counted(system.npu_cores, 'NPU core')}", "tvm": "TVM's runner"}
        npu = runner.get(system.runner, "the desktop runner, so NO NPU was used")
        facts = {
            "Board": [f"{system.machine}, Linux {system.kernel}, {counted(system.cpus, 'CPU')}; {npu}"],
            "Self-check": [f"FAILED: {self.self_check}" if self.self_check else "passed"],
            "Self-test": list(self.self_test.describe()) if self.self_test else [],
        }
        if found:
            rate = rounded(1e3 / max(found.in_flight_ms, 1e-4), 3)
            facts["Frame"] = [
                f"{rounded(found.frame_ms.median, 3)} ms; {rate} frames a second with {found.in_flight} in flight",
                f"over {counted(found.frames, 'run')} on {found.timed_on}",
            ]
        if found and system.runner != "desktop":
            facts["NPU cycles"] = [self._cycles(found)]
        if found and found.ns_per_read_byte is not None:
            facts["NPU memory"] = [f"the CPU reads it at {rounded(found.ns_per_read_byte, 3)} ns a byte"]
        return {subject: lines for subject, lines in (facts | {"Skipped": self.notes}).items() if lines}

    def _cycles(self, found: Measured) -> str:
        if not found.npu_cycles:
            return "not counted: that takes the driver's runner, and stack 23.08 or later"
        estimated = f", where {self.estimated_cycles / 1e6:.2f} M were estimated" if self.estimated_cycles else ""
        return f"{found.npu_cycles / 1e6:.2f} M by its own count{estimated}"
