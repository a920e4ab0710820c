"""Measures what an error in each channel of each tensor does to a network's outputs.

The *effect* of an error is the share of the outputs' variance that it adds. One pass of back-propagation from random
signs at the outputs gives an unbiased estimate for all tensors at once (Hutchinson, 1989).
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.calibrate.focus import Focus
from graphfix.calibrate.pixels import by_channel
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import Statistic, by_sample, sweep
from graphfix.data.inputs import Feeds
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.gradients import add_gradients, is_differentiable
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network, downstream, upstream
from graphfix.ir.nodes import Tensor, clip_bounds, element_count, is_feature_map, producer, variables

_FEWEST_PIXELS = 64
"""With fewer values than this, a channel of an output is judged against the spread of all channels."""
_LEAST_SPREAD = 1e-4

_FOR_KEYPOINTS = 3.0
"""They are scored to within a few pixels, so an error in their maps counts as one so many times its size."""

_MOST_FROM_A_SAMPLE, _USUAL_SAMPLE = 3.0, 0.8
"""Times that quantile of the samples. One image can have 50 times the usual effect, and would then decide alone."""

_ALIKE = 0.05
"""The share of an error's power that is the same all over a channel, as in a flat area or on a clip's floor."""


class NoGradients(GraphfixError):
    """ONNX or onnxruntime refused the backward graph. A build can go on without it."""


@dataclass(frozen=True)
class Effect:
    """Of one feature map. Arrays have one value a channel."""

    weights: np.ndarray
    """The effect of noise of variance 1, on the values that no clip holds still."""
    tail_weight: float
    """How much more an error counts on the map's largest values than on the average one."""
    lows: np.ndarray
    highs: np.ndarray
    """The extremes, with a margin for other samples that is as wide as these ones differed."""
    span: float
    """From the lowest value to the highest, with zero and no margin."""

    def of_rounding(self, step: float | np.ndarray) -> np.ndarray:
        return self.weights * step**2 / 12


def measure_effects(
    whole: Network,
    ends: Collection[str],
    names: Sequence[str],
    samples: Sequence[Feeds],
    beside: Sequence[Statistic[Any]] = (),
) -> dict[str, Effect]:
    """For those of the named tensors that are feature maps, and whose effect is finite.

    `ends` are the tensors that go to the CPU head. They count as outputs too: the model's own would all but ignore
    a box that is a few pixels off, and the head may have operators with no gradient.
    The statistics `beside` share its sweep of `whole`, and are whole even after `NoGradients`.
    """
    with _backward(whole, ends, samples, Need.MEANS, beside) as (network, gradients, seeded):
        tensors = network.tensors()
        wanted = [tensors[name] for name in dict.fromkeys(names) if name in gradients and is_feature_map(tensors[name])]
        sums = [_sums(network, tensor, gradients) for tensor in wanted]
        runs = by_sample(
            network, sums, seeded, Need.EVERY_SAMPLE, lambda seen, _: [seen[t.name].astype(np.float64) for t in sums]
        )
    measured = zip(wanted, (np.stack(rows, axis=1) for rows in zip(*runs, strict=True)), strict=True)
    return {tensor.name: _effect(*rows) for tensor, rows in measured if np.isfinite(rows).all()}


def values_and_gradients(
    whole: Network, ends: Collection[str], values: Sequence[str], gradients: Sequence[str], samples: Sequence[Feeds]
) -> list[tuple[Feeds, Feeds]]:
    """Of the named tensors, by sample. An error's effect is the mean square of its dot product with the gradient."""
    with _backward(whole, ends, samples, Need.EVERY_SAMPLE) as (network, found, seeded):
        tensors = network.tensors()
        if lost := [name for name in gradients if name not in found]:
            raise GraphfixError(f"no gradient reaches {lost[0]!r}")

        def look(seen: Feeds, index: int) -> tuple[Feeds, Feeds]:
            return {name: seen[name] for name in values}, {name: seen[found[name].name] for name in gradients}

        wanted = [*(tensors[name] for name in values), *(found[name] for name in gradients)]
        return by_sample(network, wanted, seeded, Need.EVERY_SAMPLE, look)


@contextmanager
def _backward(
    whole: Network, ends: Collection[str], samples: Sequence[Feeds], need: Need, beside: Sequence[Statistic[Any]] = ()
) -> Iterator[tuple[Network, dict[str, Tensor], Sequence[Feeds]]]:
    """A copy with a backward graph, the gradient at each tensor, and the samples with their seeds."""
    network, levels = _differentiable_part(whole, ends)
    sweep(whole, [probes := _Probes(whole, levels, need), *beside], samples)
    seeds = {end.name: gs.Variable(f"{end.name}\0seed", np.float32, end.shape) for end in network.outputs}
    seeded = LazyFeeds(
        lambda at: samples[at] | {seeds[name].name: signs for name, signs in probes.signs(at).items()},
        range(len(probes.focuses)),
    )
    try:
        yield network, add_gradients(network, seeds), seeded
    except (GraphfixError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise NoGradients(f"the effect of int8 on the outputs was not measured: {error}") from error


def _differentiable_part(whole: Network, ends: Collection[str]) -> tuple[Network, list[list[str]]]:
    """A copy, and its outputs in two levels: those before the head, and those after it."""
    network = whole.copy(whole.provenance.aside())
    tensors = network.tensors()
    body = upstream([tensors[name] for name in ends if name in tensors])
    in_body = {node.name for node in body}
    stops = [tensor.name for node in body if not is_differentiable(node) for tensor in variables(node)]
    blocked = set(downstream(n for n in network.nodes if n.name not in in_body and not is_differentiable(n)))
    last, pending = [], [t for t in network.outputs if t.inputs and t.inputs[0].name not in blocked | in_body]
    for tensor in pending:  # Grows on the way. Scores and boxes are judged apart.
        if tensor.inputs and (tensor.inputs[0].op == "Concat" or only_moves(tensor.inputs[0])):
            pending += variables(tensor.inputs[0])
        else:
            last.append(tensor.name)
    usable = {name for name, t in tensors.items() if t.inputs and t.dtype == np.float32 and element_count(t)}
    first = [name for name in dict.fromkeys([*ends, *stops]) if name in usable]
    levels = [first, [name for name in dict.fromkeys(last) if name in usable and name not in first]]
    outputs = [tensors[name] for level in levels for name in level]
    return network.extract(upstream(outputs), outputs), levels


class _Probes(Statistic[tuple[Focus, list[np.ndarray]]]):
    """Random signs, scaled so that the outputs of a level count alike, and a detector's most near what it finds."""

    def __init__(self, whole: Network, levels: list[list[str]], need: Need) -> None:
        tensors = whole.tensors()
        super().__init__([tensors[name] for level in levels for name in level], need)
        self._first, self._counts = levels[0], [len(level) for level in levels for _ in level]
        self._joints = whole.provenance.joints
        self._scored = levels[0] if whole.provenance.finds_objects else []
        self.focuses, self._moments = list[Focus](), list[list[np.ndarray]]()

    def look(self, seen: Feeds, index: int) -> tuple[Focus, list[np.ndarray]]:
        rows = [
            _by_channel(seen[t.name]) if t.name in self._first else seen[t.name].reshape(1, -1) for t in self.tensors
        ]
        moments = [np.stack([each.mean(axis=1), each.var(axis=1)]).astype(np.float64) for each in rows]
        return Focus((seen[name] for name in self._scored), index), moments

    def add(self, found: tuple[Focus, list[np.ndarray]]) -> None:
        self.focuses.append(found[0])
        self._moments.append(found[1])

    @cached_property
    def _sizes(self) -> list[np.ndarray]:
        ends = zip(self.tensors, zip(*self._moments, strict=True), self._counts, strict=True)
        return [_probe_sizes(end, np.stack(moments)) * self._stress(end) / count**0.5 for end, moments, count in ends]

    def _stress(self, end: Tensor) -> float:
        """A map of keypoints has each one's x and y, and perhaps its confidence."""
        is_map = is_feature_map(end) and end.name in self._first
        return _FOR_KEYPOINTS if is_map and end.shape[1] in (2 * self._joints, 3 * self._joints) else 1.0

    def signs(self, index: int) -> Feeds:
        rng, probe = np.random.default_rng(index), {}
        for end, usual in zip(self.tensors, self._sizes, strict=True):
            is_map = is_feature_map(end) and end.name in self._first
            emphasis = np.sqrt(self.focuses[index].emphasis(tuple(end.shape[2:]))) if is_map else 1.0
            sizes = usual * emphasis
            probe[end.name] = (rng.integers(2, size=end.shape, dtype=np.int8) * 2 - 1) * sizes.astype(np.float32)
        return probe


def _by_channel(values: np.ndarray) -> np.ndarray:
    has_maps = values.ndim == 4 and values[0, 0].size >= _FEWEST_PIXELS
    return by_channel(values) if has_maps else values.reshape(1, -1)


def _probe_sizes(end: Tensor, moments: np.ndarray) -> np.ndarray:
    spread = moments[:, 0].var(axis=0) + moments[:, 1].mean(axis=0)
    sizes = (spread > 0) / np.sqrt((spread + _LEAST_SPREAD * spread.mean() + 1e-30) * element_count(end))
    return sizes[:, None, None] if len(sizes) > 1 else sizes[0]


def _sums(network: Network, tensor: Tensor, gradients: dict[str, Tensor]) -> Tensor:
    """One row for each argument of `_effect`. They are summed in the graph, so that no map leaves onnxruntime."""
    maker = producer(tensor)
    build = Builder(network, maker or tensor.outputs[0])
    is_clipped = maker is not None and clip_bounds(maker) and network.sole_consumer(maker.inputs[0])
    gradient = gradients[maker.inputs[0].name if maker and is_clipped else tensor.name]
    shape = [tensor.shape[1], -1]
    if tensor.shape[0] > 1:
        tensor, gradient = (build.op("Transpose", each, perm=[1, 0, 2, 3]) for each in (tensor, gradient))
    values, gradient = (build.op("Reshape", each, shape) for each in (tensor, gradient))
    # ReduceSumSquare takes three times as long as a Mul and a ReduceSum.
    power, squares = (build.op("Mul", each, each) for each in (gradient, values))
    tail = build.op("Mul", squares, squares)
    rows = [build.op("ReduceSum", x, [1], keepdims=0) for x in (power, build.op("Mul", power, tail), tail, gradient)]
    rows += [build.reduce(op, values, [1], keepdims=0) for op in ("ReduceMin", "ReduceMax")]
    count = np.full(shape[0], element_count(tensor) / shape[0])
    return build.op("Reshape", build.concat([*rows, build.constant(count)], 0), [-1, shape[0]])


def _effect(
    power: np.ndarray,
    tail_power: np.ndarray,
    tail: np.ndarray,
    total: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    count: np.ndarray,
) -> Effect:
    """Each argument is [samples, channels]: sums of the squared gradient, the same weighted by the values' fourth
    power, sums of that power and of the gradient, the extremes, and the number of values.
    """
    totals = power.sum(axis=1, keepdims=True)
    limit = _MOST_FROM_A_SAMPLE * np.quantile(totals, _USUAL_SAMPLE)
    shares = np.minimum(limit / (totals + 1e-300), 1) if limit else 1.0
    power, tail_power, total = shares * power, shares * tail_power, np.sqrt(shares) * total
    usual = power.sum() / count.sum()
    tail_weight = tail_power.sum() / (tail.sum() * usual) if tail.sum() * usual > 0 else 1.0
    lows, highs = np.minimum(lows, 0), np.maximum(highs, 0)
    weights = (power + _ALIKE * total**2).mean(axis=0)
    return Effect(weights, tail_weight, -_reach(-lows), _reach(highs), highs.max() - lows.min())


def _reach(peaks: np.ndarray) -> np.ndarray:
    """A channel that fires on few samples may well go further on others."""
    top = peaks.max(axis=0)
    return top * np.sqrt(top / (peaks.mean(axis=0) + 1e-30)) * (1 + 2 / len(peaks))
