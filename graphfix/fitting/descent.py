"""Minimizes a loss that is written as a graph, by Adam, with onnxruntime in place of PyTorch."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.data.inputs import Feeds
from graphfix.ir.cores import core_count, using_jobs
from graphfix.ir.gradients import add_gradients
from graphfix.ir.network import Network, Provenance, upstream
from graphfix.ir.nodes import Tensor

SHARDS = 2
"""Of a step's examples, side by side. It is fixed, so that the result does not depend on the cores."""
_WARM_UP, _MOMENTUM, _SQUARES, _DECAY = 0.1, 0.9, 0.98, 0.01


def descend(
    provenance: Provenance, errors: Tensor, start: Feeds, examples: Mapping[str, np.ndarray], steps: int, rate: float
) -> Feeds:
    """The values that make the sum of the squared `errors` least.

    The graph's inputs are named in `start`, or else in `examples`, whose first axes it takes a few of at a time.
    """
    from graphfix.ir.runtime import observer

    network = Network(gs.Graph(upstream([errors]), outputs=[errors]), provenance)
    gradients = add_gradients(network, {errors.name: errors})
    with using_jobs(1):
        run = observer(network, [gradients[name] for name in start])
    ends = np.cumsum([each.size for each in start.values()])[:-1]
    flat = np.concatenate([each.ravel() for each in start.values()], dtype=np.float32)
    values = {name: part.reshape(start[name].shape) for name, part in zip(start, np.split(flat, ends), strict=True)}

    def gradient(chosen: np.ndarray) -> np.ndarray:
        seen = run(values | {name: each[chosen] for name, each in examples.items()})
        return np.concatenate([seen[gradients[name].name].ravel() for name in start])

    count, mean, square = len(next(iter(examples.values()))), np.zeros_like(flat), np.zeros_like(flat)
    draws = np.random.default_rng(0).integers(count, size=(steps, SHARDS, errors.shape[0]))
    with ThreadPoolExecutor(min(core_count(), SHARDS)) as threads:
        for step, shards in enumerate(draws, 1):
            slope = np.sum(list(threads.map(gradient, shards)), axis=0)
            mean += (1 - _MOMENTUM) * (slope - mean)
            square += (1 - _SQUARES) * (slope**2 - square)
            pace = rate * min(step / (_WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)
            direction = mean / (1 - _MOMENTUM**step) / (np.sqrt(square / (1 - _SQUARES**step)) + 1e-12)
            flat -= pace * (direction + _DECAY * flat)
    return values
