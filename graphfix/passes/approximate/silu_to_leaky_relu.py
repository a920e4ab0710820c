"""Replaces SiLU and the other smooth rectifiers with piecewise linear functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from graphfix.fitting.activations import ACTIVATION_MODES, AUTO, EXACT, KEEP, SITE_MODES
from graphfix.fitting.activations.base import Approximation
from graphfix.fitting.activations.hinge import Hinge
from graphfix.fitting.activations.pieces import Pieces
from graphfix.fitting.effects import affordable
from graphfix.fitting.refit import absorb_errors
from graphfix.ir.activations import smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, consumers, producer
from graphfix.passes.approximate.activation_sites import (
    can_stay_exact,
    half_of,
    padded_readers,
    refused_activations,
    site_name,
)
from graphfix.passes.approximate.forms import Form
from graphfix.passes.approximate.site_fitter import Choice, Site, SiteFitter
from graphfix.passes.approximate.widening import merge_pieces
from graphfix.passes.base import Context, Curve, Fidelity, Pass

_REFIT_SAMPLES = (24, 100)
_FEWEST_IF_COSTLY, _REFIT_MACS = 72, 2.4e11


@dataclass(frozen=True)
class SiluToLeakyRelu(Pass):
    """Replace SiLU, hard-swish, Mish, GELU and their kin, however they are spelt. Outputs change.

    `auto` measures each layer's effect on the outputs, and gives it the form that is worth its cycles; `thrift`
    multiplies the price of a cycle.
    `fit` uses a clip and a LeakyRelu, fitted to each channel; it costs the NPU what a plain LeakyRelu
    does, since int8 saturation is the clip. `clip` drops the LeakyRelu, and is faster and less accurate.
    `fine` adds a side branch: a second, clipped copy of the convolution, for the climb back to zero left of
    the activation's dip. `fit` gives one to the layers that it serves worst. `plain` is LeakyRelu(0.1) with
    nothing fitted, for a model that will be retrained. `exact` leaves SiLU and hard-swish where the target can multiply
    tensors, and is otherwise `fit`. `sites` gives single activations exactly one mode. `keep_supported` leaves alone
    any that the target runs, whatever its mode.
    With data, narrow channels are magnified where int8 would harm them. With `widens`, which a build sets, `fit` and
    `fine` give a layer several ReLUs for each channel, and so more weights, where the outputs gain enough by it.
    After a fit, the next convolutions' weights are corrected for the part of the error that they can predict.
    """

    name = "silu-to-leaky-relu"
    fidelity = Fidelity.APPROXIMATE
    mode: str = field(default="fit", metadata={"choices": ACTIVATION_MODES})
    sites: Mapping[str, str] = field(default_factory=dict)
    widens: bool = False
    keep_supported: bool = True
    thrift: float = 1.0
    _by_effect: ClassVar[bool] = True

    def apply(self, context: Context) -> None:
        network, sites = context.network, self._sites(context)
        to_fit = [site for site in sites if (site.mode.fit or site.mode.widening > 1) and context.samples]
        before = network.copy() if to_fit else None
        fitted = self._fitter(context, to_fit).fit(self.thrift) if to_fit else {}
        choices = [self._choice(site, fitted) for site in sites]
        loose = [
            mode.is_loose and padded_readers(network, s.activation.result)[1]
            for s, (mode, _) in zip(sites, choices, strict=True)
        ]
        replaced, widened = [], []
        for site, (_, approximation), is_loose in zip(sites, choices, loose, strict=True):
            source, result = site.activation.source, site.activation.result
            if approximation is None:
                continue
            if site.result in fitted:
                context.curves.append(_curve(site, approximation))
            if is_loose and isinstance(approximation, Hinge):  # The refit below puts it into the next biases.
                approximation = approximation.without_constant()
            with context.editing(site.activation.nodes[-1]) as build:
                network.replace(result, approximation.build(build, source))
            if isinstance(approximation, Pieces):
                widened.append(result)
            else:
                replaced.append((source, site.name))
        if before is not None:
            network.tidy()
            samples = half_of(context.samples, *_REFIT_SAMPLES)
            if widened:  # Pieces are slow to run, and leave less to absorb.
                samples = affordable(samples, before, _REFIT_MACS, _FEWEST_IF_COSTLY, _REFIT_SAMPLES[1])
            absorb_errors(before, network, samples)
        _repeat_convolutions(network, replaced)
        if widened:
            merge_pieces(network, widened)

    def _choice(self, site: Site, fitted: Mapping[str, Choice]) -> Choice:
        return fitted.get(site.result) or _typical(site)

    def _sites(self, context: Context) -> list[Site]:
        sites = []
        for activation in refused_activations(context) if self.keep_supported else smooth_activations(context.network):
            name = site_name(context.network, activation)
            mode = SITE_MODES[self.sites.get(name, self.mode)]
            may_stay = mode in (EXACT, AUTO) and not self.keep_supported and can_stay_exact(context, activation)
            sites.append(
                Site(name, activation, KEEP if may_stay and mode is EXACT else mode, name in self.sites, may_stay)
            )
        context.check_sites(self.sites, [site.name for site in sites])
        return sites

    def forms(self, context: Context) -> dict[str, list[Form]]:
        """What each site in the mode `auto` could be, by its name. It edits nothing."""
        sites = [site for site in self._sites(context) if site.mode is AUTO]
        forms = self._fitter(context, sites).forms() if sites and context.samples else {}
        return {site.name: forms[site.result] for site in sites if site.result in forms}

    def _fitter(self, context: Context, sites: Sequence[Site]) -> SiteFitter:
        return SiteFitter(context, sites, by_effect=self._by_effect, widens=self.widens)


def _typical(site: Site) -> Choice:
    make, activation = site.mode.typical, site.activation
    return site.mode, None if make is None else make(activation.source.shape[1], activation.slope)


def _repeat_convolutions(network: Network, sites: Sequence[tuple[Tensor, str]]) -> None:
    """Give each side branch a convolution of its own. Its gain then folds away, and each clip has its own range."""
    for source, site in sites:
        maker = producer(source)
        branches = [node for node in consumers(source) if network.provenance.origin(node) == site]
        if maker is not None and Convolution.of(maker) and len(branches) == 2:
            branches[1].inputs[0] = Builder(network, maker).like(maker, *maker.inputs)[0]
            network.edit_count += 1


def _curve(site: Site, fit: Approximation) -> Curve:
    """Of the median channel at each x."""
    x = np.linspace(-6, 6, 49)
    fitted = np.median(fit(np.tile(x, (site.activation.source.shape[1], 1))), axis=0)
    return Curve(site.name, x.tolist(), site.activation(x).round(4).tolist(), fitted.round(4).tolist())
