"""Prices each form that an activation can take: its effect on the outputs, and the cycles that it costs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphfix.fitting.activations import EXACT, LOOSE, PIECES
from graphfix.fitting.activations.base import ActivationMode, Approximation
from graphfix.fitting.activations.hinge import Hinge
from graphfix.fitting.activations.hinge_fit import CLIP, FIT
from graphfix.fitting.activations.pieces import PieceFits, width_for
from graphfix.fitting.effects import Effect
from graphfix.fitting.refit import border_share
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, consumers
from graphfix.passes.approximate.activation_sites import gated_like, padded_readers
from graphfix.passes.approximate.magnification import Fitted
from graphfix.passes.approximate.site_trials import like_hinge, reader_trial, trial, weight_count
from graphfix.passes.approximate.widening import (
    equalized_noise,
    noise_of_pieces,
    price_of_a_cycle,
    with_pieces,
)
from graphfix.passes.base import Context

_PRICE_OF_THE_CYCLES = 0.057
"""The effect that must be removed to double the cycles that the network takes with no activations."""
_MOST_GIVEN_UP = 0.003
"""The effect that one site may add to a hinge's. In a shallow network, one layer is much of the time and the result."""
_PRICE_OF_A_WEIGHT = 2e-9
_BORDER_ERROR_LEFT = 0.12
"""The share of it that the refit does not absorb, as measured on YOLO11n."""
_ROUNDINGS_OF_A_PRODUCT = 4
_WIDEST = 1024


@dataclass(frozen=True)
class Form:
    mode: ActivationMode
    effect: float
    """Of its fit and its rounding."""
    cycles: float
    """Beyond those of the site's fastest form, and likewise `weights`."""
    weights: int
    approximation: Approximation | None
    risk: float = 0.0
    """The further effect, if the refit absorbs none of its error at the borders."""

    def cost(self, price: float) -> float:
        return self.effect + price * self.cycles + _PRICE_OF_A_WEIGHT * self.weights


@dataclass(frozen=True)
class Candidates:
    """What was fitted for one site."""

    hinge: Fitted
    hinge_effect: float
    """Once magnified."""
    clip: Hinge
    pieces: PieceFits | None
    can_stay_exact: bool


def default_forms(forms: Mapping[str, Sequence[Form]], cycles: float, thrift: float = 1.0) -> dict[str, Form]:
    """`cycles` are the network's with no activations. The price rises if it gets much slower than with hinges alone."""

    def added_at(price: float) -> float:
        return sum(form.cycles - _hinge(forms[name]).cycles for name, form in best_forms(forms, price).items())

    return best_forms(forms, price_of_a_cycle(thrift * _PRICE_OF_THE_CYCLES, cycles, added_at))


def _hinge(forms: Sequence[Form]) -> Form:
    return next(form for form in forms if form.mode is FIT)


def best_forms(forms: Mapping[str, Sequence[Form]], price: float) -> dict[str, Form]:
    """`price` is the effect that one cycle is worth."""
    best = {}
    for name, own in forms.items():
        limit = _hinge(own).cost(0) + _MOST_GIVEN_UP
        safe = [form for form in own if form.cost(0) + form.risk <= limit]
        best[name] = min(safe, key=lambda form: form.cost(price))
    return best


def forms_of(context: Context, candidates: Candidates, effect: Effect) -> list[Form]:
    site = candidates.hinge.site
    plain = trial(context.network, site, lambda build, x: build.op("Relu", x))[0]
    allowed, forms = _broken_rules(context, plain), []
    for form, network in _trials(context, candidates, effect):
        if form.mode in (CLIP, FIT) or _broken_rules(context, network) <= allowed:
            cycles = form.cycles + max(context.cost(network) - context.cost(plain), 0)
            forms.append(replace(form, cycles=cycles, weights=max(weight_count(network) - weight_count(plain), 0)))
    return forms


def _trials(context: Context, candidates: Candidates, effect: Effect) -> Iterator[tuple[Form, Network]]:
    network, site, points = context.network, candidates.hinge.site, candidates.hinge.problem.points
    clip_effect = float(points.errors(candidates.clip) @ effect.weights) + equalized_noise(effect)
    readers, can_be_loose = padded_readers(network, site.result)
    later_shifts = sum(
        context.cost(reader_trial(network, node, is_shifted=True))
        - context.cost(reader_trial(network, node, is_shifted=False))
        for node in readers
        if all(node is not direct for direct in consumers(site.result))
    )
    for mode, hinge, own in (
        (CLIP, candidates.clip, clip_effect),
        (FIT, candidates.hinge.hinge, candidates.hinge_effect),
    ):
        make = partial(like_hinge, site=site, hinge=hinge)
        yield Form(mode, own, later_shifts, 0, hinge), trial(network, site, make)[0]
        if can_be_loose:
            border = _border_effect(hinge, effect, readers)
            left = _BORDER_ERROR_LEFT * border
            loose = Form(LOOSE[mode.name], own + left, 0, 0, hinge, border - left)
            yield loose, trial(network, site, partial(make, is_loose=True))[0]
    if candidates.can_stay_exact:
        exact = Form(EXACT, _ROUNDINGS_OF_A_PRODUCT * equalized_noise(effect), 0, 0, None)
        yield exact, trial(network, site, partial(gated_like, site))[0]
    if fits := candidates.pieces:
        channels, noise = len(effect.weights), noise_of_pieces(network, site, effect)
        for width, mode in {width_for(channels, mode.widening): mode for mode in PIECES}.items():
            if width <= _WIDEST:
                counts = fits.counts(effect.weights, width)
                error = float(fits.errors[counts - 1, np.arange(channels)] @ effect.weights)
                yield Form(mode, error + noise, 0, 0, fits.pieces(counts)), with_pieces(network, site, width)


def _border_effect(hinge: Hinge, effect: Effect, readers: Sequence[Node]) -> float:
    shares = [border_share(node, conv) for node in readers if (conv := Convolution.of(node))]
    return max(shares) * float(hinge.constant**2 @ effect.weights)


def _broken_rules(context: Context, network: Network) -> set[str]:
    return {code for node in network.nodes for code in context.broken_rules(node)}
