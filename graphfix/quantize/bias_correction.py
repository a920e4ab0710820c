"""Moves each bias by what rounding the layer's weights, and its input, takes from its channel's mean."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, Tensor
from graphfix.quantize.stage import IntegerStage
from graphfix.quantize.weights import IntegerConvolution, bias_steps


@dataclass(frozen=True)
class InputStatistics:
    """Of each channel of each convolution's input, by the input's name."""

    means: dict[str, np.ndarray]
    variances: dict[str, np.ndarray]


def input_statistics(
    stages: Mapping[str, IntegerStage], observe: Callable[[list[str]], Iterable[Feeds]]
) -> InputStatistics:
    """`observe` gives the float values of the named tensors, sample by sample."""
    names = list(dict.fromkeys(node.inputs[0].name for stage in stages.values() for node, _ in _layers(stage)))
    means, powers = ({name: list[np.ndarray]() for name in names} for _ in range(2))
    for seen in observe(names):
        for name in names:
            means[name].append(seen[name].mean(axis=(0, 2, 3)))
            powers[name].append(np.einsum("nchw,nchw->c", seen[name], seen[name]) / seen[name][:, 0].size)
    mean = {name: np.mean(means[name], axis=0) for name in names}
    return InputStatistics(mean, {name: (np.mean(powers[name], axis=0) - mean[name] ** 2).clip(0) for name in names})


def correct_biases(
    stages: Mapping[str, IntegerStage], inputs: InputStatistics, errors: Mapping[str, np.ndarray] | None
) -> dict[str, IntegerStage]:
    """`errors` are the mean errors of each convolution's input, by its output. None corrects as commit 059acab did."""
    return {name: _corrected(stage, inputs.means, errors) for name, stage in stages.items()}


def with_mean_kept(
    integer: IntegerConvolution, conv: Convolution, image: Tensor, means: np.ndarray
) -> IntegerConvolution:
    """`integer` is `conv` rounded, and `means` are those of the channels of its input, `image`."""
    # In one memory order, so that a resumed run sums them as the first did.
    lost = replace(conv, weights=np.ascontiguousarray(conv.weights - integer.as_float(conv).weights))
    return _moved(integer, lost.without_padding(image).response_to(means))


def _moved(integer: IntegerConvolution, amount: np.ndarray) -> IntegerConvolution:
    return replace(integer, bias=bias_steps(integer.bias * integer.bias_scales + amount, integer.bias_scales))


def _layers(stage: IntegerStage) -> list[tuple[Node, Convolution]]:
    return [(node, conv) for node in stage.network.nodes if (conv := Convolution.of(node)) and not conv.only_copies]


def _corrected(
    stage: IntegerStage, means: Mapping[str, np.ndarray], errors: Mapping[str, np.ndarray] | None
) -> IntegerStage:
    convolutions = dict(stage.convolutions)
    for node, conv in _layers(stage):
        integer = convolutions[node.outputs[0].name]
        lost = replace(conv, weights=conv.weights - integer.as_float(conv).weights)
        image = node.inputs[0]
        if errors is None:
            error = lost.response_to(means[image.name]) / (math.prod(conv.strides) if conv.transposed else 1)
        else:
            error = lost.without_padding(image).response_to(means[image.name])
            if (mean := errors.get(node.outputs[0].name)) is not None:
                error -= conv.without_padding(image).response_to(mean)
        convolutions[node.outputs[0].name] = _moved(integer, error)
    return replace(stage, convolutions=convolutions)
