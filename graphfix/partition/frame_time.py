"""The time of a whole frame: its estimated steps, with any that a board has measured in their place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphfix.config.messages import rounded
from graphfix.partition.frame_step import CALL, NPU_STEP, READ, FrameStep
from graphfix.partition.paces import Pace, at_these_paces
from graphfix.targets.host import HandOver


@dataclass(frozen=True)
class Board:
    clock: float
    """The NPU's, in Hz."""
    hand_over: HandOver
    times: Mapping[str, float] = field(default_factory=dict)
    """Milliseconds that were measured, by step."""
    npu_work: Mapping[str, float] | None = None
    """Each NPU stage's cycles, as a share of all those of the build that was timed. None if this is that build."""
    copying: float = 0.0
    """The milliseconds of those stages that went to copies, which do not shrink with the cycles."""
    paces: Mapping[str, Pace] = field(default_factory=dict)
    """From a board profile, in place of `times`."""
    overlap: float = 1.0
    """How many stages its NPU does at once."""


@dataclass(frozen=True)
class FrameTime:
    steps: list[FrameStep]
    latency_ms: float
    frames_per_second: float
    """With two frames in flight, so that the busier of the NPU and the CPU decides."""
    assumptions: str
    runner: str | None = None
    latency_ms_through_tvm: float | None = None
    """Where that is not the runner, but could be."""
    without_the_board: list[FrameStep] | None = None
    """The steps as they were estimated, where a board's times have changed them."""
    overlap: float = 1.0

    def unmeasured_steps(self) -> list[FrameStep] | None:
        """None if they were not kept."""
        return self.without_the_board or (None if any(step.is_measured for step in self.steps) else self.steps)

    def describe(self) -> str:
        runs = "enough" if self.overlap > 1 else "two"
        text = (
            f"{rounded(self.latency_ms, 2)} ms a frame, {rounded(_on('npu', self.steps), 2)} of them on the NPU; "
            f"{rounded(self.frames_per_second, 2)} frames a second with {runs} in flight"
        )
        if self.latency_ms_through_tvm is None:
            return text
        return (
            f"{text}. TVM's runner, which copies every output, would take {rounded(self.latency_ms_through_tvm, 2)} ms"
        )


def frame_time(estimated: Sequence[FrameStep], board: Board) -> FrameTime:
    on_board = at_these_paces(estimated, board.paces, board.npu_work or {}) if board.paces else None
    steps = list(on_board or _with_measured(estimated, board))
    is_clocked = "npu" not in board.paces and any(step.device == "npu" and not step.is_measured for step in steps)
    assumptions = (f"the NPU at {board.clock / 1e6:g} MHz; " if is_clocked else "") + board.hand_over.assumptions
    if board.paces:
        assumptions = f"the board profile's pace for each kind of step that it has timed; for the rest, {assumptions}"
    if not (steps[0].milliseconds or steps[0].is_measured):
        assumptions += "; camera frames of the model's size, which the NPU takes as they are"
    if measured := [step.name for step in steps if step.is_measured]:
        assumptions += f"; the board's own times for {', '.join(measured)}"
    if not is_clocked and board.npu_work and abs((work := sum(board.npu_work.values())) - 1) > 0.005:
        assumptions += f", the NPU's scaled by {work:.2f} for this network's cycles"
    latency = sum(step.milliseconds for step in steps)
    rate = 1e3 / max(*busy_milliseconds(steps, board.overlap), 1e-6)
    before = list(estimated) if board.times or board.paces else None
    return FrameTime(steps, latency, rate, assumptions, board.hand_over.runner, None, before, board.overlap)


def busy_milliseconds(steps: Sequence[FrameStep], overlap: float) -> tuple[float, float]:
    """How long a frame holds the NPU, and the CPU. A call holds both."""
    calls = sum(step.milliseconds for step in steps if step.name.startswith(CALL))
    return (_on("npu", steps) + calls) / overlap, _on("cpu", steps)


def _on(device: str, steps: Sequence[FrameStep]) -> float:
    return sum(step.milliseconds for step in steps if step.device == device)


def _with_measured(estimated: Sequence[FrameStep], board: Board) -> Iterator[FrameStep]:
    """A measured stage holds its call, and a measured step of the CPU holds its reading."""
    times = {name: ms for name, ms in board.times.items() if not NPU_STEP.fullmatch(name)}
    if "objects" in times:
        times["head"] = times.get("head", 0) + times["objects"] + times.get("masks", 0)
    on_npu = _npu_times(board)
    calls = {step.name: step.milliseconds for step in estimated if step.name.startswith(CALL)}
    times |= on_npu | {name: board.copying * ms / sum(calls.values()) for name, ms in calls.items() if board.copying}
    for at, step in enumerate(estimated):
        if step.name in times:
            yield replace(step, milliseconds=times[step.name], is_measured=True)
        elif step.name.startswith(READ):
            later = (each.name for each in estimated[at:] if each.device == "cpu")
            if next((name for name in later if not name.startswith((CALL, READ))), "head") not in times:
                yield step
        elif step.name.removeprefix(CALL) not in on_npu:
            yield step


def _npu_times(board: Board) -> dict[str, float]:
    """By stage. The library times each image of a batch apart."""
    by_stage = defaultdict[str, float](float)
    for name, milliseconds in board.times.items():
        if step := NPU_STEP.fullmatch(name):
            by_stage[step[1]] += milliseconds
    if not (by_stage and board.npu_work):
        return by_stage
    return {name: share * (sum(by_stage.values()) - board.copying) for name, share in board.npu_work.items()}


def npu_milliseconds(times: Mapping[str, float]) -> float:
    """Of all the NPU's stages among these measured steps."""
    return sum(milliseconds for name, milliseconds in times.items() if NPU_STEP.fullmatch(name))
