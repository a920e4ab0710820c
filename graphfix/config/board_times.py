"""What `run_model --bench` measured on a board."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphfix.config.json_file import Format
from graphfix.errors import GraphfixError

_FORMAT = Format("graphfix-bench", "what `run_model --bench` prints")


@dataclass(frozen=True)
class BoardTimes:
    step_ms: Mapping[str, float]
    estimated_cycles: float | None = None
    """Of the build that was timed, by the cost model. With it, the NPU's time carries over to other builds."""
    runner: str | None = None


def read_board_times(path: str | os.PathLike[str]) -> BoardTimes:
    return _FORMAT.read(path, _parse)


def _parse(content: Any) -> BoardTimes:
    if content.get("runner") == "desktop":
        raise GraphfixError("these are the desktop runner's times, and not a board's; time a library built for the NPU")
    steps, cycles = content.get("step_ms"), content.get("estimated_cycles")
    if not isinstance(steps, dict) or not all(map(_is_amount, steps.values())):
        raise GraphfixError("its step_ms must give each step a number of milliseconds")
    if cycles is not None and not _is_amount(cycles):
        raise GraphfixError("its estimated_cycles must be a number")
    return BoardTimes(steps, cycles or None, str(content.get("runner")))


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf
