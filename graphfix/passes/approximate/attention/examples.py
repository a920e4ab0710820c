"""What a block reads and gives on the samples, and how much each of its results matters to the model's outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.calibrate.effects import values_and_gradients
from graphfix.ir.builder import Builder
from graphfix.ir.cores import side_by_side, using_jobs
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Tensor, element_count
from graphfix.passes.approximate.attention.block import Block
from graphfix.passes.base import Context

FEWEST_SAMPLES, _MOST_SAMPLES = 48, 400
_MOST_BYTES = 2**29


@dataclass(frozen=True)
class Example:
    """Arrays are feature maps of one image."""

    maps: np.ndarray
    result: np.ndarray
    weights: np.ndarray
    """How much each pixel counts. It has one channel."""
    gradient: np.ndarray | None = None


def examples_of(context: Context, blocks: Sequence[Block]) -> dict[str, list[Example]]:
    """By the name of each block's result, from one sweep."""
    results = [block.result.name for block in blocks]
    maps = [each for block in blocks for each in block.maps]
    size = 4 * sum(map(element_count, [*maps, *2 * [block.result for block in blocks]]))
    samples = context.samples[: int(np.clip(_MOST_BYTES // size, FEWEST_SAMPLES, _MOST_SAMPLES))]
    ends, names = [each.name for each in context.network.outputs], [*(each.name for each in maps), *results]
    seen = values_and_gradients(context.with_head(), ends, names, results, samples)
    found: dict[str, list[Example]] = {name: [] for name in results}
    while seen:  # Each sample is let go as it is copied.
        values, gradients = seen.pop(0)
        for block, name in zip(blocks, results, strict=True):
            arrays = np.concatenate([values[each.name] for each in block.maps], 1), values[name], gradients[name]
            if all(np.isfinite(each).all() for each in arrays):
                images = zip(*(each[:, None] for each in arrays), strict=True)
                found[name] += [Example(x, y, _weights(gradient), gradient) for x, y, gradient in images]
    return found


def _weights(gradient: np.ndarray) -> np.ndarray:
    """The square root of the effect. By the effect itself, a few objects would be all that is learnt."""
    from scipy.ndimage import uniform_filter

    return np.sqrt(uniform_filter((gradient**2).mean(axis=1, keepdims=True), (1, 1, 3, 3)).clip(0))


def exact_attention(network: Network, block: Block) -> Callable[[np.ndarray], np.ndarray]:
    """From the maps of one image to its result."""
    from graphfix.ir.runtime import Session

    nodes = upstream([block.result], frozenset(each.name for each in block.maps))
    with using_jobs(1):
        session = Session.using_up(network.extract(nodes, [block.result]))
    ends, (batch, *_) = np.cumsum([each.shape[1] for each in block.maps])[:-1], block.result.shape
    names, result = [each.name for each in block.maps], block.result.name
    return lambda maps: session.run(dict(zip(names, np.split(maps.repeat(batch, 0), ends, 1), strict=True)))[result][:1]


def mosaics(exact: Callable[[np.ndarray], np.ndarray], examples: Sequence[Example], count: int) -> list[Example]:
    """Each has a strip of another example pasted in. They help as much as other views, for far less work."""
    size = examples[0].maps.shape[2:]

    def mosaic(seed: int) -> Example:
        rng = np.random.default_rng(seed)
        first, second = (examples[at] for at in rng.integers(len(examples), size=2))
        axis = int(rng.integers(2))
        length = max(round(size[axis] * rng.uniform(0.3, 0.75)), 1)
        to, source = (
            (*[slice(None)] * (2 + axis), slice(start, start + length))
            for start in rng.integers(size[axis] - length + 1, size=2)
        )
        maps, weights = first.maps.copy(), first.weights.copy()
        maps[to], weights[to] = second.maps[source], second.weights[source]
        return Example(maps, exact(maps), weights)

    return side_by_side(mosaic, range(count))


def function_of_maps(
    network: Network, block: Block, make: Callable[[Builder, Tensor], Tensor]
) -> Callable[[Example], np.ndarray]:
    """Runs what `make` builds on an example's maps."""
    from graphfix.ir.runtime import observer

    aside = Network(gs.Graph(), network.provenance.aside())
    maps = gs.Variable("maps", np.float32, [1, block.channel_count, *block.size])
    result = make(Builder(aside, gs.Node("Identity", "example")), maps)
    with using_jobs(1):
        run = observer(aside, [result])
    return lambda example: run({maps.name: example.maps})[result.name]
