"""Replaces squeeze-excite and other products of two tensors with a fitted constant gain."""

from dataclasses import dataclass

import numpy as np

from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample
from graphfix.data.inputs import Feeds
from graphfix.ir.activations import smooth_activations
from graphfix.ir.nodes import Node, Tensor, is_feature_map, kind, producer, variables
from graphfix.passes.base import Context, Fidelity, Pass

_BOUNDED = ("Sigmoid", "HardSigmoid", "Tanh", "Clip")


@dataclass(frozen=True)
class StaticGates(Pass):
    """Replace `x * gate` with `x` times one fitted number a channel, which folds away. Outputs change.

    The network stays in one piece on the NPU, but no longer adapts its channels to each image.
    """

    name = "static-gates"
    fidelity = Fidelity.APPROXIMATE

    def apply(self, context: Context) -> None:
        network = context.network
        activations = {node.name for site in smooth_activations(network) for node in site.nodes}
        refused = (node for node in network.nodes if node.name not in activations and not context.is_supported(node))
        gated = [(node, signal) for node in refused if (signal := _signal(node))]
        gains = _fit(context, gated) if gated and context.samples else [np.array(0.5)] * len(gated)
        for (node, signal), gain in zip(gated, gains, strict=True):
            if node.outputs:
                with context.editing(node) as build:
                    network.replace(node.outputs[0], build.affine(signal, gain))


def _signal(node: Node) -> Tensor | None:
    """The operand of a product that is not its gate: the full-size one, and of two such the unbounded one."""
    operands = variables(node)
    if kind(node) != "Mul" or len(operands) != 2 or operands[0] is operands[1]:
        return None
    full = [t for t in operands if is_feature_map(t) and list(t.shape) == list(node.outputs[0].shape)]
    return min(full, key=_is_gate, default=None)


def _is_gate(tensor: Tensor) -> bool:
    return kind(producer(tensor)) in (*_BOUNDED, "Expand", "Tile")


def _fit(context: Context, gated: list[tuple[Node, Tensor]]) -> list[np.ndarray]:
    pairs = [(node.outputs[0], signal) for node, signal in gated]

    def look(seen: Feeds, index: int) -> list[np.ndarray]:
        return [np.stack([np.einsum("nchw,nchw->c", seen[pair[1].name], seen[t.name]) for t in pair]) for pair in pairs]

    found = by_sample(context.network, [t for pair in pairs for t in pair], context.samples, Need.DISTRIBUTIONS, look)
    sums = [np.stack(each).astype(np.float64).sum(axis=0) for each in zip(*found, strict=True)]
    # A channel that was always zero tells nothing; half open is the middle of what a gate can be.
    gains = [(products + 5e-7) / (squares + 1e-6) for products, squares in sums]
    return [np.where(np.abs(gain) < 1e-4, 1e-4, gain) for gain in gains]
