"""Removes Gathers of channels, which shuffles and slices leave behind."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.affine import Affine
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, axis_of, consumers, is_feature_map, kind, parameter, producer
from graphfix.passes.base import Context, Fidelity, Pass, sweep_until_stable

_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh")


@dataclass(frozen=True)
class FoldGather(Pass):
    """Turn each Gather of channels into a Split, or fold it into the convolutions around it.

    What neither absorbs, such as the half of a shuffle that goes straight to a Concat, becomes a
    1x1 Conv that only copies channels.
    """

    name = "fold-gather"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        sweep_until_stable(context, ["Gather"], _visit)


def _channels(node: Node) -> np.ndarray | None:
    if kind(node) != "Gather" or not is_feature_map(node.inputs[0]) or axis_of(node) != 1:
        return None
    indices = parameter(node, 1)
    return None if indices is None or indices.ndim != 1 else indices % node.inputs[0].shape[1]


def _visit(context: Context, node: Node) -> None:
    channels = _channels(node)
    if channels is None:
        return
    network, source, result = context.network, node.inputs[0], node.outputs[0]
    with context.editing(node) as build:
        siblings = []
        for other in consumers(source):
            taken = _channels(other)
            if other is not node and taken is not None and np.array_equal(taken, channels):
                network.replace(other.outputs[0], result)
            elif taken is not None:
                siblings.append((taken, other.outputs[0]))
        siblings.sort(key=lambda sibling: sibling[0][0])
        if np.array_equal(np.concatenate([taken for taken, _ in siblings]), np.arange(source.shape[1])):
            parts = build.split(source, 1, [len(taken) for taken, _ in siblings])
            for (_, old), new in zip(siblings, parts, strict=True):
                network.replace(old, new)
        elif (selected := _select_in_producer(network, build, source, channels)) is not None:
            network.replace(result, selected)
        else:
            _absorb_in_consumers(network, source, result, channels)


def _select_in_producer(network: Network, build: Builder, source: Tensor, channels: np.ndarray) -> Tensor | None:
    chain = []
    while (maker := producer(source)) is not None and network.sole_consumer(source) is not None:
        conv = Convolution.of(maker)
        if conv is None and kind(maker) not in _ACTIVATIONS:
            break
        chain.append(maker)
        source = maker.inputs[0]
        if conv is not None and conv.group == 1:
            for node in reversed(chain):
                source = _on_channels(build, node, source, channels)
            return source
        if conv is not None and not conv.is_depthwise:
            break
    return None


def _on_channels(build: Builder, node: Node, source: Tensor, channels: np.ndarray) -> Tensor:
    """The node again, computing only these of its output channels."""
    conv = Convolution.of(node)
    return conv.take_outputs(channels).apply(build, source) if conv else build.like(node, source, *node.inputs[1:])[0]


def _absorb_in_consumers(network: Network, source: Tensor, result: Tensor, channels: np.ndarray) -> None:
    gather, count = result.inputs[0], source.shape[1]
    is_permutation = np.array_equal(np.sort(channels), np.arange(count))
    for reader in consumers(result):
        conv, build = Convolution.of(reader), Builder(network, reader)
        if conv is not None and not conv.is_depthwise:
            conv = conv.regrouped()
            weights = np.zeros((conv.output_count, count, *conv.kernel), np.float32)
            np.add.at(weights.swapaxes(0, 1), channels, conv.weights.swapaxes(0, 1))
            network.replace(reader.outputs[0], replace(conv, weights=weights).apply(build, source))
        elif is_permutation and (step := Affine.of_node(reader)):
            unshuffled = step.on(build, source, np.argsort(channels))
            network.replace(reader.outputs[0], build.op("Gather", unshuffled, channels, axis=1))
        elif is_permutation and (conv is not None or kind(reader) in _ACTIVATIONS):
            unshuffled = _on_channels(build, reader, source, np.argsort(channels))
            network.replace(reader.outputs[0], build.op("Gather", unshuffled, channels, axis=1))
    if network.is_used(result):
        network.replace(result, Convolution.selecting(channels, count).apply(Builder(network, gather), source))
