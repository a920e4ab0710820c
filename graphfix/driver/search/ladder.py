"""Orders plans from the fastest to the most accurate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from graphfix.config.plan import Plan
from graphfix.driver.draft import Progress, Recipe
from graphfix.driver.search.activation_sites import activation_sites
from graphfix.driver.search.attention_sites import attention_sites
from graphfix.driver.search.exact_sites import exact_sites
from graphfix.driver.search.survey import SiteKind, Survey
from graphfix.fitting.choices import Choice, fastest, upgrades

SITE_KINDS: list[SiteKind] = [activation_sites, exact_sites, attention_sites]


@dataclass(frozen=True)
class Rung:
    plan: Plan
    effect: float
    """Estimated, of its approximations."""


def ladder(survey: Survey, progress: Progress) -> list[Rung]:
    """Each next rung makes the one change that buys the most accuracy for its time."""
    rungs = ladder_from(survey, {}, progress)
    if not survey.options.has_budget and survey.options.cut == "late":
        rungs.append(replace(rungs[-1], plan=replace(rungs[-1].plan, cut="neck")))
    return rungs


def ladder_from(survey: Survey, modes: Mapping[str, str], progress: Progress) -> list[Rung]:
    """Its first rung has these modes, and the fastest at each other site."""
    flags = [survey.is_open(name) for name in ("silu", "attention", "resize")]
    limits = survey.options.has_budget, survey.options.max_ms is None, survey.options.period_ms
    cache = survey.cache_of(survey.recipe).under("ladder", flags, limits, modes, survey.may_use_cpu)
    return cache.get(lambda: _ladder(survey, modes, progress))


def _ladder(survey: Survey, modes: Mapping[str, str], progress: Progress) -> list[Rung]:
    steps, effect = [], 0.0
    for done, kind in enumerate(SITE_KINDS):
        progress("measuring sites", 0.1 * (done + 0.5) / len(SITE_KINDS))
        for site in kind(survey):
            first = _like(modes[site.name], site.choices) if site.name in modes else fastest(site.choices)
            plan = survey.recipe.options.choices.choosing(site.table, site.name, first.mode)
            survey.recipe, effect = Recipe.planned(survey.options, plan), effect + first.effect
            steps += [(site, *step) for step in upgrades(site.choices, first)]
    rungs = [Rung(survey.recipe.options.choices, effect)]
    for site, choice, gain, _ in sorted(steps, key=lambda step: -step[-1]):
        rungs.append(Rung(rungs[-1].plan.choosing(site.table, site.name, choice.mode), rungs[-1].effect - gain))
    return rungs


def _like(mode: str, choices: Sequence[Choice]) -> Choice:
    """A mode that is not among the choices kept the site as it is."""
    return min(choices, key=lambda each: (each.mode != mode, each.effect))
