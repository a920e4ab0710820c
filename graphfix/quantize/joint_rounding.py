"""Rounds weights so that their errors cancel on real inputs.

A layer's inputs are correlated, so the weights not yet rounded can make up for those that are, as in GPTQ
(Frantar et al., 2022). The mean's share of the error is left to bias correction.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphfix.data.inputs import Feeds
from graphfix.fitting.ridge import Moments
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node
from graphfix.quantize.stage import IntegerStage
from graphfix.quantize.weights import IntegerConvolution, quantize_convolution

_PATCHES_PER_SAMPLE = 256
_MOST_TAPS = 2304
"""Of one filter. The covariance of a wider one takes too much memory, and its errors average out anyway."""
_DAMPING, _INT8_DAMPING = 0.003, 0.0003
_SCALE_TRIALS = np.geomspace(0.8, 1.7, 12)
"""Times the scale that suits plain rounding. A clipped weight is hard to make up for, so most are larger."""
_INT8_TRIALS = np.geomspace(1.01, 1.15, 12)
"""The wider the filter, the fewer are tried, as luck plays less part in it."""
_SHARE_OF_THE_MEAN = 0.1
"""Bias correction knows the inputs' mean only roughly, so 8-bit weights, which can afford it, lean on it less."""


def round_jointly(
    stages: Mapping[str, IntegerStage], observe: Callable[[list[str]], Iterable[Feeds]], also: Collection[str] = ()
) -> dict[str, IntegerStage]:
    """For low-bit layers, and those whose outputs `also` names. `observe` gives tensors' float values by sample."""
    layers = {
        name: [(node, conv, Moments(conv.group)) for node, conv in _layers(stage, also)]
        for name, stage in stages.items()
    }
    every = [layer for own in layers.values() for layer in own]
    rng = np.random.default_rng(0)
    for seen in observe([node.inputs[0].name for node, _, _ in every]) if every else ():
        for node, conv, moments in every:
            moments.add(_patches(seen[node.inputs[0].name], conv, rng))
    return {name: _rounded_stage(stage, layers[name]) for name, stage in stages.items()}


def _rounded_stage(stage: IntegerStage, layers: Sequence[tuple[Node, Convolution, Moments]]) -> IntegerStage:
    convolutions, shares = dict(stage.convolutions), {}
    for node, conv, moments in layers:
        result, covariance, means = node.outputs[0].name, moments.covariances(), moments.means[:, :-1]
        plain, ends = convolutions[result], (stage.qparams[node.inputs[0].name], stage.qparams[result])
        if plain.bits == 8:
            covariance = covariance + _SHARE_OF_THE_MEAN * means[:, :, None] * means[:, None]
        if conv.transposed:
            weights, scales = _rounded_by_tap(conv, covariance, plain.scales), plain.scales
        else:
            weights, scales = _rounded(conv, covariance, plain.scales, plain.bits)
        joint = quantize_convolution(
            replace(plain.as_float(conv), weights=weights),
            *ends,
            scales,
            bits=plain.bits,
            by_channel=len(plain.scales) == conv.output_count,
        )
        before, after = (_error(conv, each, covariance) for each in (plain, joint))
        if after < before or plain.bits < 8:
            convolutions[result], shares[result] = joint, after / (before or 1.0)
    return replace(stage, convolutions=convolutions, joint_shares=shares)


def _error(conv: Convolution, integer: IntegerConvolution, covariance: np.ndarray) -> float:
    errors = conv.weights - integer.as_float(conv).weights
    errors = (np.moveaxis(errors, 1, -1) if conv.transposed else errors).reshape(conv.group, -1, covariance.shape[1])
    return float((errors @ covariance * errors).sum())


def _layers(stage: IntegerStage, also: Collection[str]) -> list[tuple[Node, Convolution]]:
    return [
        (node, conv)
        for node in stage.network.nodes
        if (conv := Convolution.of(node)) and conv.weights[0].size <= _MOST_TAPS
        if (node.outputs[0].name in also if stage.convolutions[node.outputs[0].name].bits == 8 else not conv.transposed)
    ]


def _patches(image: np.ndarray, conv: Convolution, rng: np.random.Generator) -> np.ndarray:
    """[channels x height x width, patches], in the order of a filter's weights. Single pixels for a deconvolution."""
    if conv.transposed:
        conv = Convolution(conv.weights[:, :, :1, :1])
    top, left, bottom, right = conv.pads
    padded = np.pad(image[0], ((0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(padded, conv.undilated().kernel, (1, 2))
    places = rng.permutation(windows.shape[1] * windows.shape[2])[:_PATCHES_PER_SAMPLE]
    rows, columns = np.divmod(places, windows.shape[2])
    patches = windows[:, rows, columns, :: conv.dilations[0], :: conv.dilations[1]]
    return np.moveaxis(patches, 1, -1).reshape(-1, len(places))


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
