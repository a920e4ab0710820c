"""What one call of `compile` was given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.base import Toolchain
from graphfix.data.quality import Problem
from graphfix.driver.accuracy import AccuracyCheck
from graphfix.driver.draft import Progress
from graphfix.driver.source import Source
from graphfix.evaluate.options import EvalOptions
from graphfix.train.labelled import Labelled


@dataclass(frozen=True)
class Job:
    source: Source
    output: Path
    inputs: list[Path]
    """The files that must not be overwritten."""
    tools: Toolchain
    accuracy: AccuracyCheck
    scoring: EvalOptions
    progress: Progress
    problems: list[Problem]
    """With the calibration data."""
    labelled: Labelled | None = None
