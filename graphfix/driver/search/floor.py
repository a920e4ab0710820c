"""The *floor*: a default build that keeps under 90% of its source's score climbs the ladder until it keeps that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from graphfix.config.messages import counted
from graphfix.config.options import DEFAULT_PASSES, Options
from graphfix.config.plan import Plan
from graphfix.data.scratch import scratch_folder
from graphfix.driver import phases
from graphfix.driver.draft import Recipe
from graphfix.driver.job import Job
from graphfix.driver.search.ladder import Rung, ladder_from
from graphfix.driver.search.survey import Survey
from graphfix.driver.simulation import Simulation
from graphfix.driver.timing import timing_of
from graphfix.driver.verdict import Measures, measured
from graphfix.errors import GraphfixError
from graphfix.evaluate.retention import Retention
from graphfix.report.model import Floor

FLOOR = 0.9
_AIM = 0.93
_MOST_DOUBT = 0.02
"""An estimate counts for one standard error less, up to this."""
_NOISE = 0.01
"""A slower build must keep this much more."""
_MOST_TRIALS = 3


@dataclass(frozen=True)
class Tried:
    """One build, short of compiling."""

    recipe: Recipe
    kept: Retention
    modes: dict[str, str]
    stages: int
    milliseconds: float | None

    @property
    def holds(self) -> bool:
        return self.kept.share - min(self.kept.margin / 2, _MOST_DOUBT) >= FLOOR


class UnderTheFloor(Exception):
    def __init__(self, usual: Tried) -> None:
        self.usual = usual


def check_floor(job: Job, recipe: Recipe, files: Simulation, measures: Measures) -> None:
    """It goes by the estimate alone, so that labels only ever report."""
    is_judged = _is_left_open(job.options) and not any(problem.voids_check for problem in job.source.problems)
    if is_judged and not recipe.is_final and (usual := _tried(recipe, files, measures)) and not usual.holds:
        raise UnderTheFloor(usual)


def _is_left_open(options: Options) -> bool:
    """Whoever names a plan, a limit, the passes or a compression has chosen what to lose."""
    is_planned = options.plan is not None or options.is_searched or options.passes != (DEFAULT_PASSES,)
    return not (is_planned or options.recover is not None or options.changes_layers or options.is_low_bit)


def _tried(recipe: Recipe, files: Simulation, measures: Measures) -> Tried | None:
    if measures.compared is None or (kept := measures.compared.kept) is None:
        return None
    draft, timing = files.draft, timing_of(recipe, files.draft)
    modes = {site: mode for step in draft.checks.passes for site, mode in step.modes.items()}
    return Tried(recipe, kept, modes, len(draft.npu_stages), timing.frame.latency_ms if timing else None)


def above_the_floor(job: Job, usual: Tried) -> Recipe:
    """The first plan that holds. With none, the fastest of those that keep the most."""
    survey = Survey(job.source, job.options)
    rungs, tried = ladder_from(survey, usual.modes, job.progress), [usual]
    for plan in _plans(rungs, tried, may_cut=job.options.cut == "late"):
        with suppress(GraphfixError):  # Such as a cut that leaves the NPU nothing.
            tried += filter(None, [_trial(job, Recipe.planned(job.options, plan))])
    best = max(each.kept.share for each in tried)
    chosen = next(each for each in tried if each.kept.share >= best - _NOISE or each.holds)
    if chosen is usual:
        return replace(usual.recipe, is_final=True)
    costs = usual.milliseconds, chosen.milliseconds, usual.stages, chosen.stages
    floor = Floor(usual.kept.metric, usual.kept.share, list(_changes(usual, chosen)), *costs)
    return replace(chosen.recipe, is_final=True, floor=floor)


def _plans(rungs: Sequence[Rung], tried: Sequence[Tried], *, may_cut: bool) -> Iterator[Plan]:
    """Each goes by what the last one in `tried` kept, as if the loss were in proportion to the effect."""
    at = 0
    for trial in range(1, _MOST_TRIALS + 1):
        if tried[-1].holds or at == len(rungs) - 1:
            break
        allowed = rungs[at].effect * (1 - _AIM) / (1 - tried[-1].kept.share) if trial < _MOST_TRIALS else 0
        at = next((later for later in range(at + 1, len(rungs)) if rungs[later].effect < allowed), len(rungs) - 1)
        yield rungs[at].plan
    if may_cut and max(each.kept.share for each in tried) < FLOOR:  # The CPU is far slower, so no doubt is enough.
        yield replace(rungs[-1].plan, cut="neck")


def _trial(job: Job, recipe: Recipe) -> Tried | None:
    def progress(label: str, done: float) -> None:
        job.progress(f"under {FLOOR:.0%} is kept, so trying a slower plan: {label}", done)

    with scratch_folder() as folder:
        files = phases.simulated(job.source, recipe, folder, progress)
        return _tried(recipe, files, measured(files))


def _changes(usual: Tried, chosen: Tried) -> Iterator[str]:
    plan = chosen.recipe.options.choices
    attention = [mode for site, mode in plan.attention.items() if mode != usual.modes.get(site)]
    for mode in dict.fromkeys(attention):
        yield f"{counted(attention.count(mode), 'attention block')} as {mode}"
    if count := sum(mode != usual.modes.get(site) for site, mode in plan.activations.items()):
        yield f"closer modes for {counted(count, 'activation')}"
    if plan.cut != usual.recipe.options.cut:
        yield "the cut at the neck"
