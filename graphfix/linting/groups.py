"""Finds the groups of nodes that a reader thinks of as one layer, so that each is one finding."""

from dataclasses import dataclass

from graphfix.ir.activations import smooth_activations
from graphfix.ir.attention import attention_product
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, consumers, kind, producer, variables


@dataclass(frozen=True)
class NodeGroup:
    title: str
    nodes: tuple[str, ...]
    """The one that best stands for the block comes first."""


def find_groups(network: Network) -> list[NodeGroup]:
    groups = [
        NodeGroup("a smooth activation (SiLU or its kin)", tuple(node.name for node in reversed(site.nodes)))
        for site in smooth_activations(network)
    ]
    for node in network.nodes:
        if found := attention_product(network, node):
            groups.append(NodeGroup("an attention block", _attention_nodes(node, found[0])))
    return groups


def _attention_nodes(softmax: Node, product: Node) -> tuple[str, ...]:
    """The two products, and all the reshaping and scaling that touches them."""
    scores = producer(softmax.inputs[0]) if softmax is not product else None
    while scores is not None and len(variables(scores)) == 1:
        scores = producer(variables(scores)[0])
    members = {node.name: node for node in (softmax, product, scores) if node is not None}
    pending = list(members.values())
    while pending:
        node = pending.pop()
        readers = [reader for tensor in node.outputs for reader in consumers(tensor)]
        for other in [*map(producer, variables(node)), *readers]:
            if other is not None and other.name not in members and _is_plumbing(other):
                members[other.name] = other
                pending.append(other)
    return tuple(members)


def _is_plumbing(node: Node) -> bool:
    return only_moves(node) or (kind(node) in ("Add", "Mul", "Div") and len(variables(node)) == 1)
