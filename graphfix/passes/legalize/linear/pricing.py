"""Weighs a lowering against the trip to the CPU that it saves."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.ir.builder import Builder
from graphfix.ir.network import Network, Provenance, upstream
from graphfix.ir.nodes import Tensor, element_count
from graphfix.ir.pattern import Declined
from graphfix.passes.base import Context
from graphfix.passes.legalize.linear.along import ways_along
from graphfix.passes.legalize.lower_conv import LowerConv


def cost_of(context: Context, make: Callable[..., Tensor], images: Sequence[Tensor]) -> float:
    """Of what `make(build, *images)` builds, once its convolutions are lowered too."""
    own = context.network.provenance
    scratch = Provenance(own.header, inferred=own.inferred)
    inputs = [gs.Variable(f"x{at}", np.float32, image.shape) for at, image in enumerate(images)]
    result = make(Builder(Network(gs.Graph(), scratch), gs.Node("Identity", "trial")), *inputs)
    network = Network(gs.Graph(upstream([result]), inputs, [result]), scratch)
    LowerConv().apply(Context(network, is_supported=context.is_supported, broken_rules=context.broken_rules))
    return context.cost(network)


def along(context: Context, build: Builder, image: Tensor, axis: int, matrix: np.ndarray) -> Tensor:
    """In the cheapest way."""
    if matrix.shape[0] == matrix.shape[1] and np.array_equal(matrix, np.eye(len(matrix))):
        return image
    ways = list(ways_along(axis, matrix, image.shape[1]))
    if not ways:
        raise Declined(f"it mixes {matrix.shape[1]} {('rows', 'columns')[axis - 2]} in a pattern that does not repeat")
    best = min(ways, key=lambda way: cost_of(context, way, [image])) if ways[1:] else ways[0]
    return best(build, image)


def if_it_pays(
    context: Context, build: Builder, make: Callable[..., Tensor], images: Sequence[Tensor], result: Tensor
) -> Tensor:
    if reason := context.too_slow(cost_of(context, make, images), sum(map(element_count, [*images, result]))):
        raise Declined(reason)
    provenance = context.network.provenance
    provenance.lowered.add(provenance.origin(result.inputs[0]))
    return make(build, *images)
