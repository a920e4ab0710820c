"""Fits the smooth activations of a network, and settles the mode of each."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from graphfix.calibrate.effects import Effect
from graphfix.calibrate.sweep import cache_for
from graphfix.fitting.choices import Choice, worth_their_cycles
from graphfix.ir.cores import side_by_side
from graphfix.ir.network import Network, Remedy
from graphfix.passes.activations.distribution import Bins, FitProblem, Points
from graphfix.passes.activations.hinge import Hinge, Shape
from graphfix.passes.activations.hinge_fit import fit_hinge
from graphfix.passes.activations.magnification import Fitted, Magnified, carried, magnified
from graphfix.passes.activations.modes import AUTO, CLIP, EXACT, FIT, MODES, Approximation, Mode
from graphfix.passes.activations.pieces import PieceFits, Pieces, fit_pieces, width_for
from graphfix.passes.activations.pricing import Candidates, cycles_without_activations, equalized_noise, priced
from graphfix.passes.activations.sites import Site, freedom
from graphfix.passes.base import Context
from graphfix.passes.effects import effects_in

_WORTH_A_SIDE_BRANCH = 0.003
"""The share of a layer's variance by which its error must fall. That seldom removes more than two thirds of it."""
_GOOD_ENOUGH = 0.03
"""The effect of all hinges together. Below it, a network is not made any larger."""
_WORTH_TELLING = 1.5


class Fitter:
    """Sites go by the name of their result. What was measured and fitted is cached, whatever the sites' modes."""

    def __init__(self, context: Context, sites: Sequence[Site], *, widens: bool, lanes: int) -> None:
        self._context, self._sites, self._widens, self._lanes = context, sites, widens, lanes
        whole = context.with_head()
        self._cache = cache_for(whole, context.samples).under("activations", [site.result for site in sites])
        self._effects, declined, self._points = self._cache.get(lambda: self._measured(whole))
        context.declined.update(declined)
        self._hinges = cache(self._all_hinges)

    def choices(self) -> dict[str, list[Choice]]:
        """For the sites whose mode is open, and whose effect is known."""
        pieces = self._widens and sum(own.loss for own in self._usual.values()) >= _GOOD_ENOUGH
        sites = [s for s in self._sites if s.result in self._usual and (s.mode is AUTO or (pieces and _may_widen(s)))]
        return {
            site.result: priced(
                self._context, site.activation, self._candidates(site, pieces), self._effects[site.result], self._lanes
            )
            for site in sites
        }

    def fit(self, thrift: float) -> dict[str, tuple[Mode, Approximation | None]]:
        """An activation that stays exact has no approximation."""
        context, choices = self._context, self.choices()
        chosen = _chosen(choices, cycles_without_activations(context), thrift) if choices else {}
        fits: dict[str, tuple[Mode, Approximation | None]] = {}
        for site in self._sites:
            mode = MODES[chosen[site.result].mode] if site.result in chosen else site.mode
            if mode.is_fitted:
                stays = mode is EXACT and site.can_stay_exact
                fits[site.result] = mode, None if stays else self._fit(site, mode)
        hinges = self._magnified({name: fit for name, (_, fit) in fits.items() if isinstance(fit, Hinge)})
        for site in self._sites:
            name, remedy = site.result, None
            if own := hinges.get(name):
                fits[name] = fits[name][0], own.hinge
                text = f"channels were magnified inside the fit, by up to {own.factor:.0f} times"
                remedy = Remedy(text, own.noise_before) if own.factor > _WORTH_TELLING else None
            elif name in fits and isinstance(pieces := fits[name][1], Pieces):
                remedy = Remedy(pieces.remedy, self._usual[name].noise_before if name in choices else 0.0)
            if remedy:
                context.network.provenance.note(site.activation.nodes[-1], remedy)
        return fits

    def _measured(self, whole: Network) -> tuple[dict[str, Effect], dict[str, str], dict[str, Points]]:
        tensors, activations = whole.tensors(), {site.result: site.activation for site in self._sites}
        bins = {name: Bins(tensors[each.source.name]) for name, each in activations.items()}
        gained = carried(self._context.network, [each.result for each in activations.values()])
        effects, declined = effects_in(whole, self._context, gained, list(bins.values()))
        return effects, declined, {name: bins[name].points(each) for name, each in activations.items()}

    @cached_property
    def _usual(self) -> dict[str, Magnified]:
        """The hinges that other modes compete with."""
        sites = [site for site in self._sites if site.mode is AUTO or (self._widens and _may_widen(site))]
        return self._magnified({site.result: self._hinge(site, _usual_mode(site)) for site in sites})

    def _magnified(self, hinges: Mapping[str, Hinge]) -> dict[str, Magnified]:
        sites = [site for site in self._sites if site.result in hinges and site.result in self._effects]
        fits = [
            Fitted(site.activation, self._problem(site, self._is_free(site)), hinges[site.result]) for site in sites
        ]
        return magnified(self._context.network, fits, self._effects) if fits else {}

    def _candidates(self, site: Site, may_have_pieces: bool) -> Candidates:
        effect, usual, is_auto = self._effects[site.result], _usual_mode(site), site.mode is AUTO
        hinges = [(usual, self._hinge(site, usual), self._usual[site.result].loss)]
        if is_auto:
            clip = self._hinge(site, CLIP)
            hinges.append(
                (CLIP, clip, float(self._points[site.result].errors(clip) @ effect.weights) + equalized_noise(effect))
            )
        return Candidates(hinges, self._pieces[site.result] if may_have_pieces else None, is_auto, site.can_stay_exact)

    def _fit(self, site: Site, mode: Mode) -> Approximation:
        if mode.shape:
            return self._hinge(site, mode)
        fits = self._pieces[site.result]
        channels = site.activation.source.shape[1]
        effect = self._effects.get(site.result)
        weights = np.ones(channels) if effect is None else effect.weights
        return fits.pieces(fits.counts(weights, width_for(channels, mode.widening, self._lanes)))

    def _hinge(self, site: Site, mode: Mode) -> Hinge:
        is_free, points = self._is_free(site), self._points[site.result]
        hinge = self._hinges(mode.shape, is_free)[site.result]
        if mode.finer is None or is_free or site.is_planned:
            return hinge
        if (error := points.relative_error(hinge)) <= 1.5 * _WORTH_A_SIDE_BRANCH:
            return hinge
        finer = self._hinges(mode.finer, is_free)[site.result]
        return finer if error - points.relative_error(finer) > _WORTH_A_SIDE_BRANCH else hinge

    def _is_free(self, site: Site) -> bool:
        """Whether its constant term may differ by channel: it is dropped, or its pass was priced."""
        return site.mode.is_loose or ((site.mode is AUTO or site.is_planned) and site.result in self._effects)

    def _problem(self, site: Site, is_free: bool) -> FitProblem:
        (free_gain, free_offset) = freedom(site.activation.result)
        effect = self._effects.get(site.result)
        importance = None
        if effect is not None and effect.weights.any():  # By its root, or one channel alone could shape its layer.
            importance = np.sqrt(effect.weights) / np.sqrt(effect.weights).mean()
        return FitProblem(self._points[site.result], free_gain, free_offset or is_free, importance)

    def _all_hinges(self, shape: Shape, is_free: bool) -> dict[str, Hinge]:
        def fit(site: Site) -> tuple[str, Hinge]:
            return site.result, fit_hinge(shape, self._problem(site, is_free), site.activation.slope)

        return self._cache.under(shape, is_free).get(lambda: dict(side_by_side(fit, self._sites)))

    @cached_property
    def _pieces(self) -> dict[str, PieceFits]:
        def fit(site: Site) -> tuple[str, PieceFits]:
            return site.result, fit_pieces(self._points[site.result].with_unseen(site.activation))

        return self._cache.under("pieces").get(lambda: dict(side_by_side(fit, self._sites)))


def _chosen(choices: Mapping[str, Sequence[Choice]], cycles: float, thrift: float) -> dict[str, Choice]:
    """A toolchain that can keep activations exact must not make the network slower than one that cannot."""
    fitted = {name: [each for each in own if each.mode != EXACT.name] for name, own in choices.items()}
    most = sum(each.cycles for each in worth_their_cycles(fitted, cycles, thrift).values())
    return worth_their_cycles(choices, cycles, thrift, most)


def _may_widen(site: Site) -> bool:
    return site.mode.may_widen and not site.is_planned


def _usual_mode(site: Site) -> Mode:
    return FIT if site.mode in (AUTO, EXACT) else site.mode
