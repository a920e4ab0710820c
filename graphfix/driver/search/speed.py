"""Finds the fastest plan that stays within an accuracy budget."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from graphfix.config.options import Options
from graphfix.config.plan import Plan
from graphfix.data.scratch import scratch_folder
from graphfix.driver import steps
from graphfix.driver.job import Job
from graphfix.driver.search.upgrades import Upgrades
from graphfix.ir.nodes import macs
from graphfix.report.model import Search, Trial
from graphfix.targets import get_target

LEFT_AFTER_RECOVERY = 0.75
"""The share of a plan's drop that recovery is expected to leave."""


def searched_plans(job: Job, options: Options) -> Iterator[tuple[Options, Search]]:
    """The options of each plan that `candidates` gives. Only the first is recovered."""
    assert options.max_drop is not None
    replay = replace(options, optimize="none")
    upgrades = Upgrades(job.source, replay, lambda done: job.progress("measuring sites", done))
    trial = partial(_trial, job, replace(replay, dump_after=()))
    for plan, search in candidates(upgrades.plans, trial, options.max_drop, recovers=options.recover is not None):
        yield replace(replay, plan=plan), search
        replay = replace(replay, recover=None)


def _trial(job: Job, options: Options, plan: Plan) -> tuple[str, Trial]:
    def progress(label: str, done: float) -> None:
        job.progress(f"trying a plan: {label}", done)

    options = replace(options, plan=plan)
    target = get_target(options, for_a_build=True)
    with scratch_folder() as folder:
        draft = steps.quantized(steps.rewritten(job.source, options, target, folder, progress), progress)
        written = steps.written(draft, job.meaning, folder, progress)
        accuracy = job.accuracy.measure(written.build, written.agreement)
    assert accuracy is not None
    cycles = round(sum(map(target.cost, draft.npu_stages.values())))
    on_cpu = [node for stage in draft.staged.stages if stage.device == "cpu" for node in stage.network.nodes]
    return accuracy.metric, Trial(cycles, sum(map(macs, on_cpu)), accuracy.build, accuracy.drop)


def candidates(
    plans: Sequence[Plan], build: Callable[[Plan], tuple[str, Trial]], max_drop: float, *, recovers: bool
) -> Iterator[tuple[Plan, Search]]:
    """The plan to build, from those ordered fastest first. If recovery then falls short, one that needs none.

    `build` gives the name of the metric, and what it measured.
    """
    tried: dict[int, tuple[str, Trial]] = {}

    def drop(index: int) -> float:
        if index not in tried:
            tried[index] = build(plans[index])
        return tried[index][1].drop

    def fastest_within(limit: float) -> int:
        if drop(0) > limit:
            bisect_left(range(len(plans)), True, 1, key=lambda index: drop(index) <= limit)
        return min((index for index in tried if drop(index) <= limit), default=min(tried, key=drop))

    def result(index: int) -> tuple[Plan, Search]:
        metric, chosen = tried[index]
        return plans[index], Search(metric, [tried[at][1] for at in sorted(tried)], chosen)

    bold = fastest_within(max_drop / LEFT_AFTER_RECOVERY if recovers else max_drop)
    yield result(bold)
    if recovers and (safe := fastest_within(max_drop)) != bold and drop(safe) <= max_drop:
        yield result(safe)
