"""What one call of `compile` was given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphfix.backends.base import Toolchain
from graphfix.data.inputs import Feeds
from graphfix.data.quality import Problem
from graphfix.driver.accuracy import AccuracyCheck
from graphfix.driver.draft import Progress
from graphfix.driver.meaning import Meaning
from graphfix.driver.source import Source
from graphfix.train.labelled import Labelled


@dataclass(frozen=True)
class Job:
    source: Source
    output: Path
    inputs: list[Path]
    """The files that must not be overwritten."""
    tools: Toolchain
    accuracy: AccuracyCheck
    meaning: Meaning
    asked: dict[str, Any]
    """As the manifest records it."""
    progress: Progress
    problems: list[Problem]
    """With the calibration data."""
    labelled: Labelled | None
    sample: Feeds | None
    """The one that the user named for the build to ship."""
