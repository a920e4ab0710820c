"""Finds the CPU head: the end of the network, which no pass touches and nothing quantizes."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum

from graphfix.errors import GraphfixError
from graphfix.ir.convolution import Convolution
from graphfix.ir.elementwise import is_scalar_function
from graphfix.ir.layers import is_expectation
from graphfix.ir.network import Network, downstream, upstream
from graphfix.ir.nodes import (
    Node,
    Tensor,
    consumers,
    is_custom,
    is_feature_map,
    kind,
    per_channel,
    producer,
    split_operands,
    variables,
)
from graphfix.ir.windows import TO_NCHW, TO_NHWC

_STILL_FEATURES = (
    *("PRelu", "BatchNormalization", "Sum", "Pad", "Resize", "DepthToSpace"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
)


class HeadReason(Enum):
    """Why a node is in the head."""

    DECODES = "decodes the outputs, which int8 would harm"
    AFTER_NECK = "lies after the neck (--cut neck)"
    AFTER_TENSORS = "lies after the --cut tensors"
    INEXACT = "follows the last layers, and has no exact NPU form"
    UPSAMPLES = "upsamples the outputs, or follows that, and the CPU reads the smaller map faster"
    FRAGILE = "leads to a comparison, an arg-max or a division that its rounding would break"
    CUSTOM = "is or follows a custom operator, which calibration cannot run"


@dataclass(frozen=True)
class TensorCut:
    """The source nodes on each side of the user's tensors. Passes rename tensors, but keep track of nodes."""

    before: frozenset[str]
    after: frozenset[str]


def resolve_cut(source: Network, cut: str | Sequence[str]) -> str | TensorCut:
    """To be called before any pass."""
    if cut in ("late", "neck"):
        return str(cut)
    tensors = _named_tensors(source, [cut] if isinstance(cut, str) else cut)
    after = downstream(reader for tensor in tensors for reader in consumers(tensor))
    return TensorCut(frozenset(node.name for node in upstream(tensors)), frozenset(after))


def find_head(network: Network, cut: str | TensorCut) -> dict[str, HeadReason]:
    """The names of the head's nodes, each with the reason that it is there."""
    layers = _layers(network)
    before_a_layer = {node.name for node in upstream([layer.outputs[0] for layer in layers])}
    decoding = [n for n in network.nodes if n.name not in before_a_layer and not _still_features(n)]
    head = dict.fromkeys(downstream(decoding), HeadReason.DECODES)
    if cut == "neck":
        head = dict.fromkeys(downstream(_branch_starts(layers)), HeadReason.AFTER_NECK) | head
    elif isinstance(cut, TensorCut):
        after = downstream(node for node in network.nodes if network.provenance.origin(node) in cut.after)
        head = dict.fromkeys(after, HeadReason.AFTER_TENSORS) | head
        for node in upstream([n.outputs[0] for n in network.nodes if network.provenance.origin(n) in cut.before]):
            head.pop(node.name, None)
    custom = downstream(filter(is_custom, network.nodes))
    return head | dict.fromkeys(custom, HeadReason.CUSTOM)


def split_at_head(network: Network, head: Collection[str]) -> tuple[Network, Network]:
    """The body and the head. Inputs and constants that are outputs too pass through the head."""
    in_head = [node for node in network.nodes if node.name in head]
    body = network.extract([node for node in network.nodes if node.name not in head])
    return body, network.extract(in_head, [t for t in network.outputs if not t.inputs or t.inputs[0].name in head])


def _layers(network: Network) -> list[Node]:
    """The convolutions, but for last ones that only take the expectation of a Softmax."""
    convs = [node for node in network.nodes if Convolution.of(node)]
    has_successor = {node.name for node in upstream([conv.inputs[0] for conv in convs])}
    return [conv for conv in convs if conv.name in has_successor or not is_expectation(conv)]


def _still_features(node: Node) -> bool:
    """Whether a node after the last convolution still gives values of one kind, which one scale suits."""
    result = node.outputs[0]
    if not all(map(is_feature_map, [*variables(node), result])):
        return False
    if kind(node) in ("Sigmoid", "Exp"):  # Inside an activation, yes; as a score or a size, no.
        return any(len(variables(reader)) == 2 or reader.op in ("Add", "Log") for reader in _inner_readers(node))
    if kind(node) == "Transpose":
        perm = list(node.attrs.get("perm", ()))
        if producer(node.inputs[0]) is None:
            return perm == TO_NCHW
        return perm == TO_NHWC and not result.outputs
    if kind(node) in ("Add", "Sub") and (operands := split_operands(node)):
        return per_channel(operands[1], operands[0]) is not None
    return kind(node) in _STILL_FEATURES or is_scalar_function(node)


def _inner_readers(node: Node) -> list[Node]:
    """The readers that could still be part of one activation with this node."""
    readers = consumers(node.outputs[0])
    return [r for r in readers if kind(r) == "Mul"] if node.op == "Sigmoid" else readers


def _named_tensors(network: Network, names: Sequence[str]) -> list[Tensor]:
    tensors = network.tensors()
    for name in names:
        if name not in tensors:
            close = difflib.get_close_matches(name, tensors, 3)
            hint = f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
            raise GraphfixError(f"--cut: the model has no tensor {name!r}{hint}")
    return [tensors[name] for name in names]


def _branch_starts(layers: list[Node]) -> list[Node]:
    """The first convolution of each plain chain that leads to an output: where the neck ends."""
    names = {layer.name for layer in layers}

    def neighbours(layer: Node, *, before: bool) -> list[Node]:
        found, seen, pending = {}, set(), [layer]
        while pending:
            node = pending.pop()
            tensors = variables(node) if before else node.outputs
            for other in (n for tensor in tensors for n in (tensor.inputs if before else tensor.outputs)):
                if other.name in names:
                    found[other.name] = other
                elif other.name not in seen:
                    seen.add(other.name)
                    pending.append(other)
        return list(found.values())

    has_successor = {node.name for node in upstream([layer.inputs[0] for layer in layers])}
    starts = []
    for start in (layer for layer in layers if layer.name not in has_successor):
        while len(earlier := neighbours(start, before=True)) == 1:
            previous = earlier[0]
            same_size = previous.inputs[0].shape[2:] == start.outputs[0].shape[2:]
            # The convolution that merges several others is the neck's last.
            is_alone = len(neighbours(previous, before=False)) <= 1 and len(neighbours(previous, before=True)) == 1
            if not (same_size and is_alone):
                break
            start = previous
        starts.append(start)
    return starts
