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

_SAMPLES = 32
_PIXELS_PER_SAMPLE = 512
_STORED_VALUES = 2**27
_LOOK_AHEAD = 200


@dataclass(frozen=True)
class SiluToLeakyRelu(Pass):
    """Replace SiLU, hard-swish, Mish, GELU and their kin, however they are spelt. Outputs change.

    `fit` uses a clip and a LeakyRelu, fitted to each channel; it costs the NPU what a plain LeakyRelu
    does, since int8 saturation is the clip. `clip` drops the LeakyRelu, and is faster and less accurate.
    `plain` is LeakyRelu(0.1) with nothing fitted, for a model that will be retrained. Layers are fitted
    in order, each on what the layers fitted before it really give, so errors do not pile up.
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
        hinges = _fit_in_order(context, sites, starts) if is_fitted else starts
        for site, hinge in zip(sites, hinges, strict=True):
            with context.editing(site.nodes[-1]) as build:
                if self.mode == "plain":
                    result = build.affine(build.op("LeakyRelu", site.source, alpha=0.1), round(site.slope, 4))
                else:
                    context.curves += [_curve(network, site, hinge)] if is_fitted else []
                    result = _build(build, site.source, hinge)
                network.replace(site.result, result)


def _build(build: Builder, source: Tensor, hinge: Hinge) -> Tensor:
    result = build.op("Clip", build.affine(source, hinge.scale, hinge.shift), float(hinge.floor))
    if hinge.alpha < 1:
        result = build.op("LeakyRelu", result, alpha=float(hinge.alpha))
    return build.affine(result, hinge.gain, hinge.gain * hinge.lift + hinge.offset)


def _fit_in_order(context: Context, sites: list[Activation], starts: list[Hinge]) -> list[Hinge]:
    from graphfix.ir.runtime import observe
    from graphfix.ir.stepper import Stepper, affordable_samples, pixel_sample

    network = context.network
    samples = context.samples[: affordable_samples(network, _SAMPLES)]
    channels = sum(site.source.shape[1] for site in sites)
    pixels = min(_PIXELS_PER_SAMPLE, _STORED_VALUES // (channels * len(samples)) + 1)
    names = [site.result.name for site in sites]
    reference = context.reference
    teacher = reference if reference is not None and set(names) <= reference.tensors().keys() else network
    targets: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for seed, seen in enumerate(observe(teacher, names, samples)):
        for name in names:
            targets[name].append(pixel_sample(seen[name], pixels, seed))

    stepper, hinges = Stepper(network, samples), {}
    waiting = {site.nodes[-1].name: (site, start) for site, start in zip(sites, starts, strict=True)}
    first_nodes: dict[str, list[str]] = {}
    position = {node.name: index for index, node in enumerate(network.nodes)}
    for key, (site, _) in waiting.items():
        first_nodes.setdefault(min((node.name for node in site.nodes), key=position.__getitem__), []).append(key)
    inner = _inner_nodes(network, sites)
    for node in network.nodes[: max(position[key] for key in waiting) + 1]:
        for site, start in (waiting[key] for key in first_nodes.get(node.name, ())):
            inputs = stepper.values[site.source.name]
            x = np.concatenate([pixel_sample(values, pixels, seed) for seed, values in enumerate(inputs)], axis=1)
            y = np.concatenate(targets.pop(site.result.name), axis=1)
            free_gain, free_offset = _freedom(network, site.result)
            hinge = hinge_fit.fit(start, Bins.of(x, y), free_gain=free_gain, free_offset=free_offset)
            hinges[site.result.name] = hinge
            stepper.values[site.result.name] = [_apply(hinge, values) for values in inputs]
        stepper.step(node, skip=node.name in inner)
    return [hinges[name] for name in names]


def _apply(hinge: Hinge, values: np.ndarray) -> np.ndarray:
    """`hinge` on a whole feature map, in place and in float32, where the time goes."""

    def column(vector: np.ndarray) -> np.ndarray:
        return vector.astype(np.float32)[:, None, None]

    result = values * column(hinge.scale)
    result += column(hinge.shift)
    np.maximum(result, np.float32(hinge.floor), out=result)
    np.maximum(result, result * np.float32(hinge.alpha), out=result)
    result *= column(hinge.gain)
    result += column(hinge.gain * hinge.lift + hinge.offset)
    return result


def _inner_nodes(network: Network, sites: list[Activation]) -> set[str]:
    """The activations' nodes that nothing will read once they are replaced."""
    inner = {site.nodes[-1].name for site in sites}
    for site in sites:
        for node in reversed(site.nodes[:-1]):
            if all(reader.name in inner for reader in consumers(node.outputs[0])):
                inner.add(node.name)
    return inner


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
