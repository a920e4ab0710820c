"""Which of the CPU's nodes a C library could not have."""

from collections.abc import Collection

from graphfix.backends.cpu.spelling import library_refusals
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node
from graphfix.targets.base import Target


def not_deployable(network: Network, on_cpu: Collection[str], target: Target) -> list[tuple[Node, str]]:
    """Each with the reason. Only an int8 target has a library."""
    if target.backend.traits.value_bytes > 1:
        return []
    nodes = {node.name: node for node in network.nodes if node.name in on_cpu}
    return [(nodes[name], why) for name, why in library_refusals(network, nodes.values()).items()]
