"""Chooses the form of each fitted activation by the effect of its fit and its rounding together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphfix.fitting.activations.base import Approximation, FitProblem
from graphfix.fitting.effects import Effect
from graphfix.ir.network import Remedy
from graphfix.passes.approximate.magnification import Fitted, Magnified, Magnifier
from graphfix.passes.approximate.widening import Widening
from graphfix.passes.base import Context

_GOOD_ENOUGH = 0.03
"""The effect of all hinges together. Below it, a network is not made any larger."""
_WORTH_TELLING = 1.5


def weighted(problem: FitProblem, effect: Effect | None) -> FitProblem:
    """By the root of each channel's weight, or one channel alone could set the shape of its layer."""
    if effect is None or not effect.weights.any():
        return problem
    importance = np.sqrt(effect.weights)
    return replace(problem, importance=importance / importance.mean())


def is_good_enough(hinges: Mapping[str, Magnified]) -> bool:
    return sum(own.loss for own in hinges.values()) < _GOOD_ENOUGH


def for_int8(
    context: Context, fits: Sequence[Fitted], effects: Mapping[str, Effect], may_widen: Collection[str]
) -> dict[str, Approximation]:
    """Hinges with their channels magnified, or pieces in their place. Activations go by the name of their result."""
    fits = [fit for fit in fits if fit.result.name in effects]
    if not fits:
        return {}
    magnifier, widening = Magnifier(context.network, fits, effects), Widening(context)
    note = context.network.provenance.note
    hinges, chosen = magnifier.choose(), dict[str, Approximation]()
    may_widen = () if is_good_enough(hinges) else may_widen
    candidates = {fit.result.name: fit for fit in fits if fit.result.name in may_widen}
    offers = {
        name: widening.offers(fit.site, fit.problem.points, effects[name], hinges[name].hinge, hinges[name].loss)
        for name, fit in candidates.items()
    }
    for name, pieces in widening.choose(offers).items():
        chosen[name] = pieces
        note(candidates[name].site.nodes[-1], Remedy(pieces.remedy, hinges[name].noise_before))
    hinges = magnifier.choose(without=chosen.keys())
    for fit in (fit for fit in fits if fit.result.name in hinges):
        own = hinges[fit.result.name]
        chosen[fit.result.name] = own.hinge
        if own.factor > _WORTH_TELLING:
            text = f"channels were magnified inside the fit, by up to {own.factor:.0f} times"
            note(fit.site.nodes[-1], Remedy(text, own.noise_before))
    return chosen
