"""Moves each bias by what rounding the layer's weights, and its input, takes from its channel's mean."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from graphfix.calibrate.pixels import by_channel
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import BySample
from graphfix.data.inputs import Feeds
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage
from graphfix.quantize.weights import IntegerConvolution, bias_steps


class InputMoments(BySample[list[np.ndarray]]):
    """Of each channel of each convolution's input, by the input's name."""

    def __init__(self, whole: Network, stages: Iterable[Network], scheme: Scheme) -> None:
        tensors, names = whole.tensors(), {node.inputs[0].name: None for stage in stages for node, _ in _layers(stage)}
        need = Need.MEANS if scheme.weight_bits == 8 else Need.REGRESSIONS
        super().__init__([tensors[name] for name in names], need, self._moments)

    def _moments(self, seen: Feeds, index: int) -> list[np.ndarray]:
        rows = (by_channel(seen[tensor.name]) for tensor in self.tensors)
        return [np.stack([x.sum(axis=1), np.einsum("cp,cp->c", x, x)]) / x.shape[1] for x in rows]

    def _pooled(self) -> dict[str, np.ndarray]:
        return {
            t.name: np.mean(each, axis=0) for t, each in zip(self.tensors, zip(*self.found, strict=True), strict=False)
        }

    @property
    def means(self) -> dict[str, np.ndarray]:
        return {name: mean for name, (mean, _) in self._pooled().items()}

    @property
    def variances(self) -> dict[str, np.ndarray]:
        return {name: (power - mean**2).clip(0) for name, (mean, power) in self._pooled().items()}


def with_mean_kept(
    integer: IntegerConvolution, conv: Convolution, image: Tensor, means: np.ndarray
) -> IntegerConvolution:
    """`integer` is `conv` rounded, and `means` are those of the channels of its input, `image`."""
    # In one memory order, so that a resumed run sums them as the first did.
    lost = replace(conv, weights=np.ascontiguousarray(conv.weights - integer.as_float(conv).weights))
    return _moved(integer, lost.without_padding(image).response_to(means))


def _moved(integer: IntegerConvolution, amount: np.ndarray) -> IntegerConvolution:
    return replace(integer, bias=bias_steps(integer.bias * integer.bias_scales + amount, integer.bias_scales))


def _layers(stage: Network) -> list[tuple[Node, Convolution]]:
    return [(node, conv) for node in stage.nodes if (conv := Convolution.of(node)) and not conv.only_copies]


def correct_biases(
    stage: IntegerStage, means: Mapping[str, np.ndarray], errors: Mapping[str, np.ndarray]
) -> IntegerStage:
    """`errors` are the mean errors of each convolution's input, by its output."""
    convolutions = dict(stage.convolutions)
    for node, conv in _layers(stage.network):
        image, result = node.inputs[0], node.outputs[0].name
        lost = replace(conv, weights=conv.weights - convolutions[result].as_float(conv).weights)
        # A convolution that only came with the rounding has a weight of 1, and loses nothing.
        error = lost.without_padding(image).response_to(means.get(image.name, np.zeros(conv.input_count)))
        if (mean := errors.get(result)) is not None:
            error -= conv.without_padding(image).response_to(mean)
        convolutions[result] = _moved(convolutions[result], error)
    return replace(stage, convolutions=convolutions)
