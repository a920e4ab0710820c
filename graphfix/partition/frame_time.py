"""Estimates the time of a whole frame, step by step as the deployed library runs it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from graphfix.data.inputs import InputSpec
from graphfix.ir.movement import RESHAPES
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, element_count, kind, macs, static_shape
from graphfix.ir.scores import computes_scores
from graphfix.ir.stage import Stage, runs_of
from graphfix.targets import host

_CHOOSES = ("TopK", "NonMaxSuppression", "NonZero")
_NPU_STEP = re.compile(r"(npu(?:_\d+)?)(?:_image_\d+)?")


@dataclass(frozen=True)
class Board:
    clock: float
    """The NPU's, in Hz."""
    times: Mapping[str, float] = field(default_factory=dict)
    """Milliseconds that were measured, by step."""
    npu_work: Mapping[str, float] | None = None
    """Each NPU stage's cycles, as a share of all those of the build that was timed. None if this is that build."""


@dataclass(frozen=True)
class FrameStep:
    name: str
    device: Literal["npu", "cpu"]
    milliseconds: float
    is_measured: bool = False


@dataclass(frozen=True)
class FrameTime:
    steps: list[FrameStep]
    latency_ms: float
    frames_per_second: float
    """With two frames in flight, so that the busier of the NPU and the CPU decides."""
    assumptions: str

    def describe(self) -> str:
        on_npu = sum(step.milliseconds for step in self.steps if step.device == "npu")
        return (
            f"{self.latency_ms:.2f} ms a frame, {on_npu:.2f} of them on the NPU; "
            f"{self.frames_per_second:.0f} frames a second with two in flight"
        )


def frame_time(estimated: Iterable[FrameStep], board: Board) -> FrameTime:
    times = dict(board.times)
    if "objects" in times:
        times["head"] = times.get("head", 0) + times["objects"] + times.get("masks", 0)
    on_npu = _npu_times(times, board.npu_work)
    times = {name: ms for name, ms in times.items() if not _NPU_STEP.fullmatch(name)} | on_npu
    steps = [
        FrameStep(step.name, step.device, times[step.name], True) if step.name in times else step
        for step in estimated
        if not (step.device == "cpu" and step.name.removeprefix("call_") in on_npu)  # The measured time holds it.
    ]
    busy = [sum(step.milliseconds for step in steps if step.device == device) for device in ("npu", "cpu")]
    is_clocked = any(step.device == "npu" and not step.is_measured for step in steps)
    assumptions = (f"the NPU at {board.clock / 1e6:g} MHz; " if is_clocked else "") + host.ASSUMPTIONS
    if measured := [step.name for step in steps if step.is_measured]:
        assumptions += f"; the board's own times for {', '.join(measured)}"
    if on_npu and board.npu_work and abs((work := sum(board.npu_work.values())) - 1) > 0.005:
        assumptions += f", the NPU's scaled by {work:.2f} for this network's cycles"
    return FrameTime(steps, sum(busy), 1e3 / max(*busy, 1e-6), assumptions)


def _npu_times(times: Mapping[str, float], work: Mapping[str, float] | None) -> dict[str, float]:
    """By stage. The library times each image of a batch apart."""
    by_stage = defaultdict[str, float](float)
    for name, milliseconds in times.items():
        if step := _NPU_STEP.fullmatch(name):
            by_stage[step[1]] += milliseconds
    if not (by_stage and work):
        return by_stage
    return {name: share * sum(by_stage.values()) for name, share in work.items()}


def milliseconds_on_each(stage: Network, cycles: float, clock: float) -> tuple[float, float]:
    """What these nodes add to a frame as an NPU stage of their own, and as part of a CPU stage."""
    read_back = sum(map(element_count, stage.outputs)) * host.NS_PER_VALUE
    on_npu = _call_milliseconds(stage) + read_back / 1e6 + 1e3 * cycles / clock
    return on_npu, _cpu_nanoseconds(stage, is_head=False) / 1e6


def _call_milliseconds(stage: Network) -> float:
    moved = sum(map(element_count, [*stage.inputs, *stage.outputs]))
    return runs_of(stage) * host.MS_PER_CALL + moved * host.NS_PER_MOVED_BYTE / 1e6


def frame_steps(
    inputs: Sequence[Tensor], stages: Sequence[Stage], cycles: Mapping[str, float], clock: float
) -> Iterator[FrameStep]:
    """`cycles` are those of each NPU stage."""
    yield FrameStep("input", "cpu", sum(map(_input_nanoseconds, inputs)) / 1e6)
    from_npu: set[str] = set()
    for stage in stages:
        network = stage.network
        if stage.device == "cpu":
            yield FrameStep(stage.name, "cpu", _cpu_nanoseconds(network, is_head=stage is stages[-1]) / 1e6)
            continue
        if handed_on := sum(element_count(tensor) for tensor in network.inputs if tensor.name in from_npu):
            yield FrameStep(f"to_{stage.name}", "cpu", handed_on * host.NS_PER_VALUE / 1e6)
        yield FrameStep(f"call_{stage.name}", "cpu", _call_milliseconds(network))
        yield FrameStep(stage.name, "npu", 1e3 * cycles[stage.name] / clock)
        from_npu.update(tensor.name for tensor in network.outputs)


def _input_nanoseconds(tensor: Tensor) -> float:
    spec = InputSpec(tensor.name, static_shape(tensor) or (), "")
    return element_count(tensor) * (host.NS_PER_PIXEL / spec.channels if spec.layout else host.NS_PER_VALUE)


def _cpu_nanoseconds(network: Network, *, is_head: bool) -> float:
    read, work = sum(map(element_count, network.inputs)), sum(map(macs, network.nodes))
    gives_tables = all(len(tensor.shape or ()) == 3 for tensor in network.outputs)
    is_light = work <= read and not any(kind(node) in _CHOOSES for node in network.nodes)
    if is_head and gives_tables and is_light and any(map(computes_scores, network.nodes)):
        return read * host.NS_PER_SCANNED_BYTE  # Threshold first.
    written = sum(element_count(t) for node in network.nodes if kind(node) not in RESHAPES for t in node.outputs)
    return work * host.NS_PER_MAC + (read + written) * host.NS_PER_VALUE
