"""Estimates the time and memory of a staged network, layer by layer."""

from collections.abc import Mapping
from dataclasses import dataclass

from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, clip_bounds, element_count, kind, macs, variables
from graphfix.ir.regions import skip_connections
from graphfix.quantize.sharing import moves_zero_point
from graphfix.targets.base import Target


@dataclass(frozen=True)
class LayerCost:
    name: str
    source: str
    op: str
    stage: str
    macs: int
    estimated_cycles: int | None
    dram_bytes: int | None
    live_bytes: int
    """Of all feature maps that exist while it runs, whole: its own, and those that wait for later layers."""


@dataclass(frozen=True)
class Profile:
    """Of the accelerator's stages. Cycles and traffic are None for a target with no cost model."""

    estimated_cycles: int | None
    dram_bytes: int | None
    peak_live_bytes: int
    skip_bytes: int
    """Of the feature maps that are held between encoder and decoder."""
    layers: list[LayerCost]

    def describe(self) -> str:
        parts = []
        if self.estimated_cycles is not None and self.dram_bytes is not None:
            parts.append(f"{self.estimated_cycles / 1e6:.2f} M cycles, {self.dram_bytes / 1e6:.1f} MB of DRAM traffic")
        parts.append(f"{self.peak_live_bytes / 1e6:.2f} MB of feature maps at the peak")
        if self.skip_bytes:
            parts.append(f"{self.skip_bytes / 1e6:.2f} MB in skip connections")
        return ", ".join(parts)


def profile(whole: Network, stages: Mapping[str, Network], target: Target) -> Profile:
    width, layers = target.backend.traits.value_bytes, []
    for name, network in stages.items():
        costs = target.cost_model(network) if target.cost_model else {}
        for node, live in zip(network.nodes, _live_elements(network), strict=True):
            cost, source = costs.get(node.name), network.provenance.origin(node)
            cycles, traffic = (cost.cycles, cost.dram_bytes) if cost else (None, None)
            layers.append(LayerCost(node.name, source, kind(node), name, macs(node), cycles, traffic, width * live))
    return Profile(
        sum(layer.estimated_cycles or 0 for layer in layers) if target.cost_model else None,
        sum(layer.dram_bytes or 0 for layer in layers) if target.cost_model else None,
        max((layer.live_bytes for layer in layers), default=0),
        width * sum(map(element_count, skip_connections(whole))),
        layers,
    )


def _live_elements(network: Network) -> list[int]:
    last_read = {tensor.name: index for index, node in enumerate(network.nodes) for tensor in variables(node)}
    live, counts = sum(map(element_count, network.inputs)), []
    for index, node in enumerate(network.nodes):
        done = {t.name: t for t in variables(node) if last_read[t.name] == index and not network.is_output(t)}
        made, freed = sum(map(element_count, node.outputs)), sum(map(element_count, done.values()))
        counts.append(live + made - freed if _works_in_place(network, node) else live + made)
        live += made - freed - sum(element_count(t) for t in node.outputs if not network.is_used(t))
    return counts


def _works_in_place(network: Network, node: Node) -> bool:
    is_view = node.op in ("Split", "Concat", "Reshape", "Transpose") or moves_zero_point(network, node)
    return is_view or clip_bounds(node) is not None or node.op == "LeakyRelu"
