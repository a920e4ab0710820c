"""What a recovery did, as `report.json` stores it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """One look at the held-back samples, in simulated int8."""

    step: int
    seconds: float
    error: float
    """Of the outputs, relative to the build without recovery. It decides which state is kept."""
    agreement: float


@dataclass(frozen=True)
class Recovery:
    steps: int
    seconds: float
    device: str
    processes: int
    resumed_at_step: int
    kept_step: int
    """0 if training did not help, and the build is as it would be without it."""
    history: list[Check]

    def describe(self) -> str:
        work = f"{self.steps} steps in {self.seconds:.0f} s on {self.device}"
        if self.processes > 1:
            work += f", {self.processes} processes"
        if self.resumed_at_step:
            work += f", resumed at step {self.resumed_at_step}"
        if not self.kept_step:
            return f"{work}; no better on the held-back samples, so not used"
        kept = next(check for check in self.history if check.step == self.kept_step)
        return f"{work}; step {kept.step} kept, with {kept.error:.0%} of the held-back error left"
