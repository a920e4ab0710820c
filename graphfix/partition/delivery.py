"""The stages that a build holds: those of the partitioner, less the conversions that the NPU's ports make needless."""

from dataclasses import dataclass, replace

from graphfix.ir.byte_inputs import ByteInput, byte_inputs
from graphfix.ir.stage import Stage
from graphfix.partition.rewriting import Staged
from graphfix.targets.base import Target


@dataclass(frozen=True)
class Delivery:
    stages: list[Stage]
    byte_inputs: dict[str, ByteInput]
    """No stage computes these. A port that reads one takes the model's input instead."""


def delivery(staged: Staged, target: Target) -> Delivery:
    network, is_int8 = staged.network, target.backend.traits.value_bytes == 1
    tensors = network.tensors()
    direct = {
        name: each
        for name, each in (byte_inputs(network) if is_int8 else {}).items()
        if not network.is_output(tensors[name])
        and all(node.name in staged.reasons for node in each.nodes)
        and all(
            reader.name not in staged.reasons and not (each.is_transposed and reader.op == "Transpose")
            for reader in tensors[name].outputs
        )
    }
    needless, stages = {node.name for each in direct.values() for node in each.nodes}, []
    for stage in staged.stages:
        kept = [node for node in stage.network.nodes if node.name not in needless]
        if len(kept) == len(stage.network.nodes):
            stages.append(stage)
        elif kept:
            outputs = [tensor for tensor in stage.network.outputs if tensor.name not in direct]
            stages.append(replace(stage, network=stage.network.extract(kept, outputs)))
    return Delivery(stages, direct)
