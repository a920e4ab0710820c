"""Stands in for attention with a 1x1 convolution over the values and their blurs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphfix.calibrate.pixels import by_channel
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample, cache_for, sweep
from graphfix.data.inputs import Feeds
from graphfix.fitting.ridge import Moments, Regressions, ridge_penalty
from graphfix.ir.attention import Attention
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor

_ENOUGH_SAMPLES = 200
"""For a free fit."""
_RIDGE, _MEAN_CAUTION = 5e-3, 4
_SPANNED_BY_BLURS = 12
"""On a map no longer than this, the widest blur reaches every pixel, and takes fewer cycles than a mean."""
_LEAST_PREDICTABLE = 0.5
"""Where blurs explain less of the attention than this, following objects and restoring size only add noise."""
_LEAST_EXPLAINED = 0.85
_LEAST_EXPLAINED_BY_CHANNEL = 0.5


def blurred(
    build: Builder, network: Network, attention: Attention, samples: Sequence[Feeds], *, with_mean: bool
) -> Tensor:
    """With no samples, the weights are generic."""
    features = _features(build, attention, with_mean=with_mean)
    cache = cache_for(network, samples).under("blurs", attention.result.name, with_mean)
    return _mixed(build, features, cache.get(partial(_regress, network, samples, features, attention.result, 0.5)))


def sharpened(
    build: Builder, network: Network, attention: Attention, samples: Sequence[Feeds], coarse: Tensor
) -> Tensor:
    """Attention to pooled pixels misses how much each attends to itself, which the values and one blur give back."""
    features = [build.concat([coarse, *near_blurs(build, attention.source, attention.channels, (3,))], 1)]
    cache = cache_for(network, samples).under("sharpened", attention.result.name)
    return _mixed(build, features, cache.get(partial(_regress, network, samples, features, attention.result, 1.0)))


def near_blurs(build: Builder, source: Tensor, channels: np.ndarray, sides: Sequence[int] = (3, 7)) -> list[Tensor]:
    """Of these channels, which come first themselves."""
    values = (
        source if len(channels) == source.shape[1] else build.op("Gather", source, channels.astype(np.int64), axis=1)
    )
    return [values, *(_blur(build, values, side) for side in sides)]


def all_blurs(build: Builder, source: Tensor, channels: np.ndarray) -> Tensor:
    near = near_blurs(build, source, channels)
    return build.concat([*near, _blur(build, _blur(build, near[-1], 9), 9)], 1)


def _blur(build: Builder, image: Tensor, side: int) -> Tensor:
    half = side // 2
    box = Convolution.depthwise(np.full((side, side), side**-2.0), image.shape[1], pads=(half, half, half, half))
    return box.apply(build, image)


def _features(build: Builder, attention: Attention, *, with_mean: bool) -> list[Tensor]:
    """The map of the values and their blurs, then any mean.

    Max pools, hinges or a small trained network beside these explain under 1% more of YOLO11's attention.
    """
    if not with_mean or max(attention.source.shape[2:]) <= _SPANNED_BY_BLURS:
        return [all_blurs(build, attention.source, attention.channels)]
    near = near_blurs(build, attention.source, attention.channels)
    return [build.concat(near, 1), build.op("GlobalAveragePool", near[0])]


def _mixed(build: Builder, features: Sequence[Tensor], mix: Convolution) -> Tensor:
    """The mean is mixed while it is one pixel. That is less work, and gives it an int8 scale of its own."""
    local, *means = features
    count = local.shape[1]
    result = mix.take_inputs(np.arange(count)).apply(build, local)
    return build.op("Add", result, Convolution(mix.weights[:, count:]).apply(build, means[0])) if means else result


def _regress(
    network: Network, samples: Sequence[Feeds], features: Sequence[Tensor], result: Tensor, usual: float
) -> Convolution:
    """With no samples, it is `usual` times the first features."""
    inputs, outputs = sum(each.shape[1] for each in features), result.shape[1]
    if not samples:
        return Convolution(np.eye(outputs, inputs, dtype=np.float32)[:, :, None, None] * usual)
    firsts = by_sample(network, [result], samples, Need.MEANS, lambda seen, _: seen[result.name].mean(axis=(0, 2, 3)))
    mean, even, by_objects, means = np.mean(firsts, axis=0), Moments(), Moments(), inputs - features[0].shape[1]

    def cases(seen: Feeds, index: int) -> list[tuple[np.ndarray, ...]]:
        y = by_channel(seen[result.name]) - mean[:, None]
        parts = [by_channel(seen[each.name]) for each in features]
        x = np.concatenate([parts[0], *(np.repeat(part, y.shape[1] // part.shape[1], 1) for part in parts[1:])])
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
    penalty = ridge_penalty(powers, _RIDGE)
    apart = _channels_apart(moments, penalty, outputs)
    if moments.explained(apart) <= _LEAST_EXPLAINED_BY_CHANNEL:
        return moments.solve(penalty)
    caution = max(_ENOUGH_SAMPLES / samples, 1) ** 2
    return moments.solve(caution * penalty, towards=(1 - 1 / caution) * apart)


def _channels_apart(moments: Moments, penalty: np.ndarray, outputs: int) -> np.ndarray:
    """The best fit in which each output reads only the channel of its own number, at each range."""
    constant = penalty.shape[1] - 1
    columns = [
        moments.solve(penalty, only=[*range(output, constant, outputs), constant])[:, :, output]
        for output in range(outputs)
    ]
    return np.stack(columns, axis=2)
