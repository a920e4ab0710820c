"""Gives a feature map's channels like ranges, so that one int8 scale suits them all."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter
from graphfix.ir.network import Network
from graphfix.ir.nodes import CONVOLUTIONS, Node, Tensor, consumers, kind, producer, variables
from graphfix.passes.base import Context, Fidelity, Pass

_PASS_A_GAIN_ON = ("Relu", "LeakyRelu", "Add", "MaxPool", "Resize")
_POWER = 0.75
"""Below 1, which would leave a channel no room for an image unlike the samples."""
_LARGEST_GAIN = 16.0
_LEAST_USEFUL_GAIN = 1.25
_LEAST_SHARE = 0.05
"""Of the convolutions. With fewer to equalize, a pass over the data does not pay."""


@dataclass(frozen=True)
class EqualizeChannels(Pass):
    """Scale up the channels with a small range in the convolutions that make them, and down in those that read them.

    It works through ReLUs, adds and pools, and needs calibration data. A model that came with scales is left alone.
    """

    name = "equalize-channels"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        network = context.network
        groups = _groups(network) if context.samples and not network.ledger.grids else []
        if len(groups) <= _LEAST_SHARE * sum(node.op in CONVOLUTIONS for node in network.nodes):
            return
        gains: dict[str, np.ndarray] = {}
        for group, peaks in zip(groups, _peaks(context, groups), strict=True):
            gain = np.minimum(((peaks.max() + 1e-30) / (peaks + 1e-30)) ** _POWER, _LARGEST_GAIN)
            if np.isfinite(gain).all() and np.median(gain) > _LEAST_USEFUL_GAIN:
                gains |= dict.fromkeys((tensor.name for tensor in group), gain)
        scaled: dict[str, Tensor] = {}
        for node in list(network.nodes):
            if any(tensor.name in gains for tensor in [*node.inputs, *node.outputs]):
                with context.editing(node):
                    result = node.outputs[0]
                    new = _rebuilt(Builder(network, node), node, [scaled.get(t.name, t) for t in node.inputs], gains)
                    if result.name in gains:
                        scaled[result.name] = new
                    else:
                        network.replace(result, new)


def _rebuilt(build: Builder, node: Node, inputs: list[Tensor], gains: dict[str, np.ndarray]) -> Tensor:
    conv = Filter.of(node)
    if conv is None:
        return build.like(node, *inputs)[0]
    before = gains.get(node.inputs[0].name, np.ones(conv.input_count))
    after = gains.get(node.outputs[0].name, np.ones(conv.output_count))
    weights = conv.weights / conv.over_inputs(before) * after[:, None, None, None]
    return replace(conv, weights=weights, bias=conv.offsets * after).apply(build, inputs[0])


def _groups(network: Network) -> list[list[Tensor]]:
    """The sets of tensors that must share their gains, and that only convolutions make and read."""
    groups, seen = [], set[str]()
    for start in (node.outputs[0] for node in network.nodes if Filter.of(node)):
        group, is_free = [] if start.name in seen else [start], True
        seen.add(start.name)
        for tensor in group:  # Grows on the way.
            is_free &= not network.is_output(tensor)
            for node in [producer(tensor), *consumers(tensor)]:
                if node is not None and _passes_a_gain_on(node):
                    linked = {t.name: t for t in [*variables(node), *node.outputs] if t.name not in seen}
                    group += linked.values()
                    seen.update(linked)
                else:
                    is_free &= (conv := Filter.of(node)) is not None and not conv.only_copies
        groups += [group] if group and is_free else []
    return groups


def _passes_a_gain_on(node: Node) -> bool:
    if kind(node) not in _PASS_A_GAIN_ON or len(node.outputs) != 1:
        return False
    operands = variables(node)
    same_channels = all(t.shape and t.shape[1:2] == (node.outputs[0].shape or [])[1:2] for t in operands)
    return same_channels and len(operands) == (2 if node.op == "Add" else 1)


def _peaks(context: Context, groups: list[list[Tensor]]) -> list[np.ndarray]:
    """Over all samples: a channel that fires on few images would otherwise be scaled far past the rest."""
    from graphfix.ir.runtime import observe

    network = context.network
    names = [[t.name for t in group if kind(network.sole_consumer(t)) != "Relu"] for group in groups]
    peaks = [np.zeros(group[0].shape[1]) for group in groups]
    for seen in observe(network, [name for own in names for name in own], context.samples):
        for own, peak in zip(names, peaks, strict=True):
            np.maximum(peak, np.max([np.abs(seen[name]).max(axis=(0, 2, 3)) for name in own], axis=0), out=peak)
    return peaks
