"""Replaces SiLU and the other smooth rectifiers with a fitted clip and LeakyRelu."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from graphfix.fitting.activations import hinge_fit
from graphfix.fitting.activations.hinge_fit import MODES, Bins, Hinge, Points
from graphfix.fitting.refit import absorb_errors
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, consumers, kind, producer
from graphfix.passes.base import Context, Curve, Fidelity, Pass
from graphfix.passes.optimize.fold_affine import CARRIERS

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds

_THREADS = 2
_FIT_SAMPLES = (16, 32)
_REFIT_SAMPLES = (24, 100)
"""The fewest and the most. Between the two, half of those given."""
_PIXELS_PER_SAMPLE = 384
_LOOK_AHEAD = 200
_WORTH_A_BRANCH = 0.003
"""The share of a layer's variance by which its error must fall. A tail seldom removes more than two thirds."""


@dataclass(frozen=True)
class SiluToLeakyRelu(Pass):
    """Replace SiLU, hard-swish, Mish, GELU and their kin, however they are spelt. Outputs change.

    `fit` uses a clip and a LeakyRelu, fitted to each channel; it costs the NPU what a plain LeakyRelu
    does, since int8 saturation is the clip. `clip` drops the LeakyRelu, and is faster and less accurate.
    `fine` adds a tail: a second, clipped copy of the convolution, for the climb back to zero left of the
    activation's dip. `fit` gives one to the layers that it serves worst. `plain` is LeakyRelu(0.1) with
    nothing fitted, for a model that will be retrained. `sites` gives single activations exactly one mode.
    After a fit, the next convolutions' weights are corrected for the part of the error that they can predict.
    """

    name = "silu-to-leaky-relu"
    fidelity = Fidelity.APPROXIMATE
    mode: Literal["fit", "fine", "clip", "plain", "keep"] = "fit"
    sites: Mapping[str, str] = field(default_factory=dict)

    def apply(self, context: Context) -> None:
        network = context.network
        found = refused_activations(context)
        context.check_sites(self.sites, [site_name(network, site) for site in found])
        chosen = [(site, self.sites.get(site_name(network, site), self.mode)) for site in found]
        hinged = [(site, mode) for site, mode in chosen if mode in MODES]
        hinges = [Hinge.typical(site.source.shape[1], site.slope, mode) for site, mode in hinged]
        before = network.copy() if hinged and context.samples else None
        if before is not None:
            fitters = site_fitters(network, [site for site, _ in hinged], context.samples)
            with ThreadPoolExecutor(_THREADS) as threads:
                hinges = list(threads.map(lambda fitter, pair: self._fit(network, fitter, *pair), fitters, hinged))
            context.curves += [_curve(network, site, hinge) for (site, _), hinge in zip(hinged, hinges, strict=True)]
        remaining = iter(hinges)
        branched = [site for (site, _), hinge in zip(hinged, hinges, strict=True) if hinge.branch_top]
        forks = [(site.source, site_name(network, site)) for site in branched]
        for site, mode in chosen:
            with context.editing(site.nodes[-1]) as build:
                if mode == "plain":
                    leaky = build.op("LeakyRelu", site.source, alpha=0.1)
                    network.replace(site.result, build.affine(leaky, round(site.slope, 4)))
                elif mode in MODES:
                    network.replace(site.result, build_hinge(build, site.source, next(remaining)))
        if before is not None:
            network.tidy()
            absorb_errors(before, network, _some(context.samples, *_REFIT_SAMPLES))
        _repeat_convolutions(network, forks)

    def _fit(self, network: Network, fitter: Fitter, site: Activation, mode: str) -> Hinge:
        hinge = fitter.fit(mode)
        if mode == "fit" and site_name(network, site) not in self.sites and fitter.miss(hinge) > 1.5 * _WORTH_A_BRANCH:
            finer = fitter.fit("fine")
            return finer if fitter.miss(hinge) - fitter.miss(finer) > _WORTH_A_BRANCH else hinge
        return hinge


def _repeat_convolutions(network: Network, forks: Sequence[tuple[Tensor, str]]) -> None:
    """A tail that has a convolution of its own needs no pass for its gain, and leaves each clip its own int8 range."""
    for source, site in forks:
        maker = producer(source)
        branches = [node for node in consumers(source) if network.provenance.origin(node) == site]
        if maker is not None and Convolution.of(maker) and len(branches) == 2:
            branches[1].inputs[0] = Builder(network, maker).like(maker, *maker.inputs)[0]
            network.edit_count += 1


def _some(samples: Sequence[Feeds], fewest: int, most: int) -> Sequence[Feeds]:
    return samples[: min(max(len(samples) // 2, fewest), most)]


def refused_activations(context: Context) -> list[Activation]:
    return [site for site in smooth_activations(context.network) if not all(map(context.is_supported, site.nodes))]


def site_name(network: Network, site: Activation) -> str:
    return network.provenance.origin(site.nodes[-1])


def build_hinge(build: Builder, source: Tensor, hinge: Hinge) -> Tensor:
    if hinge.alpha < 1:
        clipped = build.op("Clip", build.affine(source, hinge.scale, hinge.shift), float(hinge.floor))
        result, lift = build.op("LeakyRelu", clipped, alpha=float(hinge.alpha)), hinge.lift
    else:  # A clip's own bound would fix its grid, and then each Concat would have to requantize it.
        result, lift = build.op("Relu", build.affine(source, hinge.scale, hinge.shift - hinge.floor)), hinge.floor
    if hinge.branch_top:
        branch = build.op(
            "Clip", build.affine(source, hinge.branch_scale, hinge.branch_shift), 0.0, float(hinge.branch_top)
        )
        result = build.op("Add", result, branch)
    return build.affine(result, hinge.gain, hinge.gain * lift + hinge.offset)


@dataclass(frozen=True)
class Fitter:
    """What one site's fit needs, for any mode."""

    points: Points
    slope: float
    free_gain: bool
    free_offset: bool

    def fit(self, mode: str) -> Hinge:
        start = Hinge.typical(len(self.points.x), self.slope, mode)
        return hinge_fit.fit(start, self.points, free_gain=self.free_gain, free_offset=self.free_offset)

    def miss(self, hinge: Hinge) -> float:
        """The error, as a share of the activation's variance."""
        y, weight = self.points.y, self.points.weight
        mean = (weight * y).sum(axis=1, keepdims=True) / (weight.sum(axis=1, keepdims=True) + 1e-30)
        return hinge_fit.errors(hinge, self.points).sum() / ((weight * (y - mean) ** 2).sum() + 1e-30)


def site_fitters(network: Network, sites: Sequence[Activation], samples: Sequence[Feeds]) -> list[Fitter]:
    from graphfix.ir.runtime import observe, pixel_sample

    bins = [Bins(site.source.shape[1]) for site in sites]
    for seed, seen in enumerate(observe(network, [site.source.name for site in sites], _some(samples, *_FIT_SAMPLES))):
        for site, sums in zip(sites, bins, strict=True):
            sums.add(pixel_sample(seen[site.source.name], _PIXELS_PER_SAMPLE, seed))
    return [
        Fitter(sums.points(site), site.slope, *_freedom(network, site.result))
        for site, sums in zip(sites, bins, strict=True)
    ]


def _freedom(network: Network, result: Tensor) -> tuple[bool, bool]:
    """Whether a gain, and an offset, that differ by channel would fold into convolutions at no cost."""
    free_gain = free_offset = True
    for reader_kind, conv in _readers_beyond_carriers(network, result):
        free_gain &= conv is not None
        free_offset &= reader_kind == "Add" or (conv is not None and not conv.transposed and not any(conv.pads))
    return free_gain, free_offset


def _readers_beyond_carriers(network: Network, result: Tensor) -> Iterator[tuple[str, Convolution | None]]:
    pending, seen = [result], set()
    while pending:
        for reader in consumers(pending.pop()):
            if reader.name in seen:
                continue
            seen.add(reader.name)
            if len(seen) > _LOOK_AHEAD:
                yield "", None
                return
            carries = kind(reader) in CARRIERS or (only_moves(reader) and reader.op == "Slice")
            if carries:
                pending += reader.outputs
            if not carries or reader.op == "Add":
                yield kind(reader), Convolution.of(reader)


def _curve(network: Network, site: Activation, hinge: Hinge) -> Curve:
    """Of the median channel at each x."""
    x = np.linspace(-6, 6, 49)
    fitted = np.median(hinge(np.tile(x, (len(hinge.scale), 1))), axis=0)
    return Curve(site_name(network, site), x.tolist(), site(x).round(4).tolist(), fitted.round(4).tolist())
