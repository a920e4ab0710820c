"""Leaves a last upsampling to the CPU, where that spares it the reading of many times as many bytes."""

from collections.abc import Collection

from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, downstream, upstream
from graphfix.ir.nodes import kind, variables
from graphfix.partition.frame_steps import cpu_milliseconds, value_count
from graphfix.partition.head import HeadReason
from graphfix.targets.host import MS_PER_CALL, HandOver


def last_upsampling(network: Network, head: Collection[str], hand_over: HandOver) -> dict[str, HeadReason]:
    """Those nodes and all that follows. A saving below the cost of a call is within the estimate's error."""
    layers = [node.outputs[0] for node in network.nodes if node.name not in head and Convolution.of(node)]
    before, on_cpu = {node.name for node in upstream(layers)}, set(head)
    for node in reversed(network.nodes if layers else []):
        if kind(node) == "Resize" and node.name not in before and node.name not in on_cpu:
            more = on_cpu.union(downstream([node]))
            if _milliseconds(network, more, hand_over) < _milliseconds(network, on_cpu, hand_over) - MS_PER_CALL:
                on_cpu = more
    return dict.fromkeys(sorted(on_cpu.difference(head)), HeadReason.UPSAMPLES)


def _milliseconds(network: Network, head: Collection[str], hand_over: HandOver) -> float:
    nodes = [node for node in network.nodes if node.name in head]
    needed = [*network.outputs, *(tensor for node in nodes for tensor in variables(node))]
    read = {tensor.name: tensor for tensor in needed if tensor.inputs and tensor.inputs[0].name not in head}.values()
    return hand_over.reading(value_count(read)) + cpu_milliseconds(read, nodes)
