"""Keeps what the NPU has rounded within the domain of the CPU's operators, so that none gives NaN or infinity."""

from collections.abc import Collection, Iterator

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.fragility import Domain, domain_of
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network, downstream, upstream
from graphfix.ir.nodes import Node, Tensor, clip_bounds, constant, kind, parameter, producer

_TINY = 1e-6
"""In place of a zero. A quotient by it can still be squared."""
_ABOVE_ZERO, _FROM_ZERO, _ANY = 2, 1, 0
_NEVER_ZERO = ("Exp", "Sigmoid", "Softmax", "Softplus", "Cosh")
_NEVER_NEGATIVE = ("Abs", "ReduceL1", "ReduceL2", "ReduceSumSquare", "HardSigmoid")
_KEEP_THE_SIGN = (
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "Sqrt", "Identity", "Expand", "Reciprocal"),
    *("GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool"),
)


def unguarded(network: Network, on_cpu: Collection[str]) -> list[str]:
    """The CPU's nodes whose operand may leave their domain because it was rounded."""
    limited = [(node, *found) for node in network.nodes if node.name in on_cpu and (found := domain_of(node))]
    if not limited:
        return []
    rounded = set(downstream(node for node in network.nodes if node.name not in on_cpu))
    signs = _signs(node for node in network.nodes if node.name in on_cpu)
    needed = {Domain.NOT_ZERO: _ABOVE_ZERO, Domain.POSITIVE: _ABOVE_ZERO, Domain.NOT_NEGATIVE: _FROM_ZERO}
    return [
        node.name
        for node, at, domain in limited
        if (maker := producer(node.inputs[at])) is not None and maker.name in rounded
        if not _is_guard(network, maker, node) and signs.get(node.inputs[at].name, _ANY) < needed.get(domain, np.inf)
    ]


def _is_guard(network: Network, maker: Node, node: Node) -> bool:
    return maker.op in ("Where", "Max") and network.provenance.origin(maker) == network.provenance.origin(node)


def add_guard(network: Network, node: Node) -> list[Node]:
    """Gives its nodes. It changes no value for which the node gives a finite result."""
    op, (at, domain) = Builder(network, node).op, domain_of(node) or (0, None)
    operand = node.inputs[at]
    if domain is Domain.NOT_ZERO:
        node.inputs[at] = op("Where", op("Equal", operand, 0.0), _TINY, operand)
    elif domain is Domain.POSITIVE:
        node.inputs[at] = op("Where", op("Greater", operand, 0.0), operand, _TINY)
    elif domain in (Domain.NOT_NEGATIVE, Domain.FROM_ONE):
        node.inputs[at] = op("Max", operand, float(domain is Domain.FROM_ONE))
    else:
        edge = 1.0 if domain is Domain.WITHIN_ONE else float(np.nextafter(np.float32(1), np.float32(0)))
        node.inputs[at] = op("Max", op("Min", operand, edge), -edge)
    return upstream([node.inputs[at]], frozenset([operand.name]))


def _signs(nodes: Iterator[Node]) -> dict[str, int]:
    """What is sure of each result, whatever the NPU gives."""
    known: dict[str, int] = {}

    def sign(tensor: Tensor) -> int:
        values = constant(tensor)
        return known.get(tensor.name, _ANY) if values is None else int((values > 0).all()) + int((values >= 0).all())

    for node in nodes:
        op, signs, found = kind(node), list(map(sign, node.inputs)) or [_ANY], _ANY
        is_square = (op == "Mul" and node.inputs[0] is node.inputs[1]) or (op == "Pow" and _is_even(parameter(node, 1)))
        if op in _NEVER_ZERO:
            found = _ABOVE_ZERO
        elif op in _NEVER_NEGATIVE or is_square:
            found = max(signs[0] * (op != "HardSigmoid"), _FROM_ZERO)
        elif op in _KEEP_THE_SIGN or only_moves(node):
            found = signs[0]
        elif op in ("Mul", "Div", "Min", "Concat"):
            found = min(signs)
        elif op == "Max" or (op in ("Add", "Sum") and min(signs)):
            found = max(signs)
        elif (bounds := clip_bounds(node)) and bounds[1] > 0:
            found = max(signs[0], (bounds[0] > 0) + (bounds[0] >= 0))
        known.update((tensor.name, found) for tensor in node.outputs)
    return known


def _is_even(powers: np.ndarray | None) -> bool:
    return powers is not None and not (powers % 2).any()
