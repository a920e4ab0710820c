"""Lets a gain pass through an exact SiLU or hard-swish, where rounding its channels alike would harm the outputs.

Such an activation is `x * gate(x)`. If the gate reads x through a constant Mul, which undoes the gain, the product
carries the gain on. That costs one more operator.
"""

import numpy as np

from graphfix.calibrate.effects import Effect
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.network import Remedy
from graphfix.ir.nodes import Tensor
from graphfix.ir.quant_params import INT8_STEPS
from graphfix.passes.base import Context
from graphfix.passes.effects import effects_in
from graphfix.passes.trials import Trials

_WORTH_AN_OPERATOR = 5e-4
"""The effect that it must remove."""
_FLAT_BELOW = -6.3


def open_gates(context: Context) -> None:
    network = context.network
    sites = [site for site in smooth_activations(network) if all(map(context.is_supported, site.nodes))]
    trials = Trials(network, context.broken_rules)
    sites = [site for site in sites if _can_open(site) and trials.accepts(site.source.shape, _opened_silu)]
    if not sites:
        return
    effects, declined = effects_in(
        context.with_head(), context, [t for site in sites for t in (site.source, site.result)]
    )
    context.declined.update(declined)
    for site in (site for site in sites if {site.source.name, site.result.name} <= effects.keys()):
        source, result = effects[site.source.name], effects[site.result.name]
        before = _noise(source, result.span - max(source.lows.min(), _FLAT_BELOW)) + _noise(result, result.span)
        reach = np.maximum(source.highs, -source.lows)
        if before - _noise(source, 2 * reach) - _noise(result, reach) > _WORTH_AN_OPERATOR:
            network.provenance.note(site.nodes[-1], Remedy("its gate got an input of its own", before))
            with context.editing(site.nodes[-1]) as build:
                network.replace(site.result, _opened(build, site))
    network.tidy()


def _noise(effect: Effect, spans: float | np.ndarray) -> float:
    return float(effect.of_rounding(spans / INT8_STEPS).sum())


def _can_open(site: Activation) -> bool:
    return [node.op for node in site.nodes] in (["Sigmoid", "Mul"], ["HardSwish"])


def _opened(build: Builder, site: Activation) -> Tensor:
    if len(site.nodes) > 1:
        return _opened_silu(build, site.source)
    return build.op("Mul", site.source, build.op("Clip", build.affine(site.source, 1 / 6, 0.5), 0.0, 1.0))


def _opened_silu(build: Builder, x: Tensor) -> Tensor:
    return build.op("Mul", x, build.op("Sigmoid", build.op("Mul", x, 1.0)))
