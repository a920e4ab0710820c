"""Estimates a build's time and memory."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphfix.config.board_times import BoardTimes
from graphfix.config.options import USUAL_CLOCK, Options
from graphfix.data.scratch import scratch_folder
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.ir.cores import using_jobs
from graphfix.ir.files import ModelSource
from graphfix.ir.network import Network
from graphfix.partition.delivery import delivery
from graphfix.partition.frame_time import Board, FrameTime, frame_time
from graphfix.partition.rewriting import Staged, into_stages
from graphfix.report.assemble import describe_stage
from graphfix.report.model import StageReport
from graphfix.report.profile import Profile, profile
from graphfix.targets import get_target
from graphfix.targets.base import Target


@dataclass(frozen=True)
class Timing:
    cycles: float
    clock: float
    frame: FrameTime


def cycles_by_stage(stages: Mapping[str, Network], target: Target) -> dict[str, float]:
    return {name: target.cost(network) for name, network in stages.items()}


def timing(
    staged: Staged,
    target: Target,
    options: Options,
    networks: Mapping[str, Network] | None = None,
    by_vendor: Mapping[str, float] | None = None,
    clock: float | None = None,
) -> Timing:
    """`networks` are the NPU stages once quantized, and `by_vendor` their compiler's estimate of the cycles."""
    modelled = cycles_by_stage(networks or staged.npu_stages, target) if target.cost_model else {}
    cycles, board = by_vendor or modelled, Board(clock or float(options.clock or USUAL_CLOCK))
    if isinstance(times := options.board_times, BoardTimes):
        timed = times.estimated_cycles
        board = Board(board.clock, times.step_ms, {n: each / timed for n, each in modelled.items()} if timed else None)
    frame = frame_time(staged.network.inputs, delivery(staged, target).stages, cycles, board)
    return Timing(sum(cycles.values()), board.clock, frame)


def for_a_search(options: Options, source: Source, target: Target) -> Options:
    """Board times that do not say which build they are of are taken for those of the build with no search."""
    times = options.board_times
    if not isinstance(times, BoardTimes) or times.estimated_cycles:
        return options
    cycles = cycles_by_stage(into_stages(source.rewrite(target), target).npu_stages, target)
    return replace(options, board_times=replace(times, estimated_cycles=sum(cycles.values())))


@dataclass(frozen=True)
class Estimate:
    target: str
    stages: list[StageReport]
    profile: Profile
    frame: FrameTime | None


def estimate(given: ModelSource, options: Options, calib: str | os.PathLike[str] | None = None) -> Estimate:
    """With `calib`, of the very network that a build would make."""
    target, source = get_target(options, for_a_build=True), Source(given, options, calib)
    if calib is None:
        staged = into_stages(source.rewrite(target), target)
        on_npu = staged.npu_stages
    else:
        from graphfix.driver import steps

        with using_jobs(options.jobs), scratch_folder() as folder:
            draft = steps.quantized(steps.rewritten(source, options, target, folder, _quiet), _quiet)
        staged, on_npu = draft.staged, draft.npu_stages
    if not on_npu:
        raise GraphfixError(f"no part of this model can go to the {target.accelerator}; `graphfix lint` says why")
    stages = [describe_stage(stage, target) for stage in delivery(staged, target).stages]
    frame = timing(staged, target, options, on_npu).frame if target.cost_model else None
    return Estimate(target.description, stages, profile(staged.network, on_npu, target), frame)


def _quiet(label: str, done: float) -> None:
    pass
