"""A *fragile* node turns a small change of its operand into a large one: it compares, picks the largest or divides."""

from collections.abc import Iterator
from enum import Enum

import numpy as np

from graphfix.ir.activations import smooth_activations
from graphfix.ir.attention import attention_product
from graphfix.ir.layers import is_layer
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, Tensor, constant, element_count, is_custom, kind, parameter, variables

_STEPS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Sign", "Floor", "Ceil", "Round", "Hardmax")


class Domain(Enum):
    NOT_ZERO = "not zero"
    POSITIVE = "positive"
    NOT_NEGATIVE = "not negative"
    WITHIN_ONE = "from -1 to 1"
    INSIDE_ONE = "between -1 and 1"
    FROM_ONE = "1 or more"


_DOMAINS = {
    **dict.fromkeys(("Div", "Mod"), (1, Domain.NOT_ZERO)),
    **dict.fromkeys(("Asin", "Acos"), (0, Domain.WITHIN_ONE)),
    **dict.fromkeys(("Log", "ReduceLogSum"), (0, Domain.POSITIVE)),
    "Reciprocal": (0, Domain.NOT_ZERO),
    "Sqrt": (0, Domain.NOT_NEGATIVE),
    "Atanh": (0, Domain.INSIDE_ONE),
    "Acosh": (0, Domain.FROM_ONE),
}


def domain_of(node: Node) -> tuple[int, Domain] | None:
    """Which operand it limits, and to what, if that is computed."""
    found = _DOMAINS.get(kind(node))
    if kind(node) == "Pow" and (powers := parameter(node, 1)) is not None:
        domains = {(1, 0): Domain.NOT_ZERO, (0, 1): Domain.NOT_NEGATIVE, (1, 1): Domain.POSITIVE}
        domain = domains.get((bool((powers < 0).any()), bool((powers % 1).any())))
        found = (0, domain) if domain else None
    is_float = found and node.inputs[found[0]].dtype == np.float32 and constant(node.inputs[found[0]]) is None
    return found if is_float else None


def is_pick(node: Node) -> bool:
    """Whether its last output holds the places of the largest values, or of the least."""
    return kind(node) in ("ArgMax", "ArgMin") or (kind(node) == "MaxPool" and any(t.name for t in node.outputs[1:]))


def fragile_nodes(network: Network) -> Iterator[Node]:
    found = [node for node in network.nodes if _is_fragile(network, node)]
    replaced = {node.name for each in smooth_activations(network) for node in each.nodes} if found else ()
    for node in found:
        is_sized = all(element_count(tensor) for tensor in [*variables(node), node.outputs[-1]])
        if is_sized and node.name not in replaced and not any(map(is_custom, upstream(node.outputs))):
            yield node


def leads_to_a_fragile_node(network: Network, tensor: Tensor) -> bool:
    """Before any further layer."""
    pending, seen = list(tensor.outputs), set()
    for node in pending:  # Grows on the way.
        if node.name not in seen and not is_layer(node):
            seen.add(node.name)
            pending += [reader for result in node.outputs if result.name for reader in result.outputs]
            if _is_fragile(network, node):
                return True
    return False


def _is_fragile(network: Network, node: Node) -> bool:
    if not any(tensor.dtype == np.float32 for tensor in variables(node)):
        return False
    if is_pick(node):  # A detector also picks a class where there is no object, and any will do there.
        return not network.provenance.scores_objects
    return kind(node) in _STEPS or (domain_of(node) is not None and not attention_product(network, node))
