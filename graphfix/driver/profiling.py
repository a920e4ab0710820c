"""Estimates the time and memory of a model as it would be built, or of a stored build."""

import json
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from graphfix.artifact.reader import opened
from graphfix.config.json_file import restored
from graphfix.config.options import Options
from graphfix.data.scratch import scratch_folder
from graphfix.driver import phases
from graphfix.driver.draft import Recipe
from graphfix.driver.edges import with_edges
from graphfix.driver.source import Source
from graphfix.driver.timing import board_for, through_tvm, timing_of, whole_frame
from graphfix.errors import GraphfixError
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.cores import using_jobs
from graphfix.ir.files import ModelSource
from graphfix.partition.delivery import delivery
from graphfix.partition.frame_time import FrameTime
from graphfix.report.assemble import describe_stage
from graphfix.report.model import JSON_NAME, StageReport
from graphfix.report.profile import Profile, profile
from graphfix.targets import resolve
from graphfix.targets.host import RUNNERS, HandOver


@dataclass(frozen=True)
class Estimate:
    target: str
    stages: list[StageReport]
    profile: Profile
    frame: FrameTime | None


def estimate(
    given: ModelSource,
    options: Options,
    calib: str | os.PathLike[str] | None = None,
    scoring: EvalOptions | None = None,
) -> Estimate:
    """With `calib`, of the very network that a build would make."""
    recipe = Recipe(resolve(options))
    target, source = recipe.target, Source(given, options, calib, scoring)
    if calib is None:
        draft = phases.sketched(source, recipe)
    else:
        with using_jobs(options.jobs), scratch_folder() as folder:
            draft = phases.quantized(source, recipe, phases.rewritten(source, recipe, folder, _quiet), _quiet)
        draft = with_edges(source, recipe, draft)
    if not draft.npu_stages:
        raise GraphfixError(f"no part of this model can go to the {target.accelerator}; `graphfix lint` says why")
    stages = [describe_stage(stage, target) for stage in delivery(draft.staged, target).stages]
    timing = timing_of(recipe, draft)
    found = profile(draft.staged.network, draft.npu_stages, target)
    return Estimate(target.description, stages, found, timing.frame if timing else None)


def stored_estimate(folder: Path, options: Options) -> Estimate:
    """As its report has it. Of `options`, a clock, a board's times or TVM's runner change the frame."""
    try:
        with opened(folder):
            report = json.loads((folder / JSON_NAME).read_bytes())
        found, stages = restored(Profile, report["profile"]), restored(list[StageReport], report["stages"])
        frame = restored(FrameTime | None, report.get("frame"))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise GraphfixError(f"cannot read a profile from {folder / JSON_NAME}: {error}") from error
    if options.clock or options.board_times or options.runner:
        if frame is None or found.estimated_cycles is None:
            raise GraphfixError(f"{folder} has no estimate of a frame to change; profile its model instead")
        frame = _changed(frame, found, stages, options, folder)
    return Estimate(report["target"], stages, found, frame)


def _changed(frame: FrameTime, found: Profile, stages: list[StageReport], options: Options, folder: Path) -> FrameTime:
    steps, cycles = frame.steps, Counter[str]()
    if frame.without_the_board and (options.board_times or not any(step.is_measured for step in steps)):
        steps = frame.without_the_board
    if options.runner not in (None, frame.runner):
        if frame.runner != "driver" or any(step.is_measured for step in steps):
            raise GraphfixError(f"the frame of {folder} cannot be changed to that runner; profile its model instead")
        steps = list(through_tvm(steps, stages))
    for layer in found.layers:
        cycles[layer.stage] += layer.estimated_cycles or 0
    board = board_for(options, cycles, RUNNERS.get(options.runner or frame.runner or "", HandOver()))
    if options.clock or options.board_times:
        timed = {s.name: replace(s, milliseconds=1e3 * cycles[s.name] / board.clock) for s in steps if s.name in cycles}
        steps = [step if step.is_measured else timed.get(step.name, step) for step in steps]
    return whole_frame(steps, stages, board)


def _quiet(label: str, done: float) -> None:
    pass
