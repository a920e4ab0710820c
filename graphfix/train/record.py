"""What a recovery did, as `report.json` stores it."""

from __future__ import annotations

from dataclasses import dataclass, replace

_STILL_FALLING = 0.97
_MANY_EPOCHS = 10


@dataclass(frozen=True)
class Check:
    """One look at the held-back samples, in simulated int8."""

    step: int
    seconds: float
    error: float
    """Of the outputs, relative to the first check of its phase. It decides which state is kept."""
    agreement: float
    """With the phase's teacher, which after a float phase may not be the source."""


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
    epochs: float | None = None
    """How often it went through the calibration samples."""
    in_float: Recovery | None = None
    """The float phase, if there was one. The counts above include it, and `history` starts at its end."""

    def after(self, earlier: Recovery) -> Recovery:
        """Of the whole run, from this record of its second phase."""
        steps, seconds = earlier.steps, earlier.seconds
        return replace(
            self,
            steps=steps + self.steps,
            seconds=round(seconds + self.seconds, 1),
            resumed_at_step=steps + self.resumed_at_step if self.resumed_at_step else earlier.resumed_at_step,
            kept_step=steps + self.kept_step if self.kept_step or earlier.kept_step else 0,
            history=[replace(c, step=steps + c.step, seconds=round(seconds + c.seconds, 1)) for c in self.history],
            epochs=(earlier.epochs or 0) + (self.epochs or 0),
            in_float=earlier,
        )

    def describe(self) -> str:
        work = f"{self.steps} steps in {self.seconds:.0f} s on {self.device}"
        if self.processes > 1:
            work += f", {self.processes} processes"
        if self.resumed_at_step:
            work += f", resumed at step {self.resumed_at_step}"
        if not self.kept_step:
            return f"{work}; no better on the held-back samples, so not used"
        if self.in_float is None:
            return f"{work}; step {self.kept_step} kept, with {self._error_left():.0%} of the held-back error left"
        return (
            f"{work}; the {self.in_float.steps} in float left {self.in_float._error_left():.0%} of the held-back "
            f"error, and the rest {self._error_left():.0%} of the error once quantized"
        )

    def _error_left(self) -> float:
        return next((check.error for check in self.history if check.step == self.kept_step), 1.0)

    def outlook(self) -> list[str]:
        """What more time or more images would likely bring."""
        history = (self.in_float or self).history
        halfway = min(check.error for check in history if 2 * check.step <= history[0].step + history[-1].step)
        last = min(check.error for check in history)
        if last < _STILL_FALLING * halfway:
            # The falling rate flatters a run's second half, so its gain is an upper bound for the next doubling.
            lines = [f"the error was still falling: twice the time may leave {last * last / halfway:.0%} at best"]
        else:
            lines = ["the error had levelled off, so more time alone is unlikely to help"]
        if self.epochs is not None and self.epochs < 1:
            lines.append(f"it reached only {self.epochs:.0%} of the samples, so more of them would not help yet")
        elif self.epochs is not None and self.epochs > _MANY_EPOCHS:
            lines.append(
                f"it saw each sample {self.epochs:.0f} times, so more images and --calib-count would likely help"
            )
        return lines
