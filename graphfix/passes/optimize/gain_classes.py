"""Finds the channels that must share a gain, and rebuilds a network with gains on them.

A convolution or a constant Mul can make any gain, and undo any. Between those, a gain passes through every operator
that is linear, or linear on each side of zero. Any other must see its tensors unchanged, so their classes are fixed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.channels import ChannelLabels, Role, connected, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.gates import is_product, signal_and_gate
from graphfix.ir.nodes import Node, Tensor, element_count, is_feature_map, kind, per_channel, split_operands, variables
from graphfix.passes.base import Context

_PASS_A_GAIN_ON = (
    *("Relu", "LeakyRelu", "PRelu", "Add", "Sub", "Sum", "Max", "Min", "Identity", "Reshape", "Resize"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "Concat", "Split", "Gather"),
)


@dataclass(frozen=True)
class GainClasses:
    labels: dict[str, np.ndarray]
    """For each feature map, the class of each channel."""
    is_fixed: np.ndarray
    """By class."""

    @classmethod
    def of(cls, context: Context) -> GainClasses:
        network = context.network
        labels, joined, fixed = ChannelLabels(), [], [*network.inputs, *network.outputs]
        labels.start(network.inputs)
        for node in network.nodes:
            labels.start(node.outputs)
            carried = _carried_operands(node)
            if gate := small_gate(context, node):
                fixed.append(gate)
            elif carried:
                results = np.concatenate([labels[tensor.name] for tensor in node.outputs[: _parts(node)]])
                joined += [(results, source) for source in _sources(node, [labels[t.name] for t in carried])]
                joined += [(results, labels[tensor.name]) for tensor in node.outputs[_parts(node) :]]
                fixed += [tensor for tensor in variables(node) if all(tensor is not each for each in carried)]
            elif not makes_any_gain(node):
                fixed += [*variables(node), *node.outputs]
        classes, is_fixed = connected(labels.count, joined), np.zeros(labels.count, bool)
        labels.update({name: classes[own] for name, own in labels.items()})
        for tensor in fixed:
            is_fixed[labels.get(tensor.name, [])] = True
        return cls(labels, is_fixed)


def constant_factor(node: Node | None) -> np.ndarray | None:
    """For each channel, if this is a Mul of a feature map by a constant."""
    operands = split_operands(node) if node is not None and kind(node) == "Mul" else None
    return per_channel(operands[1], operands[0]) if operands and is_feature_map(operands[0]) else None


def makes_any_gain(node: Node) -> bool:
    conv = Convolution.of(node)
    return constant_factor(node) is not None if conv is None else not conv.only_copies


def small_gate(context: Context, node: Node) -> Tensor | None:
    """One number a channel, as in squeeze-excite, that the target does not multiply by as it is.

    A factor on it costs next to nothing, and gives the product any gain.
    """
    if kind(node) != "Mul" or len(variables(node)) != 2 or role(node) is Role.OPAQUE or context.is_supported(node):
        return None
    gate, image = sorted(node.inputs, key=element_count)
    return gate if list(gate.shape[2:]) == [1, 1] and element_count(gate) < element_count(image) else None


def _carried_operands(node: Node) -> list[Tensor]:
    """Those whose gains the results have too."""
    operands = variables(node)
    if role(node) is Role.OPAQUE or makes_any_gain(node):
        return []
    if conv := Convolution.of(node):
        return operands if (_inputs_read(conv).sum(axis=1) == 1).all() else []
    if is_product(node) and operands[0] is not operands[1]:
        return [signal_and_gate(node)[0]]
    has_other_constant = node.op in ("Sum", "Max", "Min") and len(operands) < len(node.inputs)
    fills = node.op == "Resize" and node.attrs.get("extrapolation_value")
    return operands if kind(node) in _PASS_A_GAIN_ON and not has_other_constant and not fills else []


def _inputs_read(conv: Convolution) -> np.ndarray:
    """[outputs, inputs of a group]."""
    return np.asarray(conv.weights.any(axis=(2, 3)))


def _parts(node: Node) -> int:
    """How many of its outputs share out the channels. Any others repeat them."""
    return len(node.outputs) if role(node) is Role.SPLITS else 1


def _sources(node: Node, operands: list[np.ndarray]) -> list[np.ndarray]:
    """The labels that each channel of the result comes from."""
    if conv := Convolution.of(node):
        firsts = np.arange(conv.output_count) // (conv.output_count // conv.group) * conv.weights.shape[1]
        return [operands[0][firsts + _inputs_read(conv).argmax(axis=1)]]
    if role(node) is Role.GATHERS:
        return [operands[0][node.inputs[1].values]]
    return [np.concatenate(operands)] if role(node) is Role.CONCATENATES else operands


def apply_gains(context: Context, gains: Mapping[str, np.ndarray]) -> None:
    """`gains` are by tensor, and agree within each class."""
    network, scaled = context.network, dict[str, Tensor]()
    replaced = []
    for node in list(network.nodes):
        if any(tensor.name in gains for tensor in [*node.inputs, *node.outputs]):
            inputs = [scaled.get(tensor.name, tensor) for tensor in node.inputs]
            for old, new in zip(node.outputs, _rebuilt(context, node, inputs, gains), strict=True):
                if old.name in gains:
                    scaled[old.name] = new
                else:
                    replaced.append((old, new))
            context.rewritten.append(network.provenance.origin(node))
    for old, new in replaced:
        network.replace(old, new)


def _rebuilt(context: Context, node: Node, inputs: list[Tensor], gains: Mapping[str, np.ndarray]) -> list[Tensor]:
    build, gate = Builder(context.network, node), small_gate(context, node)
    source, result = next(tensor for tensor in variables(node) if tensor is not gate), node.outputs[0]
    before, after = (gains.get(tensor.name, np.ones(tensor.shape[1])) for tensor in (source, result))
    place = next(index for index, tensor in enumerate(node.inputs) if tensor is source)
    if (conv := Convolution.of(node)) and makes_any_gain(node):
        weights = conv.weights / conv.over_inputs(before) * after[:, None, None, None]
        return [replace(conv, weights=weights, bias=conv.offsets * after).apply(build, inputs[0])]
    if (factor := constant_factor(node)) is not None:
        factor = factor * after / before
        return [inputs[place] if np.allclose(factor, 1, rtol=1e-6, atol=0) else build.affine(inputs[place], factor)]
    if gate is not None:
        inputs[1 - place] = build.affine(gate, after / before)
    if node.op in ("Add", "Sub") and (operands := split_operands(node)):
        inputs[1 - place] = build.constant(operands[1] * after.reshape(1, -1, 1, 1))
    return build.like(node, *inputs)
