"""Fits linear attention to the blocks that are to have it, and chooses its size where that is open."""

import math
from collections.abc import Mapping
from functools import cached_property, partial

import onnx_graphsurgeon as gs

from graphfix.calibrate.effects import NoGradients
from graphfix.calibrate.sweep import cache_for
from graphfix.config.modes import LINEAR_MODES
from graphfix.fitting.choices import Choice, worth_their_cycles
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.passes.activations.pricing import cycles_without_activations
from graphfix.passes.approximate.attention.block import Block
from graphfix.passes.approximate.attention.blurs import all_blurs
from graphfix.passes.approximate.attention.examples import FEWEST_SAMPLES, examples_of
from graphfix.passes.approximate.attention.fit import Fitter
from graphfix.passes.approximate.attention.replacement import Replacement, design_for
from graphfix.passes.base import Context
from graphfix.passes.legalize.linear.pricing import cost_of
from graphfix.passes.trials import Trials

_USUALLY_LEFT = {"linear-8": 0.6, "linear-4": 0.66, "linear-16": 0.57, "conv": 1.0}
"""The share of the blurs' effect that each mode leaves, as on YOLO11n. The usual mode is first."""
_MOST_LEFT = 0.9
"""A fit that leaves more, on the examples that it did not see, is not worth its cycles."""


class Chooser:
    """All blocks are fitted to the network as it came, so that no fit depends on another block's mode."""

    def __init__(self, context: Context, blocks: Mapping[str, Block]) -> None:
        self._context, self._blocks = context, blocks
        self._has_products = Trials(context.network, context.broken_rules).accepts([1, 16, 8, 8], _product)
        self._cache = cache_for(context.network, context.samples).under("linear attention", list(blocks))

    def replacements(self, modes: Mapping[str, str]) -> dict[str, tuple[str, Replacement]]:
        """With their modes, by site. One that is left out keeps the blurs."""
        wanted = {name: modes[name] for name in self._blocks if modes[name] in ("auto", *LINEAR_MODES)}
        if not self._context.samples:
            return {name: (mode, self._generic(name, mode)) for name, mode in wanted.items() if mode != "auto"}
        if not wanted or not self._effects:
            return {}
        is_open = {name: self._choices(name) for name, mode in wanted.items() if mode == "auto"}
        chosen = worth_their_cycles(is_open, cycles_without_activations(self._context)) if is_open else {}
        found: dict[str, tuple[str, Replacement]] = {}
        for name, mode in (wanted | {name: choice.mode for name, choice in chosen.items()}).items():
            if mode in LINEAR_MODES:
                replacement, left = self._fitted(name, mode)
                found |= {name: (mode, replacement)} if left < (_MOST_LEFT if name in is_open else math.inf) else {}
        return found

    def shares_left(self, name: str) -> dict[str, float]:
        """Of the blurs' effect, by each linear mode that can be fitted. Only the usual one is, to save time."""
        if name not in self._effects:
            return {}
        usual = next(iter(_USUALLY_LEFT))
        left = self._fitted(name, usual)[1]
        return {mode: left * _USUALLY_LEFT[mode] / _USUALLY_LEFT[usual] for mode in LINEAR_MODES if left < _MOST_LEFT}

    @cached_property
    def _effects(self) -> dict[str, float]:
        """Of the blurs at each block. Empty if linear attention cannot be fitted."""
        if len(self._context.samples) < FEWEST_SAMPLES or not self._blocks:
            return {}
        return self._cache.under("effects").get(lambda: {name: x.effect_of_blurs for name, x in self._fitters.items()})

    def _fitted(self, name: str, mode: str) -> tuple[Replacement, float]:
        """And the share of the blurs' effect that it leaves."""
        cache = self._cache.under(name, mode, self._has_products)
        return cache.get(lambda: self._fitters[name].fit(LINEAR_MODES[mode], has_products=self._has_products))

    @cached_property
    def _fitters(self) -> dict[str, Fitter]:
        try:
            examples = examples_of(self._context, list(self._blocks.values()))
        except NoGradients:
            return {}
        if min(map(len, examples.values())) < FEWEST_SAMPLES:  # The others were not finite.
            return {}
        make = partial(Fitter, self._context.network, effort=1 / len(self._blocks))
        return {name: make(block, examples[block.result.name]) for name, block in self._blocks.items()}

    def _generic(self, name: str, mode: str) -> Replacement:
        block = self._blocks[name]
        return Replacement.generic(block, design_for(block, LINEAR_MODES[mode], has_products=self._has_products))

    def _choices(self, name: str) -> list[Choice]:
        return [
            Choice(mode, left * self._effects[name], self._cycles(name, mode)) for mode, left in _USUALLY_LEFT.items()
        ]

    def _cycles(self, name: str, mode: str) -> float:
        """But for the last convolution, which all modes have."""
        block = self._blocks[name]
        maps = gs.Variable("maps", block.result.dtype, [block.result.shape[0], block.channel_count, *block.size])
        make = self._generic(name, mode).features if mode in LINEAR_MODES else partial(all_blurs, channels=block.values)
        return cost_of(self._context, make, [maps])


def _product(build: Builder, image: Tensor) -> Tensor:
    return build.op("Mul", build.op("Relu", image), build.op("Sigmoid", image))
