"""Gives the hard-swish and Swish that stay exact one spelling."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.passes.base import Context, Fidelity, Pass

_X = np.linspace(-8, 8, 65)


@dataclass(frozen=True)
class RespellGated(Pass):
    """Write hard-swish, however it is spelt, as `x * Clip(x / 6 + 0.5, 0, 1)`, and Swish as `x * Sigmoid(alpha * x)`.

    It is for an NPU that multiplies tensors, but has neither operator. The gate is then one hardware pass, and has an
    input of its own, so that channels can be equalized through it.
    """

    name = "respell-gated"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        for site in smooth_activations(context.network):
            is_swish = [node.op for node in site.nodes] == ["Swish"]
            if is_swish or (_is_hard_swish(site) and not _is_spelt_so(site)):
                with context.editing(site.nodes[-1]) as build:
                    context.network.replace(site.result, _swish(build, site) if is_swish else _hard_swish(build, site))


def _is_hard_swish(site: Activation) -> bool:
    """Times its slope."""
    return bool(np.allclose(site(_X), site.slope * _X * np.clip(_X / 6 + 0.5, 0, 1), rtol=1e-6, atol=1e-6))


def _is_spelt_so(site: Activation) -> bool:
    return [node.op for node in site.nodes][:4] == ["Mul", "Add", "Clip", "Mul"]


def _hard_swish(build: Builder, site: Activation) -> Tensor:
    product = build.op("Mul", site.source, build.op("Clip", build.affine(site.source, 1 / 6, 0.5), 0.0, 1.0))
    return product if np.isclose(site.slope, 1, rtol=1e-6) else build.affine(product, site.slope)


def _swish(build: Builder, site: Activation) -> Tensor:
    gate = build.op("Sigmoid", build.affine(site.source, site.nodes[0].attrs.get("alpha", 1.0)))
    return build.op("Mul", site.source, gate)
