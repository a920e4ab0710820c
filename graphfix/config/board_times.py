"""What `run_model --bench` measured on a board."""

from __future__ import annotations

import math
import os
from typing import Any

from graphfix.config.json_file import read_json
from graphfix.errors import GraphfixError

FORMAT, FORMAT_VERSION = "graphfix-bench", 1


def read_board_times(path: str | os.PathLike[str]) -> dict[str, float]:
    """Milliseconds, by the name of the step."""
    return read_json(path, "board times", _parse)


def _parse(content: Any) -> dict[str, float]:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise GraphfixError("it is not what `run_model --bench` prints")
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise GraphfixError(f"it has format version {version!r}; this graphfix reads {FORMAT_VERSION}")
    steps = content.get("step_ms")
    if not isinstance(steps, dict) or not all(type(ms) in (int, float) and 0 <= ms < math.inf for ms in steps.values()):
        raise GraphfixError("its step_ms must give each step a number of milliseconds")
    return steps
