"""Rounds weights so that their errors cancel on real inputs.

A layer's inputs are correlated, so the weights not yet rounded can make up for those that are, as in GPTQ
(Frantar et al., 2022). The mean's share of the error is left to bias correction.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import Statistic
from graphfix.data.inputs import Feeds
from graphfix.fitting.ridge import Moments
from graphfix.ir.convolution import Convolution
from graphfix.ir.cores import side_by_side
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage
from graphfix.quantize.weights import IntegerConvolution, quantize_convolution

_PATCHES_PER_SAMPLE = 256
_MOST_TAPS = 2304
"""Of one filter. The covariance of a wider one takes too long, and its errors average out. Half that at 8 bits."""
_DAMPING, _INT8_DAMPING = 0.003, 0.0003
_SCALE_TRIALS = np.geomspace(0.8, 1.7, 12)
"""Times the scale that suits plain rounding. A clipped weight is hard to make up for, so most are larger."""
_INT8_TRIALS = np.geomspace(1.01, 1.15, 12)
"""The wider the filter, the fewer are tried, as luck plays less part in it."""
_SHARE_OF_THE_MEAN = 0.1
"""Bias correction knows the inputs' mean only roughly, so 8-bit weights, which can afford it, lean on it less."""


class Patches(Statistic[list[np.ndarray]]):
    """The moments of what filters read, by each layer's output: for low-bit layers, and those that `also` names."""

    def __init__(self, whole: Network, stages: Iterable[Network], also: Collection[str], scheme: Scheme) -> None:
        tensors, self._layers = whole.tensors(), [each for stage in stages for each in _layers(stage, also, scheme)]
        need = Need.DISTRIBUTIONS if scheme.weight_bits == 8 else Need.REGRESSIONS
        super().__init__([tensors[node.inputs[0].name] for node, _ in self._layers], need)
        self._moments = {node.outputs[0].name: Moments(conv.group) for node, conv in self._layers}
        self._waiting = {name: list[np.ndarray]() for name in self._moments}
        self._centres: dict[str, np.ndarray] = {}

    def look(self, seen: Feeds, index: int) -> list[np.ndarray]:
        rng = np.random.default_rng(index)
        return [_patches(seen[t.name], conv, rng) for t, (_, conv) in zip(self.tensors, self._layers, strict=True)]

    def add(self, found: list[np.ndarray]) -> None:
        for (name, waiting), patches in zip(self._waiting.items(), found, strict=True):
            waiting.append(patches)
            if len(waiting) * patches.shape[1] > len(patches):  # Adding fewer costs more than their product does.
                self._add_waiting(name)

    def _add_waiting(self, result: str) -> None:
        if waiting := self._waiting[result]:
            patches = np.concatenate(waiting, axis=1)
            # In float32 sums, the mean of a channel that hardly varies would drown its variance, or make it negative.
            patches -= self._centres.setdefault(result, patches.mean(axis=1, keepdims=True))
            self._moments[result].add(patches)
            waiting.clear()

    def covariances_and_means(self, result: str) -> tuple[np.ndarray, np.ndarray] | None:
        if result not in self._moments:
            return None
        self._add_waiting(result)
        moments = self._moments[result]
        return moments.covariances(), moments.means[:, :-1] + self._centres[result].reshape(moments.groups, -1)


def round_jointly(stage: IntegerStage, patches: Patches) -> IntegerStage:
    convolutions, shares = dict(stage.convolutions), {}
    layers = [node for node in stage.network.nodes if node.outputs[0].name in convolutions]
    for node, found in zip(layers, side_by_side(partial(_jointly, stage, patches), layers), strict=True):
        if found:
            convolutions[node.outputs[0].name], shares[node.outputs[0].name] = found
    return replace(stage, convolutions=convolutions, joint_shares=shares)


def _jointly(stage: IntegerStage, patches: Patches, node: Node) -> tuple[IntegerConvolution, float] | None:
    """And the share of plain rounding's error that is left."""
    result, conv = node.outputs[0].name, Convolution.of(node)
    if conv is None or (moments := patches.covariances_and_means(result)) is None:
        return None
    (covariance, means), plain = moments, stage.convolutions[result]
    if plain.bits == 8:
        covariance += _SHARE_OF_THE_MEAN * means[:, :, None] * means[:, None]
    if conv.transposed:
        weights, scales = _rounded_by_tap(conv, covariance, plain.scales), plain.scales
    else:
        weights, scales = _rounded(conv, covariance, plain.scales, plain.bits)
    joint = quantize_convolution(
        replace(plain.as_float(conv), weights=weights),
        stage.qparams[node.inputs[0].name],
        stage.qparams[result],
        scales,
        bits=plain.bits,
        by_channel=len(plain.scales) == conv.output_count,
    )
    before, after = (_error(conv, each, covariance) for each in (plain, joint))
    return (joint, after / (before or 1.0)) if after < before or plain.bits < 8 else None


def _error(conv: Convolution, integer: IntegerConvolution, covariance: np.ndarray) -> float:
    errors = conv.weights - integer.as_float(conv).weights
    errors = (np.moveaxis(errors, 1, -1) if conv.transposed else errors).reshape(conv.group, -1, covariance.shape[1])
    return float((errors @ covariance * errors).sum())


def _layers(stage: Network, also: Collection[str], scheme: Scheme) -> list[tuple[Node, Convolution]]:
    return [
        (node, conv)
        for node in stage.nodes
        if (conv := Convolution.of(node)) and conv.weights[0].size <= _MOST_TAPS // (1 + (scheme.weight_bits == 8))
        if (node.outputs[0].name in also if scheme.bits_of_weights(stage, node, conv) == 8 else not conv.transposed)
    ]


def _patches(image: np.ndarray, conv: Convolution, rng: np.random.Generator) -> np.ndarray:
    """[channels x height x width, patches], in the order of a filter's weights. Single pixels for a deconvolution."""
    if conv.transposed:
        conv = Convolution(conv.weights[:, :, :1, :1])
    (channels, *sides), axes = image.shape[1:], []
    counts = [sides[at] + conv.pads[at] + conv.pads[at + 2] - conv.undilated().kernel[at] + 1 for at in (0, 1)]
    places = np.sort(rng.choice(math.prod(counts), min(math.prod(counts), _PATCHES_PER_SAMPLE), replace=False))
    for at, starts in enumerate(np.divmod(places, counts[1])):
        axes.append(starts - conv.pads[at] + conv.dilations[at] * np.arange(conv.kernel[at])[:, None])
    rows, columns = axes[0][:, None], axes[1][None]
    is_inside = (rows >= 0) & (rows < sides[0]) & (columns >= 0) & (columns < sides[1])
    patches = image[0].reshape(channels, -1).take((rows * sides[1] + columns) * is_inside, axis=1) * is_inside
    return patches.reshape(-1, len(places))


def _rounded_by_tap(conv: Convolution, covariance: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A deconvolution's taps write different pixels, so each is a filter of its own. They share the given scales."""
    steps = np.moveaxis(conv.weights / scales[:, None, None, None], 1, -1)
    rows = steps.reshape(conv.group, -1, steps.shape[-1])
    order, _, feedback = _feedback(rows, covariance, 8)
    rounded = _with_feedback(rows[:, :, order], feedback, 8)[:, :, np.argsort(order)]
    return np.moveaxis(rounded.reshape(steps.shape), -1, 1) * scales[:, None, None, None]


def _feedback(weights: np.ndarray, covariance: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order to round the taps in; and in that order, the damped covariance and what each error passes on."""
    # The zeros that passes put in stay zeros, which take no room in a packed file.
    is_read = np.count_nonzero(weights, axis=1) > 0
    covariance = covariance * is_read[:, None] * is_read[:, :, None]
    power = np.diagonal(covariance, axis1=1, axis2=2)
    damping = _DAMPING if bits < 8 else _INT8_DAMPING
    covariance = covariance + np.eye(weights.shape[2]) * (damping * power.mean(axis=1) + 1e-12)[:, None, None]
    # The taps that matter most go first, while many are left to make up for them.
    order = np.argsort(-power.mean(axis=0) * np.square(weights).mean(axis=(0, 1)), kind="stable")
    covariance = covariance[:, order][:, :, order]
    upper = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    return order, covariance, (upper / np.diagonal(upper, axis1=1, axis2=2)[:, None]).astype(np.float32)


def _rounded(conv: Convolution, covariance: np.ndarray, start: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The rounded weights and their scales. `covariance` is [groups, taps, taps]."""
    groups, taps = covariance.shape[:2]
    weights = conv.weights.reshape(groups, -1, taps)
    order, covariance, feedback = _feedback(weights, covariance, bits)
    weights = weights[:, :, order]
    best, scales = np.zeros_like(weights), start.reshape(groups, -1)
    least, variance = np.full(scales.shape, np.inf), (weights @ covariance * weights).sum(axis=2)
    for trial in _SCALE_TRIALS if bits < 8 else _INT8_TRIALS[:: 1 + taps // 24]:
        steps = _with_feedback(weights / (start.reshape(groups, -1, 1) * np.float32(trial)), feedback, bits)
        response = steps @ covariance
        shared, own = (response * weights).sum(axis=2), (response * steps).sum(axis=2) + 1e-30
        error = np.where(shared > 0, -shared * shared / own, np.inf)  # Less a constant, at the best scale.
        is_better = error < least
        best[is_better], least = steps[is_better], np.fmin(error, least)
        # Least squares would shrink each layer's output a little, which adds up in a deep network.
        scales = np.where(is_better, variance / (shared + 1e-30), scales)
    values = (best * scales[:, :, None])[:, :, np.argsort(order)]
    return values.reshape(conv.weights.shape).astype(np.float32), scales.ravel()


def _with_feedback(weights: np.ndarray, feedback: np.ndarray, bits: int) -> np.ndarray:
    """`weights` is [groups, filters, taps], in steps."""
    errors, highest = np.zeros_like(weights), 2 ** (bits - 1) - 1
    lowest = -highest - (bits < 8)  # TFLite's 8-bit weights are symmetric.
    steps = np.empty_like(weights)
    for tap in range(weights.shape[2]):
        carried = (errors[:, :, :tap] @ np.ascontiguousarray(feedback[:, :tap, tap, None]))[:, :, 0]
        steps[:, :, tap] = np.rint(weights[:, :, tap] + carried).clip(lowest, highest)
        errors[:, :, tap] = weights[:, :, tap] - steps[:, :, tap]
    return steps
