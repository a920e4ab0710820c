"""Searches the ladder of plans, for a budget, a limit on the drop or the floor."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from graphfix.config.options import ResolvedOptions
from graphfix.driver.draft import Recipe
from graphfix.driver.job import Job
from graphfix.driver.recovery import Recoverer
from graphfix.driver.search.floor import UnderTheFloor, above_the_floor, floor_between, trial
from graphfix.driver.search.goals import OverBudget, WithinDrop, WithinTime
from graphfix.driver.search.ladder import ladder
from graphfix.driver.search.survey import Survey
from graphfix.errors import TooMuchLost
from graphfix.passes import AttentionToConv
from graphfix.report.model import Floor, Report


def build_first_that_holds(
    job: Job, recoverer: Recoverer | None, build: Callable[[Job, Recipe, Recoverer | None], Report]
) -> Report:
    """With no search, that is the recipe that the options give, unless it falls under the floor."""
    if not job.options.is_searched:
        try:
            return build(job, Recipe(job.options), recoverer)
        except UnderTheFloor as fallen:
            usual = fallen.usual
        return build(job, above_the_floor(job, usual), recoverer)
    options = job.options
    if recoverer is not None and (earlier := recoverer.earlier_recipe(options)):
        with suppress(*[TooMuchLost] * (not options.has_budget)):
            return build(job, earlier, recoverer)
        options = replace(options, recover=None)
    goal, at, floor = _first_try(job, options)
    while True:
        try:
            recipe = replace(goal.recipe(at), floor=floor)
            return build(job, recipe, None if recipe.options.recover is None else recoverer)
        except goal.failure as error:
            if not (rest := range(at + 1, len(goal.rungs))) or goal.measure(at) > goal.allowance:
                raise
            at = first_within(goal.measure, rest, goal.allowance_after(at, error))
            if goal.measure(at) > goal.limit:
                raise


def _first_try(job: Job, options: ResolvedOptions) -> tuple[WithinTime | WithinDrop, int, Floor | None]:
    """A budget of cycles alone cannot see the CPU's time, so attention goes there only to stay above the floor."""

    def search(survey: Survey) -> tuple[WithinTime | WithinDrop, int]:
        goal = (WithinTime if options.has_budget else WithinDrop)(job, survey, ladder(survey, job.progress))
        return goal, first_within(goal.measure, range(len(goal.rungs)), goal.allowance)

    survey, usual = Survey(job.source, options), None
    is_only_cycles = options.has_budget and options.max_ms is None and options.fps is None
    if is_only_cycles and survey.is_open("attention") and survey.rewritten_by.get(AttentionToConv.name):
        with suppress(OverBudget):
            goal, at = search(Survey(job.source, options, may_use_cpu=False))
            if (usual := trial(job, goal.recipe(at), only_if_in_doubt=True)) is None or usual.holds:
                return goal, at, None
    goal, at = search(survey)
    chosen = usual and trial(job, goal.recipe(at))
    return goal, at, floor_between(usual, chosen) if usual and chosen else None


def first_within(measure: Callable[[int], float], places: range, allowance: float) -> int:
    """By bisection, since the measure mostly falls. If none that it tries is within, the nearest of those."""
    tried: dict[int, float] = {}

    def is_within(at: int) -> bool:
        return tried.setdefault(at, measure(at)) <= allowance

    if not is_within(places[0]):
        bisect_left(places, True, 1, key=is_within)
    return min((at for at in tried if tried[at] <= allowance), default=min(tried, key=tried.__getitem__))
