"""The pass equalize-channels as commit 059acab had it. It must not change."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.channels import Role, channel_classes, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import CONVOLUTIONS, Node, Tensor, consumers, kind, producer, variables
from graphfix.ir.quant_params import outlier_limit
from graphfix.passes.base import Context, Fidelity, Pass

_PASS_A_GAIN_ON = ("Relu", "LeakyRelu", "Add", "MaxPool", "Resize", "Concat")
_MOST_SAMPLES = 512
_POWER = 0.75
"""Below 1, which would leave a channel no room for an image unlike the samples."""
_LARGEST_GAIN, _LARGEST_PART_GAIN = 16.0, 256.0
_LEAST_USEFUL_GAIN = 1.25
_LEAST_SHARE = 0.05
"""Of the convolutions. With fewer to equalize, a pass over the data does not pay."""


@dataclass(frozen=True)
class FirstEqualization(Pass):
    name = "equalize-channels"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        network = context.network
        groups = _groups(network) if context.samples and not network.provenance.qparams else []
        if len(groups) <= _LEAST_SHARE * sum(node.op in CONVOLUTIONS for node in network.nodes):
            return
        classes = channel_classes(network, through_depthwise=False)
        gains: dict[str, np.ndarray] = {}
        peaks = _peaks(context, [tensor for group in groups for tensor in group], classes)
        for group in groups:
            gains |= _gains({tensor.name: classes[tensor.name] for tensor in group}, peaks)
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
    conv = Convolution.of(node)
    if conv is None:
        return build.like(node, *inputs)[0]
    before = gains.get(node.inputs[0].name, np.ones(conv.input_count))
    after = gains.get(node.outputs[0].name, np.ones(conv.output_count))
    weights = conv.weights / conv.over_inputs(before) * after[:, None, None, None]
    return replace(conv, weights=weights, bias=conv.offsets * after).apply(build, inputs[0])


def _groups(network: Network) -> list[list[Tensor]]:
    """The sets of tensors that must share their gains, and that only convolutions make and read."""
    groups, seen = [], set[str]()
    for start in (node.outputs[0] for node in network.nodes if Convolution.of(node)):
        if start.name in seen:
            continue
        group, is_free = [start], True
        seen.add(start.name)
        for tensor in group:  # Grows on the way.
            is_free &= not network.is_output(tensor)
            for node in [producer(tensor), *consumers(tensor)]:
                if node is not None and _passes_a_gain_on(node):
                    linked = {t.name: t for t in [*variables(node), *node.outputs] if t.name not in seen}
                    group += linked.values()
                    seen.update(linked)
                else:
                    is_free &= (conv := Convolution.of(node)) is not None and not conv.only_copies
        if is_free:
            groups.append(group)
    return groups


def _passes_a_gain_on(node: Node) -> bool:
    has_constant_term = node.op == "Add" and len(variables(node)) == 1
    return kind(node) in _PASS_A_GAIN_ON and role(node) is not Role.OPAQUE and not has_constant_term


def _peaks(context: Context, tensors: list[Tensor], classes: dict[str, np.ndarray]) -> np.ndarray:
    """By class, over many samples: a channel that fires on few images would otherwise be scaled far past the rest."""
    from graphfix.ir.runtime import observe

    network = context.network
    names = [tensor.name for tensor in tensors if kind(network.sole_consumer(tensor)) != "Relu"]
    peaks = np.full(max(labels.max() for labels in classes.values()) + 1, 1e-30)
    samples = observe(network, names, context.samples[:_MOST_SAMPLES])
    by_sample = [[np.abs(seen[name]).max(axis=(0, 2, 3)) for name in names] for seen in samples]
    for name, rows in zip(names, map(np.stack, zip(*by_sample, strict=True)), strict=True):
        is_outlier = rows.max(axis=1) > (outlier_limit(rows.max(axis=1).tolist()) or np.inf)
        np.maximum.at(peaks, classes[name], rows[~is_outlier].max(axis=0))
    return peaks


def _gains(group: dict[str, np.ndarray], peaks: np.ndarray) -> dict[str, np.ndarray]:
    """Each part of a Concat rises to the range of the whole, and each channel most of the way to that of its part."""
    top = max(peaks[labels].max() for labels in group.values())
    parts = np.full(len(peaks), top)
    for labels in group.values():
        parts[labels] = np.minimum(parts[labels], peaks[labels].max())
    gains = {
        name: np.minimum(top / parts[labels], _LARGEST_PART_GAIN)
        * np.minimum((parts[labels] / peaks[labels]) ** _POWER, _LARGEST_GAIN)
        for name, labels in group.items()
    }
    return gains if np.isfinite(top) and any(np.median(gain) > _LEAST_USEFUL_GAIN for gain in gains.values()) else {}
