"""Replaces softmax attention with a convolutional block fitted to its output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample, cache_for, sweep
from graphfix.data.inputs import Feeds
from graphfix.fitting.ridge import Moments, Regressions
from graphfix.ir.attention import Attention, attention_product, surrounding_feature_maps
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor
from graphfix.ir.pattern import Declined
from graphfix.passes.base import Context, Fidelity, Pass

_ENOUGH_SAMPLES = 200
"""For a free fit."""
_RIDGE, _MEAN_CAUTION = 5e-3, 4
_SPANNED_BY_BLURS = 12
"""On a map no longer than this, the widest blur reaches every pixel, and takes fewer cycles than a mean."""
_LEAST_PREDICTABLE = 0.5
"""Where blurs explain less of the attention than this, following objects and restoring size only add noise."""
_LEAST_EXPLAINED = 0.85
_LEAST_EXPLAINED_BY_CHANNEL = 0.5


@dataclass(frozen=True)
class AttentionToConv(Pass):
    """Replace softmax(q.k) v with a 1x1 Conv over v and blurs of v at three ranges. Outputs change.

    The blurs are depthwise convolutions, and ridge regression on the calibration samples gives the 1x1 weights.
    `with_mean` puts the mean of the whole map in place of the widest blur, if the map is over 12 pixels long. That is
    closer to the attention, and takes more cycles.
    With few samples, the fit leans on each channel's own blurs, since attention mixes places and not channels.
    With `mode="cpu"`, only those that `sites` sets to "conv" are replaced.
    """

    name = "attention-to-conv"
    fidelity = Fidelity.APPROXIMATE
    is_coarse = True
    mode: Literal["conv", "cpu"] = "conv"
    sites: Mapping[str, str] = field(default_factory=dict)
    with_mean: bool = False

    def apply(self, context: Context) -> None:
        network, names = context.network, []
        for node in network.live_nodes():
            found = attention_product(network, node)
            if found is None:
                continue
            names.append(network.provenance.origin(node))
            if self.sites.get(names[-1], self.mode) != "conv":
                continue
            with context.editing(node) as build:
                attention = surrounding_feature_maps(network, *found)
                if attention is None:
                    raise Declined("it does not lie between two feature maps of one size")
                features = _features(build, attention, with_mean=self.with_mean)
                cache = cache_for(network, context.samples).under(self.name, names[-1], self.with_mean)
                mix = cache.get(partial(_regress, network, context.samples, features, attention.result))
                network.replace(attention.result, _mixed(build, features, mix))
        context.check_sites(self.sites, names)


def _features(build: Builder, attention: Attention, *, with_mean: bool) -> list[Tensor]:
    """The map of the values and their blurs, then any mean.

    Max pools, hinges or a small trained network beside these explain under 1% more of YOLO11's attention.
    """
    values = attention.source
    if len(attention.channels) < values.shape[1]:
        values = build.op("Gather", values, attention.channels.astype(np.int64), axis=1)

    def blur(image: Tensor, side: int) -> Tensor:
        half = side // 2
        box = Convolution.depthwise(np.full((side, side), side**-2.0), image.shape[1], pads=(half, half, half, half))
        return box.apply(build, image)

    near, middle = blur(values, 3), blur(values, 7)
    if not with_mean or max(values.shape[2:]) <= _SPANNED_BY_BLURS:
        return [build.concat([values, near, middle, blur(blur(middle, 9), 9)], 1)]
    return [build.concat([values, near, middle], 1), build.op("GlobalAveragePool", values)]


def _mixed(build: Builder, features: Sequence[Tensor], mix: Convolution) -> Tensor:
    """The mean is mixed while it is one pixel. That is less work, and gives it an int8 scale of its own."""
    local, *means = features
    count = local.shape[1]
    result = mix.take_inputs(np.arange(count)).apply(build, local)
    return build.op("Add", result, Convolution(mix.weights[:, count:]).apply(build, means[0])) if means else result


def _regress(network: Network, samples: Sequence[Feeds], features: Sequence[Tensor], result: Tensor) -> Convolution:
    inputs, outputs = sum(each.shape[1] for each in features), result.shape[1]
    if not samples:
        return Convolution(np.eye(outputs, inputs, dtype=np.float32)[:, :, None, None] / 2)
    firsts = by_sample(network, [result], samples, Need.MEANS, lambda seen, _: seen[result.name].mean(axis=(0, 2, 3)))
    mean, even, by_objects, means = np.mean(firsts, axis=0), Moments(), Moments(), inputs - features[0].shape[1]

    def cases(seen: Feeds, index: int) -> list[tuple[np.ndarray, ...]]:
        y = seen[result.name].reshape(outputs, -1) - mean[:, None]
        parts = [seen[each.name].reshape(each.shape[1], -1) for each in features]
        x = np.concatenate([np.broadcast_to(part, (len(part), y.shape[1])) for part in parts])
        # Objects stand out from the mean and background does not, so the fit follows the objects.
        return [(x, y), (x, y, (y**2).mean(axis=0) + 1e-12)]

    sweep(network, [Regressions([*features, result], [even, by_objects], cases, Need.EVERY_SAMPLE)], samples)
    solution = _solution(even, outputs, len(samples), means)
    if even.explained(solution) >= _LEAST_PREDICTABLE:
        solution = _solution(by_objects, outputs, len(samples), means)
        # Regression shrinks towards the mean, which lowers every confidence after it. This gives the size back.
        solution /= max(by_objects.explained(solution), _LEAST_EXPLAINED)
    return Convolution(solution[0, :-1].T[:, :, None, None], solution[0, -1] + mean)


def _solution(moments: Moments, outputs: int, samples: int, means: int) -> np.ndarray:
    """A few images hold few kinds of object, and a free fit learns only those.

    The last `means` features have only one value for each image, so they are held back further.
    """
    powers = moments.powers[:, :-1].copy()
    powers[:, powers.shape[1] - means :] = _MEAN_CAUTION * powers[:, :means]
    penalty = np.pad(_RIDGE * (powers + 0.01 * powers.mean()) + 1e-12 / moments.count, ((0, 0), (0, 1)))
    by_channel = _by_channel(moments, penalty, outputs)
    if moments.explained(by_channel) <= _LEAST_EXPLAINED_BY_CHANNEL:
        return moments.solve(penalty)
    caution = max(_ENOUGH_SAMPLES / samples, 1) ** 2
    return moments.solve(caution * penalty, towards=(1 - 1 / caution) * by_channel)


def _by_channel(moments: Moments, penalty: np.ndarray, outputs: int) -> np.ndarray:
    """The best fit in which each output reads only the channel of its own number, at each range."""
    constant = penalty.shape[1] - 1
    columns = [
        moments.solve(penalty, only=[*range(output, constant, outputs), constant])[:, :, output]
        for output in range(outputs)
    ]
    return np.stack(columns, axis=2)
