"""Prices each mode that an activation can take: its effect on the outputs, and the cycles that it costs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphfix.calibrate.effects import Effect
from graphfix.fitting.choices import Choice
from graphfix.fitting.refit import border_share
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.convolution import Convolution
from graphfix.ir.gates import is_product
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, consumers
from graphfix.ir.quant_params import INT8_STEPS
from graphfix.passes.activations.hinge import Hinge
from graphfix.passes.activations.magnification import NOISE_WEIGHT
from graphfix.passes.activations.merging import dense_maker, merge_pieces, pointwise_readers
from graphfix.passes.activations.modes import CLIP, EXACT, LOOSE, PIECES, Mode
from graphfix.passes.activations.pieces import PieceFits, Pieces, width_for
from graphfix.passes.activations.sites import gated_like, padded_readers
from graphfix.passes.activations.trials import like_hinge, reader_trial, trial, weight_count
from graphfix.passes.base import Context

_PRICE_OF_A_WEIGHT = 2e-9
_BORDER_ERROR_LEFT = 0.12
"""The share of it that the refit does not absorb, as measured on YOLO11n."""
_ROUNDINGS_OF_A_PRODUCT = 4
_WIDEST = 1024
_CYCLES_OF_A_GATE = 150_000
"""Taken for the trip to the CPU, or the spreading, which is part of a frame's time too."""


@dataclass(frozen=True)
class Candidates:
    """What was fitted for one site."""

    hinges: list[tuple[Mode, Hinge, float]]
    """With the effect of each one's fit and rounding. The usual one is first."""
    pieces: PieceFits | None
    may_be_loose: bool
    can_stay_exact: bool


def cycles_without_activations(context: Context) -> float:
    """Roughly, before the network is lowered. The price of a cycle goes by them."""
    network = context.network
    in_activations = {node.name for site in smooth_activations(network) for node in site.nodes}
    others = [node for node in network.nodes if node.name not in in_activations]
    gates = sum(is_product(node) and not context.is_supported(node) for node in others)
    return max(context.cost(network.extract(list(filter(context.is_supported, others)))) + _CYCLES_OF_A_GATE * gates, 1)


def equalized_noise(effect: Effect) -> float:
    """The effect of rounding a tensor once, with each channel scaled to its own range."""
    return float(NOISE_WEIGHT * effect.of_rounding((effect.highs - effect.lows) / INT8_STEPS).sum())


def priced(context: Context, site: Activation, candidates: Candidates, effect: Effect, lanes: int) -> list[Choice]:
    """Cycles are those beyond a plain ReLU's, and each further weight counts as a little effect."""
    plain = trial(context.network, site, lambda build, x: build.op("Relu", x))[0]
    allowed, base, choices = _broken_rules(context, plain), context.cost(plain), list[Choice]()
    for choice, network in _trials(context, site, candidates, effect, lanes):
        if not choices or choice.mode == CLIP.name or _broken_rules(context, network) <= allowed:
            weights = _PRICE_OF_A_WEIGHT * max(weight_count(network) - weight_count(plain), 0)
            cycles = choice.cycles + max(context.cost(network) - base, 0)
            choices.append(replace(choice, effect=choice.effect + weights, cycles=cycles))
    return choices


def _trials(
    context: Context, site: Activation, candidates: Candidates, effect: Effect, lanes: int
) -> Iterator[tuple[Choice, Network]]:
    network = context.network
    readers, can_be_loose = padded_readers(network, site.result)
    later_shifts = sum(
        context.cost(reader_trial(network, node, is_shifted=True))
        - context.cost(reader_trial(network, node, is_shifted=False))
        for node in readers
        if all(node is not direct for direct in consumers(site.result))
    )
    for mode, hinge, own in candidates.hinges:
        make = partial(like_hinge, site=site, hinge=hinge)
        yield Choice(mode.name, own, later_shifts), trial(network, site, make)[0]
        if can_be_loose and candidates.may_be_loose:
            border = _border_effect(hinge, effect, readers)
            left = _BORDER_ERROR_LEFT * border
            loose = Choice(LOOSE[mode.name].name, own + left, 0, border - left)
            yield loose, trial(network, site, partial(make, is_loose=True))[0]
    if candidates.can_stay_exact:
        exact = Choice(EXACT.name, _ROUNDINGS_OF_A_PRODUCT * equalized_noise(effect), 0)
        yield exact, trial(network, site, partial(gated_like, site))[0]
    if fits := candidates.pieces:
        channels, noise = len(effect.weights), _noise_of_pieces(network, site, effect)
        for width, mode in {width_for(channels, mode.widening, lanes): mode for mode in PIECES}.items():
            if width <= _WIDEST:
                error = fits.errors[fits.counts(effect.weights, width) - 1, np.arange(channels)] @ effect.weights
                yield Choice(mode.name, float(error) + noise, 0), _with_pieces(network, site, width)


def _noise_of_pieces(network: Network, site: Activation, effect: Effect) -> float:
    """The pieces' slopes are below 1, and an input has values on both sides of zero."""
    rounds_input = dense_maker(site.source) is None
    rounds_sum = network.is_output(site.result) or len(pointwise_readers(site.result)) < len(consumers(site.result))
    return (0.5 + 2 * rounds_input + rounds_sum) * equalized_noise(effect)


def _with_pieces(network: Network, site: Activation, width: int) -> Network:
    channels = site.source.shape[1]
    pieces = Pieces(np.arange(width) % channels, np.ones(width), np.ones(width), np.ones(channels))
    built, result = trial(network, site, pieces.build)
    merge_pieces(built, [result])
    return built


def _border_effect(hinge: Hinge, effect: Effect, readers: Sequence[Node]) -> float:
    shares = [border_share(node, conv) for node in readers if (conv := Convolution.of(node))]
    return max(shares) * float(hinge.constant**2 @ effect.weights)


def _broken_rules(context: Context, network: Network) -> set[str]:
    return {code for node in network.nodes for code in context.broken_rules(node)}
