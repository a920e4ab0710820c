"""Decides how many channels each layer gives up."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Tensor
from graphfix.ir.regions import skip_connections
from graphfix.passes.compress.prune.pruner import Pruner

Aim = Literal["parameters", "skip-memory"]
Size = Callable[[np.ndarray], np.ndarray]
"""Of the network, for each row of how many classes each layer loses."""


def share_out(
    pruner: Pruner, curves: Sequence[np.ndarray], ratio: float, aim: Aim, left: Sequence[int] | None = None
) -> list[int]:
    """Step by step, from the layer that adds the least error for what it saves. `curves` go by the count kept.

    `left` has the counts to start from, where some have gone already.
    """
    size = _parameters(pruner) if aim == "parameters" else _skip_memory(pruner)
    full = np.array([layer.size for layer in pruner.layers], int)
    counts, start = np.array(full if left is None else left, int), float(size(0 * full))
    while (now := float(size(full - counts))) > (1 - ratio) * start:
        fewer = np.array([layer.next_count(n) for layer, n in zip(pruner.layers, counts, strict=True)], int)
        saved = now - size(full - counts + np.diag(counts - fewer))
        if not saved.any():
            raise GraphfixError(
                f"at most {math.floor(100 * (1 - now / start))}% of this model's {aim.replace('-', ' ')} can go: "
                "its other channels are needed for alignment, or reach an output or an operator that needs them all"
            )
        errors = np.array([curve[after] - curve[n] for curve, after, n in zip(curves, fewer, counts, strict=True)])
        best = np.argmin(np.where(saved > 0, errors / np.maximum(saved, 1), np.inf))
        counts[best] = fewer[best]
    return counts.tolist()


def parameter_share_gone(pruner: Pruner, counts: Sequence[int]) -> float:
    """If each layer kept so many classes."""
    size, full = _parameters(pruner), np.array([layer.size for layer in pruner.layers], int)
    return 1 - float(size(full - np.array(counts, int)) / size(0 * full))


def _channel_counts(pruner: Pruner, tensors: Sequence[Tensor]) -> Size:
    firsts = np.array([layer.classes[0] for layer in pruner.layers], int)
    repeats = np.array([(pruner.classes[tensor.name] == firsts[:, None]).sum(axis=1) for tensor in tensors], float)
    whole = np.array([tensor.shape[1] for tensor in tensors])
    return lambda lost: whole - lost @ repeats.reshape(len(tensors), len(firsts)).T


def _parameters(pruner: Pruner) -> Size:
    convs = [(node, conv) for node in pruner.network.nodes if (conv := Convolution.of(node)) and not conv.only_copies]
    inputs = _channel_counts(pruner, [node.inputs[0] for node, _ in convs])
    outputs = _channel_counts(pruner, [node.outputs[0] for node, _ in convs])
    each = np.array([math.prod(conv.kernel) + 1 if conv.is_depthwise else 1 for _, conv in convs])
    per_input = np.array([0 if conv.is_depthwise else math.prod(conv.kernel) / conv.group for _, conv in convs])
    return lambda lost: (outputs(lost) * (each + per_input * inputs(lost))).sum(axis=-1)


def _skip_memory(pruner: Pruner) -> Size:
    held = skip_connections(pruner.network)
    if not held:
        raise GraphfixError("--prune-for skip-memory: the model holds no feature map between an encoder and a decoder")
    channels, areas = _channel_counts(pruner, held), np.array([tensor.shape[2] * tensor.shape[3] for tensor in held])
    return lambda lost: channels(lost) @ areas
