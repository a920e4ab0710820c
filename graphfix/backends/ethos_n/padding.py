"""Takes the padding off a convolution of a TFLite stage, and gives it a pass of its own."""

from collections.abc import Callable
from copy import copy as shallow_copy
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.ethos_n.copies import copy, twin
from graphfix.backends.tflite.graph import Graph, Operator, Tensor

_MOST_AT_ONCE = 3
"""The driver pads by up to 7: this much at the bottom, and what a kernel for this much at the top uses up."""


def padded_beforehand(graph: Graph, is_wanted: Callable[[Operator], bool]) -> Graph:
    """The same results. Only driver 25.03 takes such passes."""
    changed: dict[Operator, list[Operator]] = {}
    for operator in graph.operators:
        if operator.code in ("CONV_2D", "DEPTHWISE_CONV_2D") and is_wanted(operator):
            image, pads, steps = graph.image_of(operator), np.reshape(graph.window(operator).pads, (2, 2)).T, []
            if image is not operator.sources[0]:
                changed[graph.producers[operator.sources[0]]] = []
            while pads.any():
                steps += _padding_pass(image, pads.clip(0, _MOST_AT_ONCE), operator.outputs[0].name)
                image, pads = steps[-1].outputs[0], (pads - _MOST_AT_ONCE).clip(0)
            if steps:
                options = shallow_copy(operator.options)
                options.padding = schema.Padding.VALID
                changed[operator] = [*steps, replace(operator, inputs=[image, *operator.inputs[1:]], options=options)]
    return Graph([new for old in graph.operators for new in changed.get(old, [old])], graph.inputs, graph.outputs)


def _padding_pass(image: Tensor, pads: np.ndarray, name: str) -> list[Operator]:
    """A copy whose kernel reaches past the pixel with taps of zero, as `shapes.needs_a_stripe_too_many` asks."""
    taps = pads[:, 0] + 1
    widened = pads + np.outer(taps, [0, 1])

    def grown(role: str, amounts: np.ndarray) -> Tensor:
        sides = np.add(image.shape[1:3], amounts.sum(axis=1)).tolist()
        return replace(twin(image, role), name=f"{name}/{role}", shape=(1, *sides, image.shape[3]))

    padded = grown("padded", widened)
    step = copy(padded, grown("framed", pads))
    step.options.padding = schema.Padding.VALID
    values = np.pad(step.weights.values, [(0, 0), (0, taps[0]), (0, taps[1]), (0, 0)])
    step.inputs[1] = replace(step.weights, shape=values.shape, values=values)
    sides = Tensor.indices([[0, 0], *widened, [0, 0]])
    return [Operator("PAD", [image, sides], [padded], schema.PadOptionsT()), step]
