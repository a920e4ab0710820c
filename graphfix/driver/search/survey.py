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


@dataclass(frozen=True)
class Site:
    table: str
    """The field of `Plan` that holds its choice."""
    name: str
    choices: Sequence[Choice]


class Survey:
    """Time is that of the whole frame, unless the only limit is on the NPU's cycles."""

    def __init__(self, source: Source, options: ResolvedOptions) -> None:
        self.source, self.options, self._timings = source, options, dict[str, Timing]()
        self.npu_only = options.has_budget and options.max_ms is None
        self.recipe = Recipe.planned(options, Plan(cut=options.cut))
        """With the fastest choice at each site so far."""

    def is_open(self, option: str) -> bool:
        """A budget keeps to a flag. For a limit on the drop, it is only a start."""
        return (
            not (self.options.has_budget and self.options.is_chosen(option)) or getattr(self.options, option) == "auto"
        )

    def cache_of(self, recipe: Recipe) -> Cache:
        return phases.cache_of(self.source, recipe).under(self.options.clock, self.options.board_times)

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
        before, after = (
            each.cycles if self.npu_only else each.frame.latency_ms * each.clock / 1e3
            for each in map(self.timing, (plan, plan.choosing(table, name, mode)))
        )
        return after - before

    @cached_property
    def rewritten_by(self) -> dict[str, list[str]]:
        """For each pass, the source nodes that it changes when the plan says nothing."""
        recipe = Recipe.planned(replace(self.options, silu="clip"), Plan())
        return {each.name: each.rewritten for each in self.source.sketch(recipe.target, self.options.cut).outcomes}


SiteKind = Callable[[Survey], Iterable[Site]]
