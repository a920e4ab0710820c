"""The two things that a search can be for: the most accurate plan within a time, or the fastest within a drop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphfix.backends.base import Compilation
from graphfix.config.options import Options
from graphfix.data.scratch import scratch_folder
from graphfix.driver import phases
from graphfix.driver.draft import Draft, Recipe
from graphfix.driver.job import Job
from graphfix.driver.search.ladder import Rung
from graphfix.driver.search.survey import Survey
from graphfix.driver.timing import Timing, timing_of
from graphfix.errors import GraphfixError, TooMuchLost
from graphfix.ir.nodes import macs
from graphfix.report.model import Frontier, FrontierPoint, Search, Trial

_POINTS = 7
_MARGIN = 0.005
LEFT_AFTER_RECOVERY = 0.75
"""The share of a plan's drop that recovery is expected to leave."""


class OverBudget(GraphfixError):
    def __init__(self, found: Timing, options: Options) -> None:
        flags = [f"--max-cycles {float(options.max_cycles) / 1e6:g}M"] if options.max_cycles is not None else []
        flags += [f"--max-ms {options.max_ms:g}"] if options.max_ms is not None else []
        flags += [f"--fps {options.fps:g}"] if options.fps is not None else []
        flags[-1] += f" --streams {options.streams}" if options.streams > 1 else ""
        super().__init__(
            f"no network fits {' and '.join(flags)}: the fastest takes an estimated "
            f"{_three_digits(found.cycles / 1e6)} M cycles and {_three_digits(found.frame.latency_ms)} ms a frame, "
            f"for {_rate(found, options)} frames a second{' on each stream' * (options.streams > 1)}. "
            "--input-shape, --classes and --prune go further"
        )
        self.share = _share_of_budget(found, options)


def check_budget(job: Job, recipe: Recipe, draft: Draft, compiles: Sequence[Compilation] = ()) -> None:
    """A build can come out slower than its plan was estimated to be."""
    if (built := timing_of(recipe, draft, compiles)) and _share_of_budget(built, job.options) > 1:
        raise OverBudget(built, job.options)


def _share_of_budget(found: Timing, options: Options) -> float:
    period = 1e3 / found.frame.frames_per_second
    limits = (found.cycles, options.max_cycles), (found.frame.latency_ms, options.max_ms), (period, options.period_ms)
    return max(value / float(limit) for value, limit in limits if limit is not None)


def _three_digits(value: float, rounding: Callable[[float], int] = math.ceil) -> str:
    """Rounded so that it can be given as a budget."""
    step = 10 ** (math.floor(math.log10(max(value, 1e-9))) - 2)
    return f"{rounding(value / step) * step:g}"


def _rate(found: Timing, options: Options) -> str:
    return _three_digits(found.frame.frames_per_second / options.streams, math.floor)


def _as_a_budget(found: Timing, options: Options) -> str:
    if options.max_ms is not None:
        return f"--max-ms {_three_digits(found.frame.latency_ms)}"
    if options.fps is not None:
        return f"--fps {_rate(found, options)}" + f" --streams {options.streams}" * (options.streams > 1)
    return f"--max-cycles {_three_digits(found.cycles / 1e6)}M"


class WithinTime:
    """`rungs` are in the order of preference, along which `measure` falls. A first try may go up to `allowance`."""

    failure = OverBudget
    limit = allowance = 1.0

    def __init__(self, job: Job, survey: Survey, rungs: Sequence[Rung]) -> None:
        self._survey, self.rungs = survey, rungs[::-1]
        if self.measure(len(rungs) - 1) > 1:
            raise OverBudget(survey.timing(rungs[0].plan), survey.options)

    def measure(self, at: int) -> float:
        return _share_of_budget(self._survey.timing(self.rungs[at].plan), self._survey.options)

    def allowance_after(self, at: int, error: Exception) -> float:
        assert isinstance(error, OverBudget)
        return self.measure(at) / error.share - _MARGIN

    def recipe(self, at: int) -> Recipe:
        last, points = len(self.rungs) - 1, {}
        for index in sorted({at, *(last * step // (_POINTS - 1) for step in range(_POINTS))}, reverse=True):
            found = self._survey.timing(self.rungs[index].plan)
            flags = _as_a_budget(found, self._survey.options)
            points[index] = FrontierPoint(round(found.cycles), found.frame.latency_ms, self.rungs[index].effect, flags)
        return Recipe.planned(
            self._survey.options, self.rungs[at].plan, frontier=Frontier(list(points.values()), points[at])
        )


class WithinDrop:
    """Likewise. Each measure is a trial build. Only the first plan that it gives is recovered."""

    failure = TooMuchLost

    def __init__(self, job: Job, survey: Survey, rungs: Sequence[Rung]) -> None:
        self._job, self._options, self.rungs = job, survey.options, rungs
        self._metric, self._trials, self.limit = "", dict[int, Trial](), survey.options.max_drop or 0.0
        self.allowance = self.limit if self._options.recover is None else self.limit / LEFT_AFTER_RECOVERY

    def measure(self, at: int) -> float:
        def progress(label: str, done: float) -> None:
            self._job.progress(f"trying a plan: {label}", done)

        if at not in self._trials:
            recipe = Recipe.planned(self._options, self.rungs[at].plan)
            with scratch_folder() as folder:
                files = phases.simulated(self._job.source, recipe, folder, progress)
                draft, accuracy = files.draft, self._job.accuracy.measure(files)
            assert accuracy is not None
            cycles = round(sum(map(recipe.target.cost, draft.npu_stages.values())))
            on_cpu = [node for stage in draft.staged.stages if stage.device == "cpu" for node in stage.network.nodes]
            self._metric = accuracy.metric
            self._trials[at] = Trial(cycles, sum(map(macs, on_cpu)), accuracy.build, accuracy.drop)
        return self._trials[at].drop

    def allowance_after(self, at: int, error: Exception) -> float:
        self._options = replace(self._options, recover=None)
        return self.limit

    def recipe(self, at: int) -> Recipe:
        search = Search(self._metric, [trial for _, trial in sorted(self._trials.items())], self._trials[at])
        return Recipe.planned(self._options, self.rungs[at].plan, search=search)
