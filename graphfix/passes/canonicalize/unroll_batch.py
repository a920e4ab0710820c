"""Repeats the layers that work on a small batch, once for each image."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder, Operand
from graphfix.ir.convolution import Convolution
from graphfix.ir.layers import up_to_the_last_layers
from graphfix.ir.movement import only_moves
from graphfix.ir.nodes import Node, Tensor, constant, is_feature_map, kind, variables
from graphfix.ir.stage import treats_images_apart
from graphfix.passes.base import Context, Fidelity, Pass


@dataclass(frozen=True)
class UnrollBatch(Pass):
    """Where layers with one image meet layers with a batch of up to `largest`, give each image its own copy of those.

    They can then share an NPU stage. Any other batch needs no rewriting: its stage runs once for each image.
    """

    name = "unroll-batch"
    fidelity = Fidelity.EXACT
    largest: int = 8

    def apply(self, context: Context) -> None:
        network, images = context.network, dict[str, list[Tensor]]()
        batches = {node.inputs[0].shape[0] for node in network.nodes if Convolution.of(node)}
        if len(batches) < 2 or max(batches) > self.largest:
            return
        for node in up_to_the_last_layers(network):
            result = node.outputs[0]
            if only_moves(node) or len(node.outputs) > 1 or not all(map(is_feature_map, [*variables(node), result])):
                continue
            if 1 < result.shape[0] <= self.largest and treats_images_apart(node) and "." not in kind(node):
                with context.editing(node) as build:
                    images[result.name] = [_copy(build, node, at, images) for at in range(result.shape[0])]
                    network.replace(result, build.concat(images[result.name], 0))


def _copy(build: Builder, node: Node, at: int, images: dict[str, list[Tensor]]) -> Tensor:
    operands: list[Operand] = []
    for index, tensor in enumerate(node.inputs):
        values = constant(tensor)
        if values is not None:
            is_sizes = node.op == "Resize" and index == 3 and values.size == 4
            operands.append(np.r_[1, values[1:]] if is_sizes else values)
        elif tensor.name in images:
            operands.append(images[tensor.name][at])
        else:
            operands.append(build.op("Slice", tensor, [at], [at + 1], [0]) if tensor.name else None)
    return build.like(node, *operands)[0]
