"""Decides how many channels each layer gives up."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor
from graphfix.ir.regions import skip_connections
from graphfix.passes.compress.prune.pruner import Pruner

Aim = Literal["parameters", "skip-memory"]
Size = Callable[[np.ndarray], np.ndarray]
"""Of the network, for each row of how many classes each layer loses."""
_NOTHING = 1e-12
"""Of the whole size. A smaller saving is only the rounding of a sum of prices."""


def share_out(
    pruner: Pruner, curves: Sequence[np.ndarray], ratio: float, aim: Aim, left: Sequence[int] | None = None
) -> list[int]:
    """`curves` are each layer's error by the count kept. `left` has the counts to start from, if some have gone."""
    size = _parameters(pruner) if aim == "parameters" else _skip_memory(pruner)
    for counts, share in _steps(pruner, curves, size, left):
        if share <= 1 - ratio:
            return counts
    raise GraphfixError(
        f"at most {math.floor(100 * (1 - share))}% of this model's {aim.replace('-', ' ')} can go: "
        "its other channels are needed for alignment, or reach an output or an operator that needs them all"
    )


def ever_smaller(
    pruner: Pruner,
    curves: Sequence[np.ndarray],
    left: Sequence[int] | None = None,
    cost: Callable[[Network], float] | None = None,
) -> list[list[int]]:
    """Counts with ever fewer parameters, or ever less `cost`. A layer's is taken to shrink as its parameters do."""
    price = cost and (lambda node: cost(pruner.network.extract([node])))
    return [counts for counts, _ in _steps(pruner, curves, _parameters(pruner, price), left)]


def _steps(
    pruner: Pruner, curves: Sequence[np.ndarray], size: Size, left: Sequence[int] | None = None
) -> Iterator[tuple[list[int], float]]:
    """Each from the layer that adds the least error for what it saves, with the share of the size that is left."""
    full = np.array([layer.size for layer in pruner.layers], int)
    counts, start = np.array(full if left is None else left, int), float(size(0 * full))
    while True:
        now = float(size(full - counts))
        yield counts.tolist(), now / start if start else 0
        fewer = np.array([layer.next_count(n) for layer, n in zip(pruner.layers, counts, strict=True)], int)
        saved = now - size(full - counts + np.diag(counts - fewer))
        if not (saves := saved > _NOTHING * start).any():
            return
        errors = np.array([curve[after] - curve[n] for curve, after, n in zip(curves, fewer, counts, strict=True)])
        best = np.argmin(np.where(saves, errors / np.where(saves, saved, 1), np.inf))
        counts[best] = fewer[best]


def parameter_share_gone(pruner: Pruner, counts: Sequence[int]) -> float:
    """If each layer kept so many classes."""
    size, full = _parameters(pruner), np.array([layer.size for layer in pruner.layers], int)
    return 1 - float(size(full - np.array(counts, int)) / size(0 * full))


def _channel_counts(pruner: Pruner, tensors: Sequence[Tensor]) -> Size:
    firsts = np.array([layer.classes[0] for layer in pruner.layers], int)
    repeats = np.array([(pruner.classes[tensor.name] == firsts[:, None]).sum(axis=1) for tensor in tensors], float)
    whole = np.array([tensor.shape[1] for tensor in tensors])
    return lambda lost: whole - lost @ repeats.reshape(len(tensors), len(firsts)).T


def _parameters(pruner: Pruner, price: Callable[[Node], float] | None = None) -> Size:
    """With `price`, those of each convolution add up to that."""
    convs = [(node, conv) for node in pruner.network.nodes if (conv := Convolution.of(node)) and not conv.only_copies]
    inputs = _channel_counts(pruner, [node.inputs[0] for node, _ in convs])
    outputs = _channel_counts(pruner, [node.outputs[0] for node, _ in convs])
    each = np.array([math.prod(conv.kernel) + 1 if conv.is_depthwise else 1 for _, conv in convs])
    per_input = np.array([0 if conv.is_depthwise else math.prod(conv.kernel) / conv.group for _, conv in convs])

    def by_layer(lost: np.ndarray) -> np.ndarray:
        return outputs(lost) * (each + per_input * inputs(lost))

    whole = by_layer(np.zeros(len(pruner.layers)))
    weights = np.array([price(node) for node, _ in convs]) / whole if price else np.ones(len(convs))
    return lambda lost: by_layer(lost) @ weights


def _skip_memory(pruner: Pruner) -> Size:
    held = skip_connections(pruner.network)
    if not held:
        raise GraphfixError("--prune-for skip-memory: the model holds no feature map between an encoder and a decoder")
    channels, areas = _channel_counts(pruner, held), np.array([tensor.shape[2] * tensor.shape[3] for tensor in held])
    return lambda lost: channels(lost) @ areas
