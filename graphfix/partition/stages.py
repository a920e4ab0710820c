"""Cuts a placed network into the separate networks that a build holds."""

from __future__ import annotations

from dataclasses import dataclass

from graphfix.ir.network import Network
from graphfix.partition.placement import Device, Placement


@dataclass(frozen=True)
class Stage:
    name: str
    """The stem of its files: npu, npu_1..., cpu_1..., and head for a last CPU stage."""
    device: Device
    """Here "npu" stands for any accelerator."""
    network: Network


def cut_into_stages(network: Network, placement: Placement, accelerator: str = "npu") -> list[Stage]:
    parts = list(placement.stages)
    passed_through = [tensor for tensor in network.outputs if not tensor.inputs]
    if passed_through and (not parts or parts[-1][0] == "npu"):
        parts.append(("cpu", []))
    stages, counts = [], {"npu": 0, "cpu": 1}
    for index, (device, nodes) in enumerate(parts):
        part = network.extract(nodes)
        name = f"{accelerator if device == 'npu' else device}_{counts[device]}".removesuffix("_0")
        counts[device] += 1
        if device == "cpu" and index == len(parts) - 1:
            name, part = "head", network.extract(nodes, [*part.outputs, *passed_through])
        stages.append(Stage(name, device, part))
    return stages
