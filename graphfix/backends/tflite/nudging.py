"""Changes how a stage rounds and not what it computes, as another right implementation would."""

from dataclasses import replace

import numpy as np

from graphfix.backends.tflite.graph import CONVOLUTIONS, Graph, Operator

_MOST_STEPS = 0.1
_MOST_BIAS = 2**30


def nudged(graph: Graph, seed: int) -> Graph:
    """Each bias moves by a small part of a step, so a few of its layer's values round the other way."""
    rng = np.random.default_rng(seed)

    def nudge(operator: Operator) -> Operator:
        bias = operator.bias
        moves = rng.uniform(-_MOST_STEPS, _MOST_STEPS, bias.shape) * operator.outputs[0].scales[0] / bias.scales
        values = np.where(np.abs(bias.values) + np.abs(moves) < _MOST_BIAS, bias.values + np.rint(moves), bias.values)
        return replace(operator, inputs=[*operator.inputs[:-1], replace(bias, values=values.astype(np.int32))])

    return Graph(
        [nudge(each) if each.code in CONVOLUTIONS else each for each in graph.operators], graph.inputs, graph.outputs
    )
