"""Chooses among the ways to build each site, of whatever kind, by their effect on the outputs and their cycles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

_PRICE_OF_THE_CYCLES = 0.057
"""The effect that must be removed to double the cycles that the network takes with no activations. Set on YOLO11n."""
_MOST_ADDED_CYCLES = 0.05
"""As a share, by trials of single layers, which see about half of it. Past it, the price rises."""
_HIGHEST_PRICE = 0.2
"""A choice that pays even this is kept, whatever it adds."""
_MOST_GIVEN_UP = 0.003
"""The effect that one site may add to its usual choice's. In a shallow network, one layer is much of the result."""


@dataclass(frozen=True)
class Choice:
    mode: str
    effect: float
    cycles: float
    risk: float = 0.0
    """The further effect, if what should make up for its error does not."""


def worth_their_cycles(
    sites: Mapping[str, Sequence[Choice]], cycles: float, thrift: float = 1.0, most: float = math.inf
) -> dict[str, Choice]:
    """Each site lists its usual choice first. `cycles` are the network's, and `thrift` multiplies their price.

    The price also rises until the choices take at `most` so many cycles.
    """

    def best(price: float) -> dict[str, Choice]:
        return {name: _best(choices, price / cycles) for name, choices in sites.items()}

    price = thrift * _PRICE_OF_THE_CYCLES
    limit = sum(choices[0].cycles for choices in sites.values()) + _MOST_ADDED_CYCLES * cycles
    for allowed, step in ((limit, 1.2), (most, 1.02)):
        while price < _HIGHEST_PRICE and sum(each.cycles for each in best(price).values()) > allowed:
            price *= step
    return best(price)


def _best(choices: Sequence[Choice], price: float) -> Choice:
    safe = [each for each in choices if each.effect + each.risk <= choices[0].effect + _MOST_GIVEN_UP]
    return min(safe, key=lambda each: each.effect + price * each.cycles)


def fastest(choices: Sequence[Choice]) -> Choice:
    return min(choices, key=lambda each: (each.cycles, each.effect))


def upgrades(choices: Sequence[Choice], first: Choice) -> Iterator[tuple[Choice, float, float]]:
    """From the first on, along the convex hull: each choice, the effect that it removes, and that for each cycle."""
    now, worth = first, math.inf
    while better := [each for each in choices if each.cycles > now.cycles and each.effect < now.effect]:
        worths = [(now.effect - each.effect) / (each.cycles - now.cycles) for each in better]
        worth, best = min(max(worths), worth), better[worths.index(max(worths))]
        yield best, now.effect - best.effect, worth
        now = best
