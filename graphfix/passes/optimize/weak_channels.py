"""Finds the channels that every reader weighs little, and how far to narrow them.

A filter's weights share one step, so a weight far below the largest is mostly rounding error, which a wide channel
multiplies. Narrowing the channel enlarges its weights, and costs only the precision of values that hardly count.
"""

import numpy as np

from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import variables
from graphfix.passes.optimize.gain_classes import GainClasses, makes_any_gain

_BALANCE = 5.0
"""Both roundings harm alike where the narrowing is the root of this times the channel's share of the largest weight:
half of a usual range over its deviation."""
_NARROWEST = 0.1


def narrowings(network: Network, classes: GainClasses, gains: np.ndarray) -> np.ndarray:
    """By class, a factor of at most 1 for the `gains` that equalize the ranges."""
    shares = classes.is_fixed.astype(float)
    for node in filter(makes_any_gain, reversed(network.nodes)):
        before, after = (classes.labels.get(tensor.name) for tensor in (variables(node)[0], node.outputs[0]))
        if before is None:
            continue
        conv = Convolution.of(node)
        if conv is None or conv.group == conv.input_count == conv.output_count:
            own = shares[after]  # A channel on its own counts as much as what it becomes.
        else:
            sizes = np.abs(conv.weights / conv.over_inputs(gains[before])).max(axis=(2, 3))
            sizes /= sizes.max(axis=1, keepdims=True) + 1e-30
            own = sizes.reshape(conv.group, -1, sizes.shape[1]).max(axis=1).ravel()
        np.maximum.at(shares, before, own)
    return np.where(shares > 0, np.sqrt(_BALANCE * shares).clip(_NARROWEST, 1), 1.0)
