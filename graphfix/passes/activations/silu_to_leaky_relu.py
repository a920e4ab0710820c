"""Replaces SiLU and the other smooth rectifiers with piecewise linear functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphfix.config.modes import SILU_MODES
from graphfix.fitting.choices import Choice
from graphfix.fitting.refit import absorb_errors
from graphfix.ir.activations import smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, consumers, producer
from graphfix.passes.activations.fitter import Fitter
from graphfix.passes.activations.hinge import Hinge
from graphfix.passes.activations.merging import merge_pieces
from graphfix.passes.activations.modes import AUTO, EXACT, KEEP, MODES, Approximation
from graphfix.passes.activations.pieces import Pieces
from graphfix.passes.activations.sites import Site, can_stay_exact, padded_readers, refused_activations
from graphfix.passes.base import Context, Curve, Fidelity, Pass


@dataclass(frozen=True)
class SiluToLeakyRelu(Pass):
    """Replace SiLU, hard-swish, Mish, GELU and their kin, however they are spelt. Outputs change.

    `auto` measures each layer's effect on the outputs, and gives it the mode that is worth its cycles; `thrift`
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
    A wider layer has a multiple of `lanes` channels. `defers_pieces` leaves such a layer as it is, for a later run.
    After a fit, the next convolutions' weights are corrected for the part of the error that they can predict.
    """

    name = "silu-to-leaky-relu"
    fidelity = Fidelity.APPROXIMATE
    mode: str = field(default="fit", metadata={"choices": SILU_MODES})
    sites: Mapping[str, str] = field(default_factory=dict)
    widens: bool = False
    keep_supported: bool = True
    thrift: float = 1.0
    lanes: int = 1
    defers_pieces: bool = False

    def apply(self, context: Context) -> None:
        network, sites = context.network, self._sites(context)
        is_fitted = bool(context.samples) and any(site.mode.is_fitted for site in sites)
        before = network.copy() if is_fitted else None
        fitted = Fitter(context, sites, widens=self.widens, lanes=self.lanes).fit(self.thrift) if is_fitted else {}
        edits = []
        for site in sites:
            activation = site.activation
            typical = site.mode.typical(activation.source.shape[1], activation.slope, self.lanes)
            mode, fit = fitted.get(site.result, (site.mode, typical))
            context.modes[site.name] = mode.name
            if fit is None or (self.defers_pieces and isinstance(fit, Pieces)):
                continue
            if site.result in fitted:
                context.curves.append(_curve(site, fit))
            is_loose = mode.is_loose and padded_readers(network, activation.result)[1]
            # The refit below puts a loose hinge's constant into the next biases.
            edits.append((site, fit.without_constant() if is_loose and isinstance(fit, Hinge) else fit))
        hinged = [(site.activation.source, site.name) for site, fit in edits if not isinstance(fit, Pieces)]
        for site, fit in edits:
            with context.editing(site.activation.nodes[-1]) as build:
                network.replace(site.activation.result, fit.build(build, site.activation.source))
        if before is not None:
            network.tidy()
            absorb_errors(before, network, context.samples)
        _repeat_convolutions(network, hinged)
        if widened := [site.activation.result for site, fit in edits if isinstance(fit, Pieces)]:
            merge_pieces(network, widened)

    def choices(self, context: Context) -> dict[str, list[Choice]]:
        """What each site whose mode is open could be, by its name. It edits nothing."""
        if not (sites := self._sites(context)):
            return {}
        choices = Fitter(context, sites, widens=self.widens, lanes=self.lanes).choices()
        return {site.name: choices[site.result] for site in sites if site.result in choices}

    def _sites(self, context: Context) -> list[Site]:
        sites = []
        for activation in refused_activations(context) if self.keep_supported else smooth_activations(context.network):
            name = context.network.provenance.origin(activation.nodes[-1])
            mode = MODES[self.sites.get(name, self.mode)]
            may_stay = mode in (EXACT, AUTO) and not self.keep_supported and can_stay_exact(context, activation)
            sites.append(
                Site(name, activation, KEEP if may_stay and mode is EXACT else mode, name in self.sites, may_stay)
            )
        context.check_sites(self.sites, [site.name for site in sites])
        return sites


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
