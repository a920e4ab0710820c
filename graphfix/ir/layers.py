"""Tells a network's layers, which have learned weights, from the products that only decode its outputs."""

from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import CONVOLUTIONS, MATRIX_PRODUCTS, Node, Tensor, has_constant_parameters, kind, producer

_WIDEST_DECODING_MATRIX = 8
"""Such as the one that turns a box's centre and size into its corners."""


def is_expectation(conv: Node) -> bool:
    """Whether it only weighs the bins of a Softmax, as a detector does to find a distance."""
    weights, maker = conv.inputs[1].shape or [0], producer(conv.inputs[0])
    while maker is not None and only_moves(maker):
        maker = producer(maker.inputs[0])
    return kind(maker) == "Softmax" and weights[0] == conv.attrs.get("group", 1) and set(weights[2:]) == {1}


def is_layer(node: Node) -> bool:
    """With any number of axes."""
    if kind(node) not in (*CONVOLUTIONS, *MATRIX_PRODUCTS) or not has_constant_parameters(node):
        return False
    if kind(node) in CONVOLUTIONS:
        return not is_expectation(node)
    sides = node.inputs[1].shape
    return len(sides) == 2 and sides[1] > 1 and max(sides) > _WIDEST_DECODING_MATRIX


def up_to_the_last_layers(network: Network) -> list[Node]:
    results: list[Tensor] = [node.outputs[0] for node in network.nodes if is_layer(node)]
    return upstream(results)
