"""How far a healthy board's output may be from the simulated one. `self_check.h` judges in the same way.

One step's difference in an early layer changes all later roundings, so two right implementations differ by anything
from a tenth of a step to five on average, with the network. Each output's tolerance is therefore measured.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from graphfix.backends.base import StageRunner
from graphfix.backends.ports import StageEntry
from graphfix.backends.tflite.stage_file import TfliteRunner
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.quant_params import INT8_STEPS

PERCENTILE = 99
_FACTORS, _LEAST = (1.6, 2.0, 1.6), (1.0, 1.5, 4.0)
"""For the mean, the signed mean and the percentile: a multiple of the largest that was seen, and steps on top."""
_MOST_SIGNED = 6.0
"""So that a wrong zero point shows in a noisy output too."""
_FEW = 16
"""An output of so many values gets twice the room, since a few runs say little about it."""


@dataclass(frozen=True)
class Difference:
    """Between two int8 outputs, in steps. As a tolerance, it has the most that each figure may be."""

    mean: float
    """Of the differences' sizes."""
    signed_mean: float
    percentile: float
    most: float = math.inf

    @classmethod
    def between(cls, got: np.ndarray, expected: np.ndarray) -> Difference:
        steps = got.astype(np.int16) - expected
        counts = np.bincount(np.abs(steps).ravel())
        percentile = np.searchsorted(100 * np.cumsum(counts), PERCENTILE * steps.size)
        return cls(float(np.abs(steps).mean()), float(steps.mean()), int(percentile), len(counts) - 1)

    def is_within(self, tolerance: Difference) -> bool:
        return all(abs(own) <= most for own, most in zip(astuple(self), astuple(tolerance), strict=True))


_UNMEASURED = Difference(6.0, 6.0, 32.0)
"""For a stage that only a plug-in can simulate."""
_OF_A_SUM = Difference(INT8_STEPS, INT8_STEPS, INT8_STEPS)
SUM_AGAINST_ITS_SCORES = Difference(2, 2, 2, 2)
"""A score sum magnifies the differences of its scores, so it is judged by the board's own, and not by the simulated."""


@dataclass(frozen=True)
class GivenSteps:
    """The user's own limits, which replace the measured ones."""

    mean_steps: float | None = None
    max_steps: float | None = None

    def __post_init__(self) -> None:
        for name, steps in vars(self).items():
            if steps is not None and not 0 <= steps < math.inf:
                raise GraphfixError(f"--{name.replace('_', '-')} must be 0 or more, not {steps:g}")

    def over(self, tolerance: Difference) -> Difference:
        if self.mean_steps is not None:
            tolerance = replace(tolerance, mean=self.mean_steps, signed_mean=self.mean_steps)
        if self.max_steps is not None:
            tolerance = replace(tolerance, percentile=self.max_steps, most=self.max_steps)
        return tolerance


def measured_tolerances(runner: StageRunner, stage: StageEntry, sample: Feeds) -> list[Difference]:
    """For each output. `sample` has the stage's inputs and its expected outputs, by port."""
    if not isinstance(runner, TfliteRunner):
        return [_UNMEASURED] * len(stage.outputs)
    others = zip(*runner.other_right_results(sample), strict=True)
    pairs = zip(stage.outputs, others, strict=True)
    return [_OF_A_SUM if port.score_sum else _around(sample[port.port], results) for port, results in pairs]


def _around(expected: np.ndarray, results: Sequence[np.ndarray]) -> Difference:
    seen = np.abs([astuple(Difference.between(values, expected))[:3] for values in results]).max(axis=0)
    limits = seen * _FACTORS * (1 + math.sqrt(_FEW / max(expected.size, _FEW))) + _LEAST
    limits[1] = min(limits[1], max(_MOST_SIGNED, seen[1] * _FACTORS[0]))
    return Difference(*limits.round(1).tolist())
