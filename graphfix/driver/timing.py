"""Estimates the time of a frame for a network, at the user's clock and with their board's times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphfix.backends.base import Compilation
from graphfix.config.board_times import BoardTimes
from graphfix.config.options import USUAL_CLOCK, Options
from graphfix.driver.draft import Draft, Recipe
from graphfix.ir.stage import runs_of
from graphfix.partition.delivery import delivery
from graphfix.partition.frame_time import Board, FrameTime, frame_steps, frame_time


@dataclass(frozen=True)
class Timing:
    cycles: float
    clock: float
    frame: FrameTime


def board_for(options: Options, modelled: Mapping[str, float], clock: float | None = None) -> Board:
    """`modelled` are the cycles of each NPU stage, by the cost model."""
    clock = clock or float(options.clock or USUAL_CLOCK)
    if not isinstance(times := options.board_times, BoardTimes):
        return Board(clock)
    timed = times.estimated_cycles
    return Board(clock, times.step_ms, {name: each / timed for name, each in modelled.items()} if timed else None)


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
    board, stages = board_for(recipe.options, modelled, clock), delivery(draft.staged, target).stages
    frame = frame_time(frame_steps(draft.staged.network.inputs, stages, cycles, board.clock), board)
    return Timing(sum(cycles.values()), board.clock, frame)
