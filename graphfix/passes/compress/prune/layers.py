"""The sets of channels that can be removed, and the order in which to keep them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.fitting.ridge import Moments
from graphfix.ir.channels import fixed_classes
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node

Classes = Mapping[str, np.ndarray]
Convs = Sequence[tuple[Node, Convolution]]
_MANY_CLASSES = 64


@dataclass(frozen=True)
class Layer:
    """Channel classes that appear in the same tensors: one convolution's filters, or several that are added."""

    name: str
    origin: str
    classes: np.ndarray
    step: int
    """What is kept of it is all, or a multiple of this."""

    @property
    def size(self) -> int:
        return len(self.classes)

    def count_after(self, ratio: float) -> int:
        return min(max(round(self.size * (1 - ratio) / self.step), 1) * self.step, self.size) if ratio else self.size

    def next_count(self, count: int) -> int:
        """One step fewer, or `count` if no more can go."""
        return (count - 1) // self.step * self.step or count


def find_layers(network: Network, classes: Classes, multiple: int, *, is_gradual: bool = False) -> list[Layer]:
    places: defaultdict[int, list[tuple[str, int]]] = defaultdict(list)
    for name, labels in classes.items():
        for label, count in Counter(labels.tolist()).items():
            places[label].append((name, count))
    fixed, alike = set(fixed_classes(network, classes).tolist()), defaultdict(list)
    # What a last layer of many classes reads stays whole, since the samples show few of those classes.
    # Gradual pruning does better without that rule, where the layer sees a whole map of each sample.
    for last in (tensor.inputs[0] for tensor in network.outputs if tensor.inputs):
        conv = Convolution.of(last)
        may_shrink = is_gradual and conv is not None and math.prod(last.outputs[0].shape[2:]) > 1
        if conv and conv.output_count >= _MANY_CLASSES and not may_shrink:
            fixed.update(classes[last.inputs[0].name].tolist())
    for label in sorted(places.keys() - fixed):
        alike[tuple(places[label])].append(label)
    tensors, layers, taken = network.tensors(), [], Counter[str]()
    for where, members in alike.items():
        origin = network.provenance.origin(tensors[where[0][0]].inputs[0])
        step = multiple // math.gcd(multiple, *(count for _, count in where))
        if len(members) > step:
            taken[origin] += 1
            name = origin if taken[origin] == 1 else f"{origin}#{taken[origin]}"
            layers.append(Layer(name, origin, np.array(members), step))
    return layers


def rank_by_norm(layer: Layer, classes: Classes, convs: Convs) -> tuple[np.ndarray, np.ndarray]:
    """The layer's classes, the largest L1 norm first, and how much each adds."""
    norms = np.zeros(layer.size)
    for node, conv in convs:
        channels, members = _find(layer, classes[node.outputs[0].name])
        if len(channels):
            own = np.abs(conv.weights[channels]).sum(axis=(1, 2, 3))
            np.add.at(norms, members, own / (own.mean() + 1e-30))
    order = np.argsort(-norms, kind="stable")
    return layer.classes[order], norms[order] ** 2


def rank_by_data(
    layer: Layer, classes: Classes, convs: Convs, moments: Mapping[str, Moments]
) -> tuple[np.ndarray, np.ndarray]:
    """Each next class adds the most to the readers' outputs that the ones before it cannot predict."""
    from scipy.linalg import block_diag, lapack

    total = np.zeros((layer.size, layer.size))
    for node, conv in convs:
        channels, members = _find(layer, classes[node.inputs[0].name])
        if len(channels):
            by_group = np.square(conv.weights).reshape(conv.group, -1, *conv.weights.shape[1:])
            reach = np.sqrt(by_group.sum(axis=(1, 3, 4))).ravel()
            effect = block_diag(*moments[node.name].covariances()) * np.outer(reach, reach)
            np.add.at(total, np.ix_(members, members), effect[np.ix_(channels, channels)] / (effect.trace() + 1e-30))
    total = np.nan_to_num(total)
    factor, pivots, _, _ = lapack.dpstrf(total + np.eye(layer.size) * (1e-9 * total.trace() + 1e-30), tol=0)
    return layer.classes[pivots - 1], np.square(np.triu(factor)).sum(axis=1)


def _find(layer: Layer, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tensor's channels that are in the layer, and which of its classes each is."""
    channels = np.flatnonzero(np.isin(labels, layer.classes))
    return channels, np.searchsorted(layer.classes, labels[channels])
