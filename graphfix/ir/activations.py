"""Finds smooth rectifiers (SiLU, hard-swish, Mish, GELU...) by what they compute, in any spelling."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.elementwise import evaluate, is_scalar_function
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, consumers, is_feature_map, producer, variables

SIGMOID_IS_FLAT = 6.3
"""Beyond it, an int8 sigmoid no longer changes."""
_LONGEST_SPELLING = 16
_FAR = np.array([-40.0, -30.0, 30.0, 40.0])


@dataclass(frozen=True)
class Activation:
    """`nodes` compute `result` from `source` alone. It is flat far below zero and rises at `slope` far above."""

    source: Tensor
    result: Tensor
    nodes: list[Node]
    slope: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return evaluate(self.nodes, self.source, values)


def smooth_activations(network: Network) -> list[Activation]:
    """In execution order. One that only feeds the inside of another, as Softplus does in Mish, is left out."""
    position = {node.name: index for index, node in enumerate(network.nodes)}
    found: list[Activation] = []
    inside: set[str] = set()
    read_inside: set[str] = set()
    for node in reversed(network.nodes):
        result = node.outputs[0]
        is_private = not network.is_output(result) and all(reader.name in inside for reader in consumers(result))
        if node.name in read_inside and is_private:
            inside.add(node.name)
        elif _may_end_one(node) and (activation := _ending_at(result, position)):
            found.append(activation)
            inside.add(node.name)
            read_inside.update(inner.name for inner in activation.nodes)
    return found[::-1]


def _may_end_one(node: Node) -> bool:
    """A last constant factor belongs to the activation, as in GELU; other linear steps come after it."""
    is_sum = node.op in ("Add", "Sub") and len(variables(node)) == 2
    return is_scalar_function(node) and (is_sum or node.op in ("Mul", "Div") or not _is_piecewise_linear(node))


def _is_piecewise_linear(node: Node) -> bool:
    if node.op in ("Mul", "Div"):
        return len(variables(node)) == 1
    return node.op in ("Add", "Sub", "Neg", "Max", "Min", "Abs", "Relu", "LeakyRelu", "Clip", "HardSigmoid")


def _ending_at(result: Tensor, position: dict[str, int]) -> Activation | None:
    """Walk up, latest node first, and test each point where all paths meet in one tensor."""
    frontier, nodes = {result.name: result}, list[Node]()
    while len(nodes) < _LONGEST_SPELLING:
        makers = [maker for tensor in frontier.values() if (maker := producer(tensor)) is not None]
        node = max(makers, key=lambda maker: position[maker.name], default=None)
        if node is None or not is_scalar_function(node) or not all(map(is_feature_map, variables(node))):
            return None
        nodes.insert(0, node)
        del frontier[node.outputs[0].name]
        frontier.update({tensor.name: tensor for tensor in variables(node)})
        if len(frontier) == 1 and not all(map(_is_piecewise_linear, nodes)):
            source = next(iter(frontier.values()))
            far = evaluate(nodes, source, _FAR)
            below, above = (far[1] - far[0]) / 10, (far[3] - far[2]) / 10
            is_straight = abs(far[3] - above * _FAR[3]) < 3 * above
            if np.isfinite(far).all() and above > 1e-3 and abs(below) < 1e-3 * above and is_straight:
                return Activation(source, result, nodes, float(above))
    return None
