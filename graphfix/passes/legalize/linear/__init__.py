"""Lowers any operator that is a matrix along each axis of a feature map."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from graphfix.ir.axis_matrices import Matrices, matrices_of
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, Tensor, is_feature_map, kind, per_channel, split_operands, variables
from graphfix.ir.pattern import Declined
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.legalize.linear.channels import Mix, continued
from graphfix.passes.legalize.linear.pricing import along, if_it_pays


@dataclass(frozen=True)
class LowerLinear(Pass):
    """Write sums, means, running sums, masks and products with a constant matrix as convolutions, Split and Concat.

    Across channels each is a 1x1 Conv, which merges with the arithmetic and the convolution after it. Along rows or
    columns it takes the cheapest of several forms, and stays on the CPU if even that is far slower than the trip there.
    With `leftovers`, it takes the resizes and pads that their own passes left too.
    """

    name = "lower-linear"
    fidelity = Fidelity.EXACT
    leftovers: bool = False

    def apply(self, context: Context) -> None:
        network, mixes = context.network, dict[str, Mix]()
        for node in network.live_nodes():
            if not variables(node) or not all(map(is_feature_map, [*variables(node), *node.outputs])):
                continue
            source, result = variables(node)[0], node.outputs[0]
            if source.name in mixes and (conv := Convolution.of(node)):
                if merged := mixes[source.name].merged_into(conv):
                    with context.editing(node) as build:
                        network.replace(result, merged.apply(build, mixes[source.name].source))
            elif mix := continued(node, mixes):
                with context.editing(node) as build:
                    network.replace(result, mix.apply(build))
                mixes[result.name] = mix
            elif (matrices := self._matrices(context, node)) is not None:
                with context.editing(node) as build:
                    if list(matrices) == [1] and matrices[1].ndim == 2:
                        mixes[result.name] = Mix.of(source, matrices[1], mixes.get(source.name))
                        network.replace(result, mixes[result.name].apply(build))
                    else:
                        make = partial(_lowered, context, matrices)
                        network.replace(result, if_it_pays(context, build, make, [source], result))

    def _matrices(self, context: Context, node: Node) -> Matrices | None:
        if kind(node) in ("Resize", "Pad") and not self.leftovers:
            return None
        matrices = _mask(node) if kind(node) in ("Mul", "Div") else matrices_of(node)
        return None if matrices is None or context.is_supported(node) else matrices


def _mask(node: Node) -> Matrices | None:
    """For a constant factor that varies by position, if it is a product of one factor for each axis."""
    source, values = split_operands(node) or (node.inputs[0], np.ones(1))
    if per_channel(values, source) is not None or source.shape != node.outputs[0].shape:
        return None
    if node.op == "Div" and (source is not node.inputs[0] or not values.all()):
        return None
    values = values.reshape((1,) * (4 - values.ndim) + values.shape).astype(np.float64) ** (
        1 if node.op == "Mul" else -1
    )
    peak = tuple(map(int, np.unravel_index(np.abs(values).argmax(), values.shape)))
    if len(values) > 1 or not 0 < abs(values[peak]) < np.inf:
        return None
    factors = [np.moveaxis(values, axis, -1)[peak[:axis] + peak[axis + 1 :]] / values[peak] for axis in (1, 2, 3)]
    factors[0] *= values[peak]
    if not np.allclose(np.einsum("c,h,w->chw", *factors), values[0], rtol=0, atol=1e-6 * abs(values[peak])):
        return None
    return {1: factors[0]} | {axis: np.diag(factors[axis - 1]) for axis in (2, 3) if values.shape[axis] > 1}


def _lowered(context: Context, matrices: Matrices, build: Builder, image: Tensor) -> Tensor:
    """For the channels, a vector stands for a diagonal matrix."""
    if 0 in matrices and matrices[0].size > 1:
        raise Declined("it mixes the images of a batch")
    matrices = {axis: matrix for axis, matrix in matrices.items() if axis}
    if all(axis in matrices and len(matrices[axis]) == 1 and not np.ptp(matrices[axis]) for axis in (2, 3)):
        gain = matrices.pop(2).sum() * matrices.pop(3).sum()
        image = build.affine(build.op("GlobalAveragePool", image), gain)
    # What shrinks the map goes first.
    for axis, matrix in sorted(matrices.items(), key=lambda item: item[1].shape[0] / item[1].shape[-1]):
        if axis > 1:
            image = along(context, build, image, axis, matrix)
        else:
            image = Mix.of(image, matrix).apply(build) if matrix.ndim == 2 else build.affine(image, matrix)
    return image
