"""What a kind of site may ask, to find its sites and to price their choices."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graphfix.config.options import ResolvedOptions
from graphfix.config.plan import Plan
from graphfix.data.cache import Cache
from graphfix.driver import phases
from graphfix.driver.draft import Recipe
from graphfix.driver.source import Source
from graphfix.driver.timing import Timing, timing_of
from graphfix.fitting.choices import Choice
from graphfix.partition.frame_time import busy_milliseconds
from graphfix.passes.base import count_macs

_SLOWER_CPU = 50
"""Than a small NPU, for each MAC."""


@dataclass(frozen=True)
class Site:
    table: str
    """The field of `Plan` that holds its choice."""
    name: str
    choices: Sequence[Choice]


class Survey:
    """Time is that of the whole frame, unless the limits are only on the NPU's cycles or on the rate of frames."""

    def __init__(self, source: Source, options: ResolvedOptions, *, may_use_cpu: bool = True) -> None:
        self.source, self.options, self._timings = source, options, dict[str, Timing]()
        self.may_use_cpu = may_use_cpu
        self.recipe = Recipe.planned(options, Plan(cut=options.cut))
        """With the fastest choice at each site so far."""

    def is_open(self, option: str) -> bool:
        """A budget and the floor keep to a flag. For a limit on the drop, it is only a start."""
        options = self.options
        is_kept = options.optimize == "none" and options.is_chosen(option)
        return not is_kept or getattr(options, option) == "auto"

    def cache_of(self, recipe: Recipe) -> Cache:
        return phases.cache_of(self.source, recipe).under(
            self.options.clock, self.options.board_times, self.options.camera
        )

    def timing(self, plan: Plan) -> Timing:
        if (key := plan.to_json()) not in self._timings:
            recipe = Recipe.planned(self.options, plan)
            cache = self.cache_of(recipe).under("timing")
            found = cache.get(lambda: timing_of(recipe, phases.sketched(self.source, recipe)))
            assert found is not None
            self._timings[key] = found
        return self._timings[key]

    def added_cycles(self, table: str, name: str, mode: str) -> float:
        """By this one change to the recipe."""
        plan = self.recipe.options.choices
        return self._price(plan.choosing(table, name, mode)) - self._price(plan)

    def _price(self, plan: Plan) -> float:
        """With frames in flight, the CPU's time is free until it has no more. With no cost model, it goes by MACs."""
        if self.recipe.target.cost_model is None:
            stages = phases.sketched(self.source, Recipe.planned(self.options, plan)).staged.stages
            return sum(count_macs(each.network) * (_SLOWER_CPU if each.device == "cpu" else 1) for each in stages)
        found = self.timing(plan)
        if self.options.max_ms is not None or not self.options.has_budget:
            return found.frame.latency_ms * found.clock / 1e3
        if (period := self.options.period_ms) is None:
            return found.cycles
        on_npu, on_cpu = busy_milliseconds(found.frame.steps, found.frame.overlap)
        return (on_npu + on_cpu * (on_cpu > period)) * found.clock / 1e3

    @cached_property
    def rewritten_by(self) -> dict[str, list[str]]:
        """For each pass, the source nodes that it changes when the plan says nothing."""
        recipe = Recipe.planned(replace(self.options, silu="clip"), Plan())
        return {each.name: each.rewritten for each in self.source.sketch(recipe.target, self.options.cut).outcomes}


SiteKind = Callable[[Survey], Iterable[Site]]
