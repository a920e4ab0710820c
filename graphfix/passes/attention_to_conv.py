"""Replaces softmax attention with a convolutional block fitted to its output."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphfix.ir.attention import Attention, attention_product, surrounding_feature_maps
from graphfix.ir.builder import Builder
from graphfix.ir.filters import Filter
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Declined
from graphfix.passes.base import Context, Fidelity, Pass

_SAMPLES = 64
_RIDGE = 1e-3


@dataclass(frozen=True)
class AttentionToConv(Pass):
    """Replace softmax(q.k) v with a 1x1 Conv over v and blurs of v at three ranges. Outputs change.

    The blurs are depthwise convolutions, and ridge regression on calibration data gives the 1x1 weights.
    """

    name = "attention-to-conv"
    fidelity = Fidelity.APPROXIMATE

    def apply(self, context: Context) -> None:
        network = context.network
        for node in network.live_nodes():
            found = attention_product(network, node)
            if found is None:
                continue
            with context.editing(node) as build:
                attention = surrounding_feature_maps(network, *found)
                if attention is None:
                    raise Declined("it does not lie between two feature maps of one size")
                features = _features(build, attention)
                mix = _regress(context, features, attention.result)
                network.replace(attention.result, mix.apply(build, features))


def _features(build: Builder, attention: Attention) -> Tensor:
    values = attention.source
    if len(attention.channels) < values.shape[1]:
        values = build.op("Gather", values, attention.channels.astype(np.int64), axis=1)

    def blur(image: Tensor, side: int) -> Tensor:
        half = side // 2
        box = Filter.depthwise(np.full((side, side), side**-2.0), image.shape[1], pads=(half, half, half, half))
        return box.apply(build, image)

    near, middle = blur(values, 3), blur(values, 7)
    return build.concat([values, near, middle, blur(blur(middle, 9), 9)], 1)


def _regress(context: Context, features: Tensor, result: Tensor) -> Filter:
    inputs, outputs = features.shape[1], result.shape[1]
    if not context.samples:
        return Filter(np.eye(outputs, inputs, dtype=np.float32)[:, :, None, None] / 2)
    from graphfix.ir.runtime import observe

    both: Network = context.network.extract(upstream([features, result]), [features, result])
    gram, cross = np.zeros((inputs + 1, inputs + 1)), np.zeros((inputs + 1, outputs))
    for seen in observe(both, [features.name, result.name], context.samples[:_SAMPLES]):
        x = seen[features.name].reshape(inputs, -1)
        x = np.concatenate([x, np.ones_like(x[:1])])
        gram += x @ x.T
        cross += x @ seen[result.name].reshape(outputs, -1).T
    penalty = _RIDGE * np.trace(gram) / len(gram) * np.diag([1.0] * inputs + [0.0])
    solution = np.linalg.solve(gram + penalty, cross)
    return Filter(solution[:-1].T[:, :, None, None], solution[-1])
