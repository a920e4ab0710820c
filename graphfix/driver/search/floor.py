"""The *floor*: a default build that keeps under 90% of its source's score climbs the ladder until it keeps that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from graphfix.config.messages import counted
from graphfix.config.options import DEFAULT_PASSES, ResolvedOptions
from graphfix.config.plan import Plan
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.data.samples import digest_of, unseen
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
from graphfix.evaluate.agreement import DEGRADED
from graphfix.evaluate.retention import Retention, compare
from graphfix.report.model import FLOOR, Floor

_AIM = 0.94
_MOST_DOUBT, _ENOUGH_IMAGES = 0.03, 128
"""An estimate counts for its margin less, up to this. From fewer images, nearly every build would be in doubt."""
_NOISE = 0.01
"""A slower build must keep this much more."""
_MOST_TRIALS, _RUNS = 3, 256


@dataclass(frozen=True)
class Tried:
    """One build, short of compiling."""

    recipe: Recipe
    kept: Retention
    modes: dict[str, str]
    stages: int
    milliseconds: float | None
    margins: int

    @property
    def holds(self) -> bool:
        doubt = self.margins * min(self.kept.margin, _MOST_DOUBT) if self.kept.images >= _ENOUGH_IMAGES else 0
        return self.kept.share - doubt >= FLOOR


class UnderTheFloor(Exception):
    def __init__(self, usual: Tried) -> None:
        self.usual = usual


def check_floor(job: Job, recipe: Recipe, files: Simulation, measures: Measures) -> None:
    """It goes by estimates alone, so that labels only ever report."""
    if _is_left_open(job.options) and not recipe.is_final and _may_be_under(files, measures):
        usual = _tried(recipe, files)
        if usual is not None and not usual.holds:
            raise UnderTheFloor(usual)


def _may_be_under(files: Simulation, measures: Measures) -> bool:
    kept = measures.compared.kept if measures.compared else None
    is_fit = not any(problem.voids_check for problem in files.source.problems)
    return is_fit and kept is not None and kept.share - _margins(files) * kept.margin < FLOOR


def _margins(files: Simulation) -> int:
    """Where the outputs themselves have moved far, the estimate has been 3 to 4 points too high."""
    return 2 if min(files.agreement.values(), default=1) < DEGRADED else 1


def _is_left_open(options: ResolvedOptions) -> bool:
    """Whoever names a plan, a limit, the passes, an approximation or a compression has chosen what to lose."""
    is_planned = options.plan is not None or options.is_searched or options.passes != (DEFAULT_PASSES,) or options.skip
    modes = [getattr(options, name) for name in ("silu", "attention", "gates", "norms") if options.is_chosen(name)]
    is_trained = options.recover is not None or options.changes_layers or options.is_low_bit
    return not (is_planned or is_trained) and all(mode in ("auto", "exact", "keep", "cpu", "npu") for mode in modes)


def _tried(recipe: Recipe, files: Simulation) -> Tried | None:
    """The held-back samples are too few to choose by, and a build hardly does better on those that it was fitted to."""
    source = files.source
    held_back, fitted = unseen(source.samples), source.samples.fit
    count = len(held_back)
    both = LazyFeeds(lambda at: held_back[at] if at < count else fitted[at - count], range(count + len(fitted)))

    def estimate() -> Retention | None:
        return compare(source.predictor(), source.predictor(files.build), both, _RUNS).kept

    if (kept := files.draft.cache.under("floor", digest_of(source.samples.spare)).get(estimate)) is None:
        return None
    draft, timing = files.draft, timing_of(recipe, files.draft)
    modes = {site: mode for step in draft.checks.passes for site, mode in step.modes.items()}
    milliseconds = timing.frame.latency_ms if timing else None
    return Tried(recipe, kept, modes, len(draft.npu_stages), milliseconds, _margins(files))


def above_the_floor(job: Job, usual: Tried) -> Recipe:
    """The first plan that holds. With none, the fastest of those that keep the most."""
    survey = Survey(job.source, job.options)
    rungs, tried = ladder_from(survey, usual.modes, job.progress), [usual]
    for plan in _plans(rungs, tried, may_cut=job.options.cut == "late"):
        with suppress(GraphfixError):  # Such as a cut that leaves the NPU nothing.
            tried += filter(None, [trial(job, Recipe.planned(job.options, plan))])
    best = max(each.kept.share for each in tried)
    chosen = next(each for each in tried if each.kept.share >= best - _NOISE or each.holds)
    return replace(chosen.recipe, is_final=True, floor=floor_between(usual, chosen))


def floor_between(usual: Tried, chosen: Tried) -> Floor | None:
    costs = usual.milliseconds, chosen.milliseconds, usual.stages, chosen.stages
    changes = list(_changes(usual, chosen))
    return Floor(usual.kept.metric, usual.kept.share, changes, *costs) if changes else None


def _plans(rungs: Sequence[Rung], tried: Sequence[Tried], *, may_cut: bool) -> Iterator[Plan]:
    """Each goes by what the last one in `tried` kept, as if the loss were in proportion to the effect."""
    at = 0
    for count in range(1, _MOST_TRIALS + 1):
        if tried[-1].holds or at == len(rungs) - 1:
            break
        allowed = rungs[at].effect * (1 - _AIM) / (1 - tried[-1].kept.share) if count < _MOST_TRIALS else 0
        at = next((later for later in range(at + 1, len(rungs)) if rungs[later].effect < allowed), len(rungs) - 1)
        yield rungs[at].plan
    if may_cut and max(each.kept.share for each in tried) < FLOOR:  # The CPU is far slower, so no doubt is enough.
        yield replace(rungs[-1].plan, cut="neck")


def trial(job: Job, recipe: Recipe, *, only_if_in_doubt: bool = False) -> Tried | None:
    """None if nothing could be estimated."""

    def progress(label: str, done: float) -> None:
        job.progress(f"looking for a plan that keeps {FLOOR:.0%}: {label}", done)

    with scratch_folder() as folder:
        files = phases.simulated(job.source, recipe, folder, progress)
        return None if only_if_in_doubt and not _may_be_under(files, measured(files)) else _tried(recipe, files)


def _changes(usual: Tried, chosen: Tried) -> Iterator[str]:
    plan = chosen.recipe.options.choices
    attention = [mode for site, mode in plan.attention.items() if mode != usual.modes.get(site)]
    for mode in dict.fromkeys(attention):
        yield f"{counted(attention.count(mode), 'attention block')} as {mode}"
    if count := sum(mode != usual.modes.get(site) for site, mode in plan.activations.items()):
        yield f"other modes for {counted(count, 'activation')}"
    if chosen.recipe.options.cut != usual.recipe.options.cut:
        yield "the cut at the neck"
