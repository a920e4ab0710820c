"""Replaces SiLU and the other smooth rectifiers with a fitted clip and LeakyRelu."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, consumers, kind
from graphfix.passes import hinge_fit
from graphfix.passes.base import Context, Curve, Fidelity, Pass
from graphfix.passes.fold_affine import CARRIERS
from graphfix.passes.hinge_fit import Bins, Hinge
from graphfix.passes.refit import absorb_errors

_FIT_SAMPLES = 24
_REFIT_SAMPLES = 32
_PIXELS_PER_SAMPLE = 256
_LOOK_AHEAD = 200


@dataclass(frozen=True)
class SiluToLeakyRelu(Pass):
    """Replace SiLU, hard-swish, Mish, GELU and their kin, however they are spelt. Outputs change.

    `fit` uses a clip and a LeakyRelu, fitted to each channel; it costs the NPU what a plain LeakyRelu
    does, since int8 saturation is the clip. `clip` drops the LeakyRelu, and is faster and less accurate.
    `plain` is LeakyRelu(0.1) with nothing fitted, for a model that will be retrained. After a fit, the
    next convolutions' weights are corrected for the part of the error that they can predict.
    """

    name = "silu-to-leaky-relu"
    fidelity = Fidelity.APPROXIMATE
    mode: Literal["fit", "clip", "plain", "keep"] = "fit"

    def apply(self, context: Context) -> None:
        network = context.network
        sites = [] if self.mode == "keep" else smooth_activations(network)
        sites = [site for site in sites if not all(map(context.is_supported, site.nodes))]
        starts = [Hinge.typical(site.source.shape[1], site.slope, leaky=self.mode == "fit") for site in sites]
        is_fitted = bool(sites and context.samples) and self.mode != "plain"
        hinges = _fit(context, sites, starts) if is_fitted else starts
        before = network.copy() if is_fitted else None
        for site, hinge in zip(sites, hinges, strict=True):
            with context.editing(site.nodes[-1]) as build:
                if self.mode == "plain":
                    result = build.affine(build.op("LeakyRelu", site.source, alpha=0.1), round(site.slope, 4))
                else:
                    context.curves += [_curve(network, site, hinge)] if is_fitted else []
                    result = _build(build, site.source, hinge)
                network.replace(site.result, result)
        if before is not None:
            network.tidy()
            absorb_errors(before, network, context.samples[:_REFIT_SAMPLES])


def _build(build: Builder, source: Tensor, hinge: Hinge) -> Tensor:
    result = build.op("Clip", build.affine(source, hinge.scale, hinge.shift), float(hinge.floor))
    if hinge.alpha < 1:
        result = build.op("LeakyRelu", result, alpha=float(hinge.alpha))
    return build.affine(result, hinge.gain, hinge.gain * hinge.lift + hinge.offset)


def _fit(context: Context, sites: list[Activation], starts: list[Hinge]) -> list[Hinge]:
    from graphfix.ir.runtime import observe, pixel_sample

    network = context.network
    bins = [Bins(site.source.shape[1]) for site in sites]
    for seed, seen in enumerate(observe(network, [site.source.name for site in sites], context.samples[:_FIT_SAMPLES])):
        for site, sums in zip(sites, bins, strict=True):
            sums.add(pixel_sample(seen[site.source.name], _PIXELS_PER_SAMPLE, seed))
    hinges = []
    for site, start, sums in zip(sites, starts, bins, strict=True):
        free_gain, free_offset = _freedom(network, site.result)
        hinges.append(hinge_fit.fit(start, sums.points(site), free_gain=free_gain, free_offset=free_offset))
    return hinges


def _freedom(network: Network, result: Tensor) -> tuple[bool, bool]:
    """Whether a gain, and an offset, that differ by channel would fold into convolutions at no cost."""
    free_gain = free_offset = True
    for reader_kind, conv in _readers_beyond_carriers(network, result):
        free_gain &= conv is not None
        free_offset &= reader_kind == "Add" or (conv is not None and not conv.transposed and not any(conv.pads))
    return free_gain, free_offset


def _readers_beyond_carriers(network: Network, result: Tensor) -> Iterator[tuple[str, Filter | None]]:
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
                yield kind(reader), Filter.of(reader)


def _curve(network: Network, site: Activation, hinge: Hinge) -> Curve:
    """Of the median channel at each x."""
    x = np.linspace(-6, 6, 49)
    fitted = np.median(hinge(np.tile(x, (len(hinge.scale), 1))), axis=0)
    return Curve(network.ledger.origin(site.nodes[-1]), x.tolist(), site(x).round(4).tolist(), fitted.round(4).tolist())
