"""Finds the smooth activations that a target refuses, and measures what their fits need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from graphfix.fitting.activations.base import FitProblem
from graphfix.fitting.activations.distribution import Bins
from graphfix.ir.activations import Activation, smooth_activations
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.gates import is_product
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, consumers, kind
from graphfix.passes.base import Context
from graphfix.passes.optimize.fold_affine import CARRIERS
from graphfix.passes.trials import Trials

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds

_SAMPLES = (16, 32)
_PIXELS_PER_SAMPLE = 384
_LOOK_AHEAD = 200
_IN_A_GATED_ACTIVATION = ("Mul", "Div", "Add", "Sub", "Sigmoid", "HardSigmoid", "Clip", "Relu")


def refused_activations(context: Context) -> list[Activation]:
    return [site for site in smooth_activations(context.network) if not all(map(context.is_supported, site.nodes))]


def can_stay_exact(context: Context, site: Activation) -> bool:
    """Whether it is x times one gate of x, as SiLU and hard-swish are, and the target takes that product."""
    ops = [node.op for node in site.nodes]
    products = sum(map(is_product, site.nodes)) + ops.count("HardSwish") + ops.count("Swish")
    if products != 1 or not set(ops) <= {*_IN_A_GATED_ACTIVATION, "HardSwish", "Swish"}:
        return False

    def gated(build: Builder, x: Tensor) -> Tensor:
        return build.op("Mul", x, build.op("Sigmoid" if ops == ["Sigmoid", "Mul"] else "Relu", x))

    return Trials(context.network, context.broken_rules).accepts(site.source.shape, gated)


def site_name(network: Network, site: Activation) -> str:
    return network.provenance.origin(site.nodes[-1])


def half_of(samples: Sequence[Feeds], fewest: int, most: int) -> Sequence[Feeds]:
    return samples[: min(max(len(samples) // 2, fewest), most)]


def fit_problems(network: Network, sites: Sequence[Activation], samples: Sequence[Feeds]) -> list[FitProblem]:
    from graphfix.ir.runtime import observe, pixel_sample

    bins = [Bins(site.source.shape[1]) for site in sites]
    for seed, seen in enumerate(observe(network, [site.source.name for site in sites], half_of(samples, *_SAMPLES))):
        for site, sums in zip(sites, bins, strict=True):
            sums.add(pixel_sample(seen[site.source.name], _PIXELS_PER_SAMPLE, seed))
    return [
        FitProblem(sums.points(site), *_freedom(network, site.result)) for site, sums in zip(sites, bins, strict=True)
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
