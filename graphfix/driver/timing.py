"""Estimates the time of a frame for a network, at the user's clock and with their board's times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from graphfix.backends.base import Compilation
from graphfix.config.board_times import BoardProfile, BoardTimes
from graphfix.config.options import USUAL_CLOCK, Options
from graphfix.driver.draft import Draft, Recipe
from graphfix.ir.stage import runs_of
from graphfix.partition.delivery import delivery
from graphfix.partition.frame_step import CALL, READ, FrameStep
from graphfix.partition.frame_steps import frame_steps
from graphfix.partition.frame_time import Board, FrameTime, frame_time, npu_milliseconds
from graphfix.partition.paces import overlap_of, paces_of
from graphfix.report.assemble import describe_stage
from graphfix.report.model import StageReport
from graphfix.targets.host import RUNNERS, HandOver


@dataclass(frozen=True)
class Timing:
    cycles: float
    clock: float
    frame: FrameTime


def board_for(
    options: Options, modelled: Mapping[str, float], hand_over: HandOver, clock: float | None = None
) -> Board:
    """`modelled` are the cycles of each NPU stage, by the cost model."""
    clock = clock or float(options.clock or USUAL_CLOCK)
    if not isinstance(times := options.board_times, BoardTimes):
        return Board(clock, hand_over)
    timed = times.estimated_cycles
    work = {name: each / timed for name, each in modelled.items()} if timed else None
    if isinstance(times, BoardProfile):
        return Board(clock, hand_over, npu_work=work, paces=paces_of(times, clock), overlap=overlap_of(times))
    copying = max(npu_milliseconds(times.step_ms) - 1e3 * timed / clock, 0) if timed and times.runner == "tvm" else 0
    return Board(clock, hand_over, times.step_ms, work, copying)


def timing_of(recipe: Recipe, draft: Draft, compiles: Sequence[Compilation] = ()) -> Timing | None:
    """By the vendor's estimate if its compiler gave one, and else by the cost model. None with neither."""
    target, networks, clock = recipe.target, draft.npu_stages, None
    cycles = modelled = {name: target.cost(each) for name, each in networks.items()} if target.cost_model else {}
    by_vendor = [step.estimates.get("cycles") or step.estimates.get("arm_cycles") or 0 for step in compiles]
    if by_vendor and all(by_vendor):
        cycles = {name: runs_of(networks[name]) * each for name, each in zip(networks, by_vendor, strict=True)}
        clock = compiles[0].estimates.get("clock_hz")
    elif not target.cost_model:
        return None
    board, stages = board_for(recipe.options, modelled, target.hand_over, clock), delivery(draft.staged, target).stages
    ends = draft.staged.network.inputs, draft.staged.network.outputs
    steps = list(frame_steps(ends, stages, cycles, board, draft.edges.shortcuts))
    frame = whole_frame(steps, [describe_stage(stage, target) for stage in stages], board)
    return Timing(sum(cycles.values()), board.clock, frame)


def whole_frame(steps: Sequence[FrameStep], stages: Sequence[StageReport], board: Board) -> FrameTime:
    frame = frame_time(steps, board)
    if frame.runner != "driver" or board.paces or any(step.is_measured for step in frame.steps):
        return frame
    return replace(frame, latency_ms_through_tvm=sum(step.milliseconds for step in through_tvm(steps, stages)))


def through_tvm(steps: Sequence[FrameStep], stages: Sequence[StageReport]) -> Iterator[FrameStep]:
    """The steps of a frame with the driver's runner, as TVM's would take them."""
    copies = {CALL + each.name: RUNNERS["tvm"].copying(each.input_bytes, each.output_bytes) for each in stages}
    for step in steps:
        if step.name in copies:
            yield replace(step, milliseconds=step.milliseconds + copies[step.name], is_fitted=True)
        elif not step.name.startswith(READ):
            yield step
