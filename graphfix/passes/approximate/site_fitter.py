"""Fits the smooth activations of a network, each in its own mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from graphfix.fitting.activations import AUTO
from graphfix.fitting.activations.base import ActivationMode, Approximation
from graphfix.fitting.activations.hinge import Hinge
from graphfix.fitting.activations.hinge_fit import CLIP
from graphfix.fitting.activations.pieces import PieceFits, Pieces, fit_pieces, width_for
from graphfix.ir.activations import Activation
from graphfix.ir.cores import core_count
from graphfix.ir.network import Remedy
from graphfix.passes.approximate.activation_sites import fit_problems
from graphfix.passes.approximate.fit_for_int8 import for_int8, is_good_enough, weighted
from graphfix.passes.approximate.forms import Candidates, Form, default_forms, forms_of
from graphfix.passes.approximate.magnification import Fitted, Magnifier, carried
from graphfix.passes.approximate.widening import rough_cycles
from graphfix.passes.base import Context
from graphfix.passes.effects import effects_of

_WORTH_A_FINER_MODE = 0.003
"""The share of a layer's variance by which its error must fall. That seldom removes more than two thirds of it.

A side branch for these few layers wins 0.4 AP on YOLO11n. One for every layer wins nothing more on its pose model.
"""
_Result = TypeVar("_Result")
Choice = tuple[ActivationMode, Approximation | None]
"""A site's mode, and its approximation unless it stays exact."""


@dataclass(frozen=True)
class Site:
    name: str
    activation: Activation
    mode: ActivationMode
    is_planned: bool
    can_stay_exact: bool

    @property
    def result(self) -> str:
        return self.activation.result.name


class SiteFitter:
    """Sites go by the name of their result."""

    def __init__(self, context: Context, sites: Sequence[Site], *, by_effect: bool, widens: bool) -> None:
        self._context, self._sites, self._widens = context, sites, widens
        network, activations = context.network, [site.activation for site in sites]
        results = [activation.result for activation in activations]
        self._effects = effects_of(context, carried(network, results)) if by_effect else {}
        problems = zip(sites, fit_problems(network, activations, context.samples), strict=True)
        self._problems = {site.result: weighted(problem, self._effects.get(site.result)) for site, problem in problems}
        self._open = [site for site in sites if site.mode is AUTO and site.result in self._effects]
        self._noise: dict[str, float] = {}
        for site in filter(self._has_free_offset, sites):
            self._problems[site.result] = replace(self._problems[site.result], free_offset=True)

    def _has_free_offset(self, site: Site) -> bool:
        """Whether its constant term may differ by channel: it folds, or is dropped, or takes a pass in any case."""
        is_priced = site.mode is AUTO or (site.mode is CLIP and site.is_planned)
        return site.mode.is_loose or (is_priced and site.result in self._effects)

    def fit(self, thrift: float = 1.0) -> dict[str, Choice]:
        context, chosen = self._context, dict[str, Choice]()
        if self._open:
            cycles = rough_cycles(context, with_activations=False)
            for name, form in default_forms(self.forms(), cycles, thrift).items():
                chosen[name] = form.mode, form.approximation
        rest = [site for site in self._sites if site.result not in chosen]
        may_widen = {site.result for site in rest if self._widens and site.mode.may_widen and not site.is_planned}
        chosen |= {site.result: (site.mode, fit) for site, fit in zip(rest, _each(self._fit, rest), strict=True)}
        hinges = []
        for site in self._sites:
            if isinstance(fit := chosen[site.result][1], Hinge):
                hinges.append(Fitted(site.activation, self._problems[site.result], fit))
            elif isinstance(fit, Pieces):
                context.network.provenance.note(
                    site.activation.nodes[-1], Remedy(fit.remedy, self._noise.get(site.result, 0.0))
                )
        for name, fit in for_int8(context, hinges, self._effects, may_widen).items():
            chosen[name] = chosen[name][0], fit
        return chosen

    def forms(self) -> dict[str, list[Form]]:
        """For the sites in the mode `auto` whose effect is known."""
        sites, context = self._open, self._context
        if not sites:
            return {}
        fits = zip(sites, _each(lambda site: self._hinge(site, AUTO), sites), strict=True)
        hinges = [Fitted(site.activation, self._problems[site.result], fit) for site, fit in fits]
        magnified = Magnifier(context.network, hinges, self._effects).choose()
        self._noise = {name: own.noise_before for name, own in magnified.items()}
        widens = self._widens and not is_good_enough(magnified)
        clips = _each(lambda site: self._hinge(site, CLIP), sites)
        pieces = _each(lambda site: self._piece_fits(site) if widens else None, sites)
        return {
            site.result: forms_of(
                context,
                Candidates(hinge, magnified[site.result].loss, clip, own, site.can_stay_exact),
                self._effects[site.result],
            )
            for site, hinge, clip, own in zip(sites, hinges, clips, pieces, strict=True)
        }

    def _hinge(self, site: Site, mode: ActivationMode) -> Hinge:
        assert mode.fit is not None
        fit = mode.fit(self._problems[site.result], site.activation.slope)
        assert isinstance(fit, Hinge)
        return fit

    def _piece_fits(self, site: Site) -> PieceFits:
        return fit_pieces(self._problems[site.result].points.with_unseen(site.activation))

    def _fit(self, site: Site) -> Approximation:
        problem, mode, slope = self._problems[site.result], site.mode, site.activation.slope
        if mode.fit is None:
            fits, channels, effect = self._piece_fits(site), len(problem.points.x), self._effects.get(site.result)
            weights = np.ones(channels) if effect is None else effect.weights
            return fits.pieces(fits.counts(weights, width_for(channels, mode.widening)))
        fit, finer = mode.fit(problem, slope), mode.finer
        error = problem.points.relative_error(fit)
        if finer is None or finer.fit is None or site.is_planned or error <= 1.5 * _WORTH_A_FINER_MODE:
            return fit
        finer_fit = finer.fit(problem, slope)
        return finer_fit if error - problem.points.relative_error(finer_fit) > _WORTH_A_FINER_MODE else fit


def _each(work: Callable[[Site], _Result], sites: Sequence[Site]) -> list[_Result]:
    with ThreadPoolExecutor(core_count()) as threads:
        return list(threads.map(work, sites))
