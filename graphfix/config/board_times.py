"""What was measured on a board: the profile that `graphfix board` writes, or what `run_model --bench` prints."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from graphfix.config.json_file import Format
from graphfix.errors import GraphfixError, read_file

_BENCH = Format("graphfix-bench", "what `run_model --bench` prints, nor a board profile")
_PROFILE = Format("graphfix-board", "a board profile")


@dataclass(frozen=True)
class BoardTimes:
    step_ms: Mapping[str, float]
    estimated_cycles: float | None = None
    """Of the build that was timed, by the cost model. With it, the NPU's time carries over to other builds."""
    runner: str | None = None


@dataclass(frozen=True)
class BoardProfile(BoardTimes):
    """With these too, every step's time carries over to other models."""

    estimated_ms: Mapping[str, float] = field(default_factory=dict)
    """The steps of that build, as they were estimated with no board."""
    ns_per_read_byte: float | None = None
    npu_cores: float = 1
    in_flight_ms: float | None = None


@dataclass(frozen=True)
class System:
    runner: str
    machine: str
    kernel: str
    cpus: int
    npu_cores: int


@dataclass(frozen=True)
class Spread:
    median: float
    p99: float
    maximum: float


@dataclass(frozen=True)
class Measured:
    timed_on: str
    frames: int
    step_ms: dict[str, Spread]
    frame_ms: Spread
    in_flight: int
    in_flight_ms: float
    """From one result to the next."""
    npu_cycles: int | None
    ns_per_read_byte: float | None

    def rows(self) -> dict[str, Spread]:
        return self.step_ms | {"whole frame": self.frame_ms}


def profile_text(system: System, measured: Measured, build: Mapping[str, Any]) -> str:
    """`build` has `estimated_cycles` and `estimated_ms`, and whatever else tells what was timed."""
    return _PROFILE.text({**asdict(system), **asdict(measured), **build})


def is_profile(path: str | os.PathLike[str]) -> bool:
    return f'"{_PROFILE.name}"'.encode() in read_file(path).replace(b"\0", b"")  # An editor may save UTF-16.


def read_board_times(path: str | os.PathLike[str]) -> BoardTimes:
    return _PROFILE.read(path, _parse_profile) if is_profile(path) else _BENCH.read(path, _parse)


def _parse(content: Any) -> BoardTimes:
    if content.get("runner") == "desktop":
        raise GraphfixError("these are the desktop runner's times, and not a board's; time a library built for the NPU")
    steps, cycles = _amounts(content, "step_ms"), _amount(content, "estimated_cycles")
    return BoardTimes(steps, cycles or None, str(content.get("runner")))


def _parse_profile(content: Any) -> BoardProfile:
    times = _parse(content | {"step_ms": {name: each["median"] for name, each in content["step_ms"].items()}})
    estimated, rate = _amounts(content, "estimated_ms"), _amount(content, "ns_per_read_byte")
    overlap = _amount(content, "npu_cores") or 1, _amount(content, "in_flight_ms")
    return BoardProfile(times.step_ms, times.estimated_cycles, times.runner, estimated, rate, *overlap)


def _amounts(content: Any, key: str) -> dict[str, float]:
    if not isinstance(steps := content.get(key), dict) or not all(map(_is_amount, steps.values())):
        raise GraphfixError(f"its {key} must give each step a number of milliseconds")
    return steps


def _amount(content: Any, key: str) -> float | None:
    if (value := content.get(key)) is not None and not _is_amount(value):
        raise GraphfixError(f"its {key} must be a number")
    return value


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf
