"""Gives an activation pieces in place of a hinge, where the outputs gain enough for the cycles."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphfix.fitting.activations.distribution import Points
from graphfix.fitting.activations.hinge import Hinge
from graphfix.fitting.activations.pieces import MOST_PIECES, Pieces, fit_pieces
from graphfix.fitting.effects import Effect
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.gates import is_product
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, consumers, producer
from graphfix.ir.quant_params import INT8_STEPS
from graphfix.passes.approximate.magnification import NOISE_WEIGHT
from graphfix.passes.approximate.site_trials import like_hinge, trial, weight_count
from graphfix.passes.base import Context

_PRICE_OF_THE_CYCLES = 0.08
"""The effect that must be removed to double the network's cycles."""
_MOST_ADDED_CYCLES = 0.05
"""As a share, by trials of single layers, which see about half of it. Past it, the price rises."""
_HIGHEST_PRICE = 0.2
"""Pieces that pay even this are kept, whatever they add."""
_CYCLES_OF_A_GATE = 150_000
"""Taken for the trip to the CPU, or the spreading, which is part of a frame's time too."""
_PRICE_OF_A_WEIGHT = 8e-9
_LEAST_GAIN = 5e-5
_LANES = 16
_WIDTHS = (1.25, 1.5, 2, 3, 4, MOST_PIECES)
"""Times the channels."""
_WIDEST = 1024
_MOST_GROWTH_BY_MERGING = 1.5


@dataclass(frozen=True)
class Offer:
    """Pieces of one width, for one activation."""

    gain: float
    """The effect that they remove, less the price of their weights."""
    cycles: float
    pieces: Pieces


def rough_cycles(context: Context, *, with_activations: bool = True) -> float:
    """Of the network before it is lowered, by which the price of a cycle goes."""
    network = context.network
    in_activations = {node.name for site in smooth_activations(network) for node in site.nodes}
    counted = [node for node in network.nodes if with_activations or node.name not in in_activations]
    cycles = context.cost(network.extract(list(filter(context.is_supported, counted))))
    gates = [node for node in network.nodes if is_product(node) and node.name not in in_activations]
    return max(cycles + _CYCLES_OF_A_GATE * sum(not context.is_supported(node) for node in gates), 1)


def price_of_a_cycle(usual: float, cycles: float, added_at: Callable[[float], float]) -> float:
    """`usual` is that of all the network's `cycles`. It is raised while the choices at it add too many."""
    price = usual
    while added_at(price / cycles) > _MOST_ADDED_CYCLES * cycles and price < _HIGHEST_PRICE:
        price *= 1.2
    return price / cycles


class Widening:
    def __init__(self, context: Context) -> None:
        self._context, self._cycles = context, rough_cycles(context)

    def choose(self, offers: Mapping[str, Sequence[Offer]]) -> dict[str, Pieces]:
        """For each activation, the offer that is worth the most, if one pays for its cycles."""

        def taken(price: float) -> dict[str, Offer]:
            worth = partial(_worth, price=price)
            best = {name: max(own, key=worth) for name, own in offers.items() if own}
            return {name: offer for name, offer in best.items() if worth(offer) > 0}

        price = price_of_a_cycle(_PRICE_OF_THE_CYCLES, self._cycles, lambda p: sum(o.cycles for o in taken(p).values()))
        return {name: offer.pieces for name, offer in taken(price).items()}

    def offers(self, site: Activation, points: Points, effect: Effect, hinge: Hinge, loss: float) -> list[Offer]:
        """In place of `hinge`, whose errors of fit and rounding have the effect `loss`."""
        channels = site.source.shape[1]
        gain = loss - noise_of_pieces(self._context.network, site, effect) - _LEAST_GAIN
        widths = sorted({-(-round(channels * times) // _LANES) * _LANES for times in _WIDTHS})
        widths = [width for width in widths if width <= min(channels * MOST_PIECES, _WIDEST)]
        if gain <= 0 or not widths:
            return []
        now = trial(self._context.network, site, partial(like_hinge, site=site, hinge=hinge))[0]
        costs = [self._costs(with_pieces(self._context.network, site, width), now) for width in widths]
        if gain <= min(price + cycles * _PRICE_OF_THE_CYCLES / self._cycles for price, cycles in costs):
            return []
        fits, offers = fit_pieces(points.with_unseen(site)), []
        for width, (price, cycles) in zip(widths, costs, strict=True):
            counts = fits.counts(effect.weights, width)
            error = fits.errors[counts - 1, np.arange(channels)] @ effect.weights
            offers.append(Offer(gain - error - price, cycles, fits.pieces(counts)))
        return offers

    def _costs(self, tried: Network, now: Network) -> tuple[float, float]:
        """The price of the weights that it adds, and the cycles."""
        broken, allowed = (
            {c for node in each.nodes for c in self._context.broken_rules(node)} for each in (tried, now)
        )
        cycles = max(self._context.cost(tried) - self._context.cost(now), 0)
        weights = max(weight_count(tried) - weight_count(now), 0)
        return weights * _PRICE_OF_A_WEIGHT if broken <= allowed else math.inf, cycles


def equalized_noise(effect: Effect) -> float:
    """The effect of rounding a tensor once, with each channel scaled to its own range."""
    return float(NOISE_WEIGHT * effect.of_rounding((effect.highs - effect.lows) / INT8_STEPS).sum())


def noise_of_pieces(network: Network, site: Activation, effect: Effect) -> float:
    """The pieces' slopes are below 1, and an input has values on both sides of zero."""
    rounds_input = _maker(site.source) is None
    rounds_sum = network.is_output(site.result) or len(_readers(site.result)) < len(consumers(site.result))
    return (0.5 + 2 * rounds_input + rounds_sum) * equalized_noise(effect)


def with_pieces(network: Network, site: Activation, width: int) -> Network:
    """A trial of the site."""
    channels = site.source.shape[1]
    pieces = Pieces(np.arange(width) % channels, np.ones(width), np.ones(width), np.ones(channels))
    built, result = trial(network, site, pieces.build)
    merge_pieces(built, [result])
    return built


def _worth(offer: Offer, price: float) -> float:
    return offer.gain - price * offer.cycles


def merge_pieces(network: Network, results: Sequence[Tensor]) -> None:
    """For the activations with these results: make the copies in the convolution before, and the sum in those after."""
    for result in results:
        _merge_copies(network, result.inputs[0].inputs[0].inputs[0].inputs[0])
    for result in results:
        _merge_sum(network, result)
    network.tidy()


def _merge_copies(network: Network, copied: Tensor) -> None:
    copying = copied.inputs[0]
    copies, maker = Convolution.of(copying), _maker(copying.inputs[0])
    if copies and maker and (conv := Convolution.of(maker)):
        wider = conv.take_outputs(copies.weights[:, :, 0, 0].argmax(axis=1))
        wider = replace(wider, bias=wider.offsets + copies.offsets)
        network.replace(copied, wider.apply(Builder(network, copying), maker.inputs[0]))


def _merge_sum(network: Network, result: Tensor) -> None:
    total, pieces = Convolution.of(result.inputs[0]), result.inputs[0].inputs[0]
    assert total is not None
    for reader in _readers(result):
        conv = Convolution.of(reader)
        assert conv is not None
        if conv.output_count * total.input_count <= _MOST_GROWTH_BY_MERGING * (conv.weights.size + total.weights.size):
            weights = (conv.weights[:, :, 0, 0] @ total.weights[:, :, 0, 0])[:, :, None, None]
            merged = replace(conv, weights=weights, bias=conv.offsets + conv.response_to(total.offsets))
            network.replace(reader.outputs[0], merged.apply(Builder(network, reader), pieces))


def _maker(source: Tensor) -> Node | None:
    conv = Convolution.of(producer(source))
    return producer(source) if conv and conv.group == 1 and not conv.only_copies else None


def _readers(result: Tensor) -> list[Node]:
    """Those that are dense 1x1 convolutions."""
    convs = [(reader, conv) for reader in consumers(result) if (conv := Convolution.of(reader))]
    return [n for n, c in convs if c.group == 1 and c.kernel == (1, 1) and not c.transposed and not any(c.pads)]
