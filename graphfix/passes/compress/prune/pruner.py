"""Tries out and carries out the removal of channels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphfix.calibrate.pixels import pixel_sample
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import by_sample, sweep
from graphfix.data.inputs import Feeds
from graphfix.fitting.refit import border_share, corrected
from graphfix.fitting.ridge import Moments, Regressions
from graphfix.ir.builder import Builder
from graphfix.ir.channels import Role, channel_classes, rearrange, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.passes.compress.prune.layers import find_layers, rank_by_data, rank_by_norm

_TRIAL_SAMPLES = 8


class Pruner:
    """`counts` say how many classes each of `layers` keeps."""

    def __init__(
        self,
        network: Network,
        samples: Sequence[Feeds],
        multiple: int,
        criterion: str,
        *,
        refit: bool,
        is_gradual: bool = False,
    ) -> None:
        self.network, self.classes = network, channel_classes(network)
        self.layers = find_layers(network, self.classes, multiple, is_gradual=is_gradual)
        self._convs = [(n, conv) for n in network.nodes if role(n) is Role.MIXES and (conv := Convolution.of(n))]
        self.trial_samples = list(samples[-_TRIAL_SAMPLES:])
        self._refit, by_data = refit and bool(samples), criterion == "data" and bool(samples)
        self._moments = self._measure(samples) if self._refit or by_data else {}
        self._ranks = [
            rank_by_data(layer, self.classes, self._convs, self._moments)
            if by_data
            else rank_by_norm(layer, self.classes, self._convs)
            for layer in self.layers
        ]

    def leave_whole(self, classes: set[int]) -> None:
        """Gives up the layers that have any of these."""
        free = [at for at, layer in enumerate(self.layers) if classes.isdisjoint(layer.classes)]
        self.layers, self._ranks = [self.layers[at] for at in free], [self._ranks[at] for at in free]

    def _measure(self, samples: Sequence[Feeds]) -> dict[str, Moments]:
        shared = {(node.inputs[0].name, conv.group): Moments(conv.group) for node, conv in self._convs}

        def pixels(seen: Feeds, seed: int) -> Iterator[tuple[np.ndarray]]:
            return ((pixel_sample(seen[name], 256, seed),) for name, _ in shared)

        sweep(self.network, [Regressions([n.inputs[0] for n, _ in self._convs], shared.values(), pixels)], samples)
        return {node.name: shared[node.inputs[0].name, conv.group] for node, conv in self._convs}

    def error_curves(self) -> list[np.ndarray]:
        """For each layer, the outputs' error by the count kept: its own loss, scaled by one trial at half its size."""
        curves = [np.append(np.cumsum(adds[::-1])[::-1], 0) / (adds.sum() + 1e-30) for _, adds in self._ranks]
        if not self.trial_samples:
            return curves
        wanted = self._outputs(self.network)
        for index, (layer, curve) in enumerate(zip(self.layers, curves, strict=True)):
            count = min(layer.count_after(0.5), layer.next_count(layer.size))
            pairs = zip(wanted, self._outputs(self.with_one_masked(index, count)), strict=True)
            error = np.mean([np.mean((got - exact) ** 2) / (exact.var() + 1e-30) for exact, got in pairs])
            curve *= np.nan_to_num(error, nan=1.0) / (curve[count] + 1e-30)
        return curves

    def _outputs(self, network: Network) -> list[np.ndarray]:
        ends = [tensor for tensor in network.outputs if tensor.dtype == np.float32]
        found = by_sample(
            network, ends, self.trial_samples, Need.EVERY_SAMPLE, lambda seen, _: [seen[t.name].flatten() for t in ends]
        )
        return list(map(np.concatenate, zip(*found, strict=True)))

    def with_one_masked(self, layer: int, count: int) -> Network:
        """A copy in which nothing reads the rest of that layer."""
        network = self.network.copy()
        self._mask(network, self._ranks[layer][0][count:])
        return network

    def removed_classes(self, counts: Sequence[int]) -> np.ndarray:
        removed = [order[count:] for (order, _), count in zip(self._ranks, counts, strict=True)]
        return np.concatenate([np.zeros(0, int), *removed])

    def remove(self, counts: Sequence[int]) -> None:
        removed = self.removed_classes(counts)
        if self._refit:
            self._mask(self.network, removed)
        kept = {name: ~np.isin(labels, removed) for name, labels in self.classes.items()}
        rearrange(self.network, {name: np.flatnonzero(mask) for name, mask in kept.items() if not mask.all()})

    def _mask(self, network: Network, removed: np.ndarray) -> None:
        nodes = {node.name: node for node in network.nodes}
        for own, conv in self._convs:
            is_kept, node = ~np.isin(self.classes[own.inputs[0].name], removed), nodes[own.name]
            if not is_kept.all():
                if self._refit:
                    conv = corrected(conv, self._moments[own.name].masked(is_kept), border_share(own, conv))
                conv, build = replace(conv, weights=conv.weights * conv.over_inputs(is_kept)), Builder(network, node)
                node.inputs = [node.inputs[0], build.constant(conv.stored_weights()), build.constant(conv.offsets)]
