"""Cuts a stage off after a source layer. Such a prefix holds all that the layer's result depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.backends.tflite.graph import Graph, Tensor, rotation_of


@dataclass(frozen=True)
class Layer:
    """A node of the source model, in one stage."""

    name: str
    result: Tensor
    """The last tensor that stands for it."""


def layers_of(graph: Graph, sources: Mapping[str, str]) -> list[Layer]:
    """In running order. `sources` gives the source node for a tensor's name."""
    results: dict[str, Tensor] = {}
    for tensor in graph.producers:
        name, _ = rotation_of(tensor)
        if name in sources:
            results.pop(sources[name], None)
            results[sources[name]] = tensor
    return [Layer(name, tensor) for name, tensor in results.items()]


def spread(layers: Sequence[Layer], count: int) -> list[Layer]:
    """Evenly, with the last among them."""
    ends = np.linspace(0, len(layers), min(count, len(layers)) + 1).round().astype(int)[1:]
    return [layers[end - 1] for end in ends]


def last_layers(graph: Graph, layers: Sequence[Layer]) -> list[Layer]:
    """Those on which none of the others depends."""
    covered: set[Tensor] = set()
    last = []
    for layer in reversed(layers):
        if layer.result not in covered:
            last.append(layer)
            covered.update(graph.part([layer.result]).producers)
    return last
