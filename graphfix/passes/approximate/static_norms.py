"""Replaces the variance in a normalization with a fitted constant."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample
from graphfix.data.inputs import Feeds
from graphfix.ir.builder import Builder
from graphfix.ir.layers import up_to_the_last_layers
from graphfix.ir.network import Network
from graphfix.ir.nodes import (
    Node,
    Tensor,
    axis_of,
    element_count,
    has_constant_parameters,
    kind,
    optional_input,
    producer,
    variables,
)
from graphfix.passes.base import Context, Fidelity, Pass

_BY_CHANNEL = ("InstanceNormalization", "GroupNormalization")
_BY_LAST_AXES = ("LayerNormalization", "RMSNormalization")
_ON_THE_WAY_TO_A_SPREAD = ("Sqrt", "Reciprocal", "Add", "Mul", "Div", "Pow", "Clip", "Max", "Expand")


@dataclass(frozen=True)
class StaticNorms(Pass):
    """In layer, instance, group and RMS normalization, divide by a fitted constant. Outputs change.

    It is the root of the mean variance on the calibration data, as in a batch normalization. The mean is still
    subtracted exactly. The network stays in one piece on the NPU, but no longer adapts to each image's contrast.
    """

    name = "static-norms"
    fidelity = Fidelity.APPROXIMATE

    def apply(self, context: Context) -> None:
        network, probe = context.network, context.network.copy()
        refused = [node for node in up_to_the_last_layers(probe) if not context.is_supported(node)]
        sites = {node.name: parts[1] for node in refused if (parts := _signal_and_variance(Builder(probe, node), node))}
        variances = dict(zip(sites, _mean_variances(probe, list(sites.values()), context.samples), strict=True))
        for node in network.live_nodes():
            if node.name in variances:
                with context.editing(node) as build:
                    if parts := _signal_and_variance(build, node):
                        gain = _pooled(node, variances[node.name]) ** -0.5
                        network.replace(node.outputs[0], _scaled(build, node, parts[0], gain))


def _signal_and_variance(build: Builder, node: Node) -> tuple[Tensor, Tensor] | None:
    """What is divided, and the square of what it is divided by."""
    op, source = kind(node), node.inputs[0] if node.inputs else None
    if source is None or source.dtype != np.float32 or not element_count(source) or len(node.outputs) > 1:
        return None
    if op in ("Div", "Mul") and len(variables(node)) == 2:
        for signal, other in (node.inputs, node.inputs[::-1])[: 1 + (op == "Mul")]:
            if signal.shape == node.outputs[0].shape and (spread := _spread(other, signal)):
                return signal, build.op("Pow", spread, 2.0 if op == "Div" else -2.0)
    if op not in (*_BY_CHANNEL, *_BY_LAST_AXES) or not has_constant_parameters(node):
        return None
    if op == "GroupNormalization":
        source = build.op("Reshape", source, [source.shape[0], node.attrs["num_groups"], -1])
    axes = list(range(2 if op in _BY_CHANNEL else axis_of(node, -1), len(source.shape)))
    if op != "RMSNormalization":
        source = build.op("Sub", source, build.reduce("ReduceMean", source, axes))
    variance = build.reduce("ReduceMean", build.op("Mul", source, source), axes)
    return source, build.op("Add", variance, float(node.attrs.get("epsilon", 1e-5)))


def _spread(tensor: Tensor, signal: Tensor) -> Tensor | None:
    """The tensor before any stretching, if it is a function of one sum of squares of the signal alone."""
    if (maker := producer(tensor)) is not None and kind(maker) == "Expand":
        tensor = maker.inputs[0]
    steps, at = list[str](), tensor
    while (
        (maker := producer(at)) is not None and len({each.name for each in variables(maker)}) == 1 and len(steps) < 12
    ):
        steps.append(kind(maker))
        at = variables(maker)[0]
        if at is signal:
            break
    sums = [step for step in steps if step in ("ReduceMean", "ReduceSum", "ReduceL2", "ReduceSumSquare")]
    is_plain = len(sums) == 1 and all(step in (*sums, *_ON_THE_WAY_TO_A_SPREAD) for step in steps)
    has_root = "ReduceL2" in sums or "Sqrt" in steps or steps.count("Pow") > 1
    # Some exporters subtract the mean twice, once for the variance and once for the signal.
    is_own = at is signal or kind(producer(at)) == kind(producer(signal)) == "Sub"
    return tensor if is_plain and has_root and is_own else None


def _mean_variances(network: Network, variances: Sequence[Tensor], samples: Sequence[Feeds]) -> list[np.ndarray]:
    if not variances or not samples:
        return [np.ones(())] * len(variances)
    found = by_sample(
        network, variances, samples, Need.DISTRIBUTIONS, lambda seen, _: [seen[t.name].astype(float) for t in variances]
    )
    return [np.maximum(np.mean(each, axis=0), 1e-12) for each in zip(*found, strict=True)]


def _pooled(node: Node, variance: np.ndarray) -> np.ndarray:
    """One for each channel or group where the normalization has one, and otherwise one number."""
    is_spelt_out = node.op in ("Div", "Mul") and variance.shape[2:] == (1, 1)
    return variance.mean(axis=0) if variance.ndim and (node.op in _BY_CHANNEL or is_spelt_out) else np.mean(variance)


def _scaled(build: Builder, node: Node, signal: Tensor, gain: np.ndarray) -> Tensor:
    result = node.outputs[0]
    if node.op in ("Div", "Mul"):
        return build.op("Mul", signal, gain)
    scale, bias = node.inputs[1].values, node.inputs[2].values if optional_input(node, 2) else np.zeros(1)
    if node.op in _BY_CHANNEL:
        channels, ones = result.shape[1], [1] * len(result.shape[2:])
        gain, scale, bias = (
            np.repeat(each, channels // np.size(each)).reshape(-1, *ones) for each in (gain, scale, bias)
        )
        signal = signal if signal.shape == result.shape else build.op("Reshape", signal, list(result.shape))
    scaled = build.op("Mul", signal, gain * scale)
    return build.op("Add", scaled, bias) if bias.any() else scaled
