"""Moves each bias by what rounding the weights takes from its channel's mean.

The rounding of activations is left out. In a flat area, such as a letterbox bar, every pixel rounds
the same way, and a bias that made up for it would carry that error into the rest of the image.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node
from graphfix.quantize.stage import IntegerStage
from graphfix.quantize.weights import bias_steps


def correct_biases(
    stages: Mapping[str, IntegerStage], observe: Callable[[list[str]], Iterable[Feeds]]
) -> dict[str, IntegerStage]:
    """`observe` gives the float values of the named tensors, sample by sample."""
    means: dict[str, list[np.ndarray]] = {
        node.inputs[0].name: [] for stage in stages.values() for node, _ in _layers(stage)
    }
    for seen in observe(list(means)):
        for name, each in means.items():
            each.append(seen[name].mean(axis=(0, 2, 3)))
    return {name: _corrected(stage, means) for name, stage in stages.items()}


def _layers(stage: IntegerStage) -> list[tuple[Node, Convolution]]:
    return [(node, conv) for node in stage.network.nodes if (conv := Convolution.of(node)) and not conv.only_copies]


def _corrected(stage: IntegerStage, means: Mapping[str, list[np.ndarray]]) -> IntegerStage:
    convolutions = dict(stage.convolutions)
    for node, conv in _layers(stage):
        integer = convolutions[node.outputs[0].name]
        lost = replace(conv, weights=conv.weights - integer.as_float(conv).weights)
        error = lost.response_to(np.mean(means[node.inputs[0].name], axis=0))
        error /= math.prod(conv.strides) if conv.transposed else 1
        bias = bias_steps(integer.bias * integer.bias_scales + error, integer.bias_scales)
        convolutions[node.outputs[0].name] = replace(integer, bias=bias)
    return replace(stage, convolutions=convolutions)
