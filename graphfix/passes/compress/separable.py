"""Factorizes dense convolutions into depthwise and pointwise ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphfix.calibrate.pixels import pixel_sample
from graphfix.calibrate.sweep import sweep
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.fitting.refit import correction
from graphfix.fitting.ridge import Moments, Regressions
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, Tensor
from graphfix.passes.base import Context, Fidelity, Pass

_FEWEST_CHANNELS = 8
"""With fewer, as in a stem, the layer would keep too few spatial filters to work."""


@dataclass(frozen=True)
class MakeSeparable(Pass):
    """Replace each dense Conv and ConvTranspose with a depthwise and a 1x1 one, where the target finds that faster.

    Each channel keeps the leading singular vector of its kernels, and the 1x1 weights are then fitted to
    the calibration data. `groups` above 1 makes those grouped, with a channel shuffle. It needs recovery.
    """

    name = "make-separable"
    fidelity = Fidelity.APPROXIMATE
    is_coarse = True
    groups: int = 1

    def apply(self, context: Context) -> None:
        network, chosen = context.network, []
        for node in network.nodes:
            conv = Convolution.of(node)
            if conv is None or conv.group > 1 or conv.kernel == (1, 1) or conv.only_copies:
                continue
            if min(conv.input_count, conv.output_count) < _FEWEST_CHANNELS:
                continue
            pair = self._factorize(conv)
            if context.cost(_alone(context, node, pair)) < context.cost(network.extract([node])):
                chosen.append((node, pair))
            else:
                context.declined[network.provenance.origin(node)] = "the two layers would be no faster"
        for node, pair in _fitted(context, chosen) if context.samples else chosen:
            with context.editing(node) as build:
                network.replace(node.outputs[0], pair.apply(build, node.inputs[0]))

    def _factorize(self, conv: Convolution) -> _Pair:
        # A deconvolution mixes first, on the small image, so its kernels go by output channel.
        kernels = conv.weights if conv.transposed else conv.weights.swapaxes(0, 1)
        flat = kernels.reshape(*kernels.shape[:2], -1)
        leading = np.linalg.eigh(flat.mT @ flat).eigenvectors[:, :, -1]
        mixing = np.einsum("cok,ck->co", flat, leading)
        spatial = replace(conv, weights=leading.reshape(-1, 1, *conv.kernel), group=len(kernels))
        if conv.transposed:
            return _Pair(Convolution(mixing[:, :, None, None]), spatial)
        groups = self.groups if conv.input_count % self.groups == conv.output_count % self.groups == 0 else 1
        order = _shuffled(conv.output_count, groups)
        blocks = mixing.T[order].reshape(groups, -1, groups, conv.input_count // groups)
        weights = np.concatenate([blocks[group, :, group] for group in range(groups)])[:, :, None, None]
        return _Pair(replace(spatial, bias=None), Convolution(weights, conv.offsets[order], group=groups), groups)


@dataclass(frozen=True)
class _Pair:
    first: Convolution
    second: Convolution
    shuffled_groups: int = 1

    def apply(self, build: Builder, image: Tensor) -> Tensor:
        result = self.second.apply(build, self.first.apply(build, image))
        if self.shuffled_groups == 1:
            return result
        return build.op("Gather", result, np.argsort(_shuffled(result.shape[1], self.shuffled_groups)), axis=1)


def _shuffled(channels: int, groups: int) -> np.ndarray:
    """The outputs that each group computes, group by group: every `groups`-th."""
    return np.arange(channels).reshape(-1, groups).T.ravel()


def _alone(context: Context, node: Node, pair: _Pair) -> Network:
    network = context.network.extract([node])
    result = pair.apply(Builder(network, node), network.inputs[0])
    nodes = upstream([result])
    if pair.shuffled_groups > 1 and not all(map(context.is_supported, nodes[1:])):
        raise GraphfixError("--pointwise-groups: this target does not run grouped convolutions and channel shuffles")
    return network.extract(nodes, [result])


def _fitted(context: Context, chosen: list[tuple[Node, _Pair]]) -> list[tuple[Node, _Pair]]:
    """With each pointwise convolution that comes last regressed onto the dense layer's output."""
    network = context.network.copy()
    tensors, fits, wanted = network.tensors(), {}, []
    for node, pair in (each for each in chosen if not each[1].second.transposed):
        spatial = pair.first.apply(Builder(network, node), tensors[node.inputs[0].name])
        fits[node.name] = spatial.name, node.outputs[0].name, pair, Moments(pair.shuffled_groups)
        wanted += [spatial, tensors[node.outputs[0].name]]

    def errors(seen: Feeds, seed: int) -> Iterator[tuple[np.ndarray, ...]]:
        for spatial_name, dense_name, pair, _ in fits.values():
            x, y = (pixel_sample(seen[name], 1024, seed) for name in (spatial_name, dense_name))
            mix, groups = pair.second, pair.shuffled_groups
            got = mix.weights.reshape(groups, -1, mix.weights.shape[1]) @ x.reshape(groups, -1, x.shape[1])
            yield x, y[_shuffled(len(y), groups)] - got.reshape(y.shape) - mix.offsets[:, None]

    sweep(network, [Regressions(wanted, [fit[3] for fit in fits.values()], errors)], context.samples)

    def corrected(pair: _Pair, moments: Moments) -> _Pair:
        change, mix = np.concatenate(correction(moments).mT), pair.second
        weights, bias = mix.weights + change[:, :-1, None, None], mix.offsets + change[:, -1]
        return replace(pair, second=replace(mix, weights=weights, bias=bias))

    return [(node, corrected(*fits[node.name][2:]) if node.name in fits else pair) for node, pair in chosen]
