"""Cuts a placed network into the separate networks that a build holds."""

from graphfix.ir.network import Network
from graphfix.ir.stage import Stage
from graphfix.partition.placement import Placement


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
