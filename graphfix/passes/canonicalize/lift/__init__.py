"""Gives work on tensors of any shape the four axes that an NPU needs."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.axis_matrices import matrices_of
from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.layers import is_layer, up_to_the_last_layers
from graphfix.ir.movement import RESHAPES, only_moves
from graphfix.ir.nodes import Node, Tensor, element_count, is_feature_map, kind, variables
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.canonicalize.lift.layouts import Layout, after_move
from graphfix.passes.canonicalize.lift.lifter import REDUCTIONS, Lifter
from graphfix.passes.canonicalize.lift.windows import WINDOWS

_KEEP_THE_LAYOUT = (*ELEMENTWISE, "BatchNormalization", "Concat")
_LOOK_AHEAD = 16


@dataclass(frozen=True)
class LiftToImages(Pass):
    """Run layers with two, three or five axes, and the work between them, on feature maps.

    A sequence becomes one row of pixels, and a volume's planes become channels. The rows of a matrix product, such as
    tokens, become pixels. A fully connected layer over joined, flattened maps becomes a Conv of each, and their sum.
    """

    name = "lift-to-images"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        network = context.network
        layouts = {tensor.name: Layout.of_image(tensor) for tensor in network.inputs if _is_image(tensor)}
        for node in up_to_the_last_layers(network):
            tensors = [*variables(node), *node.outputs]
            if not variables(node) or not all(t.dtype == np.float32 and t.shape and element_count(t) for t in tensors):
                continue
            source = max(variables(node), key=element_count)
            layout = layouts.get(source.name)
            if only_moves(node):
                for result in node.outputs:
                    if found := (layout and after_move(node, result, layout)) or _as_itself(result):
                        layouts[result.name] = found
            elif _is_done(node, source, layout):
                result = node.outputs[0]
                if kind(node) == "Conv":
                    with context.editing(node) as build:
                        network.replace(result, Lifter(build, layouts).dense_by_parts(node) or result)
                layouts[result.name] = Layout.of_image(result)
            elif len(node.outputs) == 1:
                _lift(context, node, layout or _wanted(node, source), layouts)


def _is_image(tensor: Tensor) -> bool:
    return is_feature_map(tensor) and all(kind(reader) != "Transpose" for reader in tensor.outputs)


def _as_itself(tensor: Tensor) -> Layout | None:
    is_convolved = any(kind(reader) in WINDOWS for reader in tensor.outputs)
    return Layout.of_image(tensor) if is_feature_map(tensor) and is_convolved else None


def _is_done(node: Node, source: Tensor, layout: Layout | None) -> bool:
    """Whether it already works on feature maps."""
    if not all(map(is_feature_map, [*variables(node), node.outputs[0]])):
        return False
    if kind(node) in WINDOWS:
        return True
    if layout is None:
        return not is_layer(node) and (kind(node) in _KEEP_THE_LAYOUT or kind(node).startswith("Global"))
    return tuple(source.shape) == layout.shape and not layout.is_channels_last


def _wanted(node: Node, source: Tensor) -> Layout | None:
    """For a tensor that has no layout yet, that of the layer which it leads to."""
    for _ in range(_LOOK_AHEAD):
        readers = node.outputs[0].outputs
        is_followed = kind(node) in (*_KEEP_THE_LAYOUT, *REDUCTIONS) or matrices_of(node)
        if is_layer(node) or kind(node) in WINDOWS or not readers or not is_followed:
            break
        node = readers[0]
    if len(source.shape) < 2:
        return None
    if kind(node) in WINDOWS:
        return Layout.channels_first(source.shape)
    is_one_row = kind(node) in RESHAPES and element_count(source) == source.shape[-1]
    return Layout.channels_last(source.shape) if is_layer(node) or is_one_row else None


def _lift(context: Context, node: Node, layout: Layout | None, layouts: dict[str, Layout]) -> None:
    result, network = node.outputs[0], context.network
    with context.editing(node) as build:
        found = Lifter(build, layouts).lifted(node, layout)
        if found is None:
            if layout is not None and element_count(result) == np.prod(layout.shape):  # Such as a normalization.
                layouts[result.name] = Layout(layout.shape, layout.is_channels_last)
            return
        new = found.to_tensor(build, result.shape)
        is_the_image = new is found.image
        network.replace(result, new)
        layouts[result.name] = Layout.of_image(result) if is_the_image else found
