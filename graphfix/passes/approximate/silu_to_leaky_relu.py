"""Replaces SiLU and the other smooth rectifiers with piecewise linear functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from graphfix.fitting.activations import ACTIVATION_MODES, EXACT, KEEP
from graphfix.fitting.activations.base import ActivationMode, Approximation, FitProblem
from graphfix.fitting.activations.hinge import Hinge
from graphfix.fitting.activations.pieces import Pieces
from graphfix.fitting.effects import affordable
from graphfix.fitting.refit import absorb_errors
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.cores import core_count
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, consumers, producer
from graphfix.passes.approximate.activation_sites import (
    can_stay_exact,
    fit_problems,
    half_of,
    refused_activations,
    site_name,
)
from graphfix.passes.approximate.fit_for_int8 import for_int8, weighted
from graphfix.passes.approximate.magnification import Fitted, carried
from graphfix.passes.approximate.widening import merge_pieces
from graphfix.passes.base import Context, Curve, Fidelity, Pass
from graphfix.passes.effects import effects_of

_REFIT_SAMPLES = (24, 100)
_FEWEST_IF_COSTLY, _REFIT_MACS = 72, 2.4e11
_WORTH_A_FINER_MODE = 0.003
"""The share of a layer's variance by which its error must fall. That seldom removes more than two thirds of it.

A side branch for these few layers wins 0.4 AP on YOLO11n. One for every layer wins nothing more on its pose model.
"""


@dataclass(frozen=True)
class _Site:
    name: str
    activation: Activation
    mode: ActivationMode


@dataclass(frozen=True)
class SiluToLeakyRelu(Pass):
    """Replace SiLU, hard-swish, Mish, GELU and their kin, however they are spelt. Outputs change.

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
    _by_effect: ClassVar[bool] = True

    def apply(self, context: Context) -> None:
        network, sites = context.network, self._sites(context)
        to_fit = [site for site in sites if site.mode.fit and context.samples]
        before = network.copy() if to_fit else None
        fitted = self._fit_all(context, to_fit) if to_fit else {}
        replaced, widened = [], []
        for site in sites:
            source, result = site.activation.source, site.activation.result
            if site.mode.typical is None:
                continue
            approximation = fitted.get(result.name) or site.mode.typical(source.shape[1], site.activation.slope)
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

    def _sites(self, context: Context) -> list[_Site]:
        sites = []
        for activation in refused_activations(context) if self.keep_supported else smooth_activations(context.network):
            name = site_name(context.network, activation)
            mode = ACTIVATION_MODES[self.sites.get(name, self.mode)]
            stays = mode is EXACT and not self.keep_supported and can_stay_exact(context, activation)
            sites.append(_Site(name, activation, KEEP if stays else mode))
        context.check_sites(self.sites, [site.name for site in sites])
        return sites

    def _fit_all(self, context: Context, sites: Sequence[_Site]) -> dict[str, Approximation]:
        """By the name of each activation's result."""
        network, activations = context.network, [site.activation for site in sites]
        results = [activation.result for activation in activations]
        effects = effects_of(context, carried(network, results)) if self._by_effect else {}
        problems = fit_problems(network, activations, context.samples)
        problems = [weighted(problem, effects.get(r.name)) for problem, r in zip(problems, results, strict=True)]
        with ThreadPoolExecutor(core_count()) as threads:
            fits = list(threads.map(self._fit, sites, problems))
        hinges = [
            Fitted(a, p, fit) for a, p, fit in zip(activations, problems, fits, strict=True) if isinstance(fit, Hinge)
        ]
        may_widen = {
            s.activation.result.name for s in sites if self.widens and s.mode.may_widen and s.name not in self.sites
        }
        chosen = {result.name: fit for result, fit in zip(results, fits, strict=True)}
        chosen |= for_int8(context, hinges, effects, may_widen)
        context.curves += map(_curve, sites, chosen.values())
        return chosen

    def _fit(self, site: _Site, problem: FitProblem) -> Approximation:
        assert site.mode.fit is not None
        fit, finer = site.mode.fit(problem, site.activation.slope), site.mode.finer
        error = problem.points.relative_error(fit)
        if finer is None or finer.fit is None or site.name in self.sites or error <= 1.5 * _WORTH_A_FINER_MODE:
            return fit
        finer_fit = finer.fit(problem, site.activation.slope)
        return finer_fit if error - problem.points.relative_error(finer_fit) > _WORTH_A_FINER_MODE else fit


def _repeat_convolutions(network: Network, sites: Sequence[tuple[Tensor, str]]) -> None:
    """Give each side branch a convolution of its own. Its gain then folds away, and each clip has its own range."""
    for source, site in sites:
        maker = producer(source)
        branches = [node for node in consumers(source) if network.provenance.origin(node) == site]
        if maker is not None and Convolution.of(maker) and len(branches) == 2:
            branches[1].inputs[0] = Builder(network, maker).like(maker, *maker.inputs)[0]
            network.edit_count += 1


def _curve(site: _Site, fit: Approximation) -> Curve:
    """Of the median channel at each x."""
    x = np.linspace(-6, 6, 49)
    fitted = np.median(fit(np.tile(x, (site.activation.source.shape[1], 1))), axis=0)
    return Curve(site.name, x.tolist(), site.activation(x).round(4).tolist(), fitted.round(4).tolist())
