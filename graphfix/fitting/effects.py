"""Measures what an error in each channel of each tensor does to a network's outputs.

The *effect* of an error is the share of the outputs' variance that it adds. One pass of back-propagation from random
signs at the outputs gives an unbiased estimate for all tensors at once (Hutchinson, 1989).
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.errors import GraphfixError
from graphfix.fitting.focus import Focus
from graphfix.ir.builder import Builder
from graphfix.ir.convert import to_onnx
from graphfix.ir.gradients import add_gradients, is_differentiable
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network, downstream, upstream
from graphfix.ir.nodes import Tensor, clip_bounds, element_count, is_feature_map, macs, producer, variables

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds

_SAMPLES, _MACS = (8, 64), 2e10
"""As many samples are used as these MACs allow, within that range."""
_FEWEST_PIXELS = 64
"""With fewer values than this, a channel of an output is judged against the spread of all channels."""
_LEAST_SPREAD = 1e-4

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


def affordable(
    samples: Sequence[Feeds], network: Network, total_macs: float, fewest: int, most: int
) -> Sequence[Feeds]:
    """The first samples: as many as the network can be run on with these MACs, within a range."""
    return samples[: int(np.clip(total_macs / max(sum(map(macs, network.nodes)), 1), fewest, most))]


def measure_effects(
    whole: Network, ends: Collection[str], names: Sequence[str], samples: Sequence[Feeds]
) -> dict[str, Effect]:
    """For those of the named tensors that are feature maps, and whose effect is finite.

    `ends` are the tensors that go to the CPU head. They count as outputs too: the model's own would all but ignore
    a box that is a few pixels off, and the head may have operators with no gradient.
    """
    try:
        return _measure(whole, ends, names, samples)
    except (GraphfixError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise NoGradients(f"the effect of int8 on the outputs was not measured: {error}") from error


def _measure(
    whole: Network, ends: Collection[str], names: Sequence[str], samples: Sequence[Feeds]
) -> dict[str, Effect]:
    from graphfix.ir.runtime import Session

    network, levels = _differentiable_part(whole, ends)
    tensors, samples = network.tensors(), affordable(samples, network, _MACS, *_SAMPLES)
    seeds = {end.name: gs.Variable(f"{end.name}\0seed", np.float32, end.shape) for end in network.outputs}
    gradients = add_gradients(network, seeds)
    wanted = [tensors[name] for name in dict.fromkeys(names) if name in gradients and is_feature_map(tensors[name])]
    if not wanted:
        return {}
    sums = [_sums(network, tensor, gradients) for tensor in wanted]
    session = Session(to_onnx(network.extract(upstream(sums), sums)), reuses_memory=True)
    runs = []
    for feeds, probe in zip(samples, _probes(network, levels, samples), strict=True):
        seen = session.run(feeds | {seeds[name].name: signs for name, signs in probe.items()})
        runs.append([seen[each.name].astype(np.float64) for each in sums])
    measured = zip(wanted, (np.stack(rows, axis=1) for rows in zip(*runs, strict=True)), strict=True)
    return {tensor.name: _effect(*rows) for tensor, rows in measured if np.isfinite(rows).all()}


def _differentiable_part(whole: Network, ends: Collection[str]) -> tuple[Network, list[list[str]]]:
    """A copy, and its outputs in two levels: those before the head, and those after it."""
    network = whole.copy()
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


def _probes(network: Network, levels: list[list[str]], samples: Sequence[Feeds]) -> Iterator[Feeds]:
    """Random signs, scaled so that the outputs of a level count alike, and a detector's most near what it finds."""
    from graphfix.ir.runtime import observe

    counts = {name: len(level) for level in levels for name in level}
    focuses, moments = [], {name: list[np.ndarray]() for name in counts}
    for seed, seen in enumerate(observe(network, list(counts), samples)):
        focuses.append(Focus((seen[name] for name in levels[0]), seed))
        for name in counts:
            values = _by_channel(seen[name]) if name in levels[0] else seen[name].reshape(1, -1)
            moments[name].append(np.stack([values.mean(axis=1), values.var(axis=1)]).astype(np.float64))
    sizes = {t.name: _probe_sizes(t, np.stack(moments[t.name])) / counts[t.name] ** 0.5 for t in network.outputs}
    rng = np.random.default_rng(0)
    for focus in focuses:
        probe = {}
        for end in network.outputs:
            is_map = is_feature_map(end) and end.name in levels[0]
            emphasis = np.sqrt(focus.emphasis(tuple(end.shape[2:]))) if is_map else 1.0
            signs = rng.integers(2, size=end.shape, dtype=np.int8) * 2 - 1
            probe[end.name] = signs * (sizes[end.name] * emphasis).astype(np.float32)
        yield probe


def _by_channel(values: np.ndarray) -> np.ndarray:
    has_maps = values.ndim == 4 and values[0, 0].size >= _FEWEST_PIXELS
    return np.moveaxis(values, 1, 0).reshape(values.shape[1], -1) if has_maps else values.reshape(1, -1)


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
    squares = build.op("Mul", values, values)

    def reduced(op: str, rows: Tensor) -> Tensor:
        return build.reduce(op, rows, [1], keepdims=0)

    powers = [reduced("ReduceSumSquare", each) for each in (gradient, build.op("Mul", gradient, squares), squares)]
    total = build.op("ReduceSum", gradient, [1], keepdims=0)
    rows = [*powers, total, reduced("ReduceMin", values), reduced("ReduceMax", values)]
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
    usual = power.sum() / count.sum()
    tail_weight = tail_power.sum() / (tail.sum() * usual) if tail.sum() * usual > 0 else 1.0
    lows, highs = np.minimum(lows, 0), np.maximum(highs, 0)
    weights = (power + _ALIKE * total**2).mean(axis=0)
    return Effect(weights, tail_weight, -_reach(-lows), _reach(highs), highs.max() - lows.min())


def _reach(peaks: np.ndarray) -> np.ndarray:
    """A channel that fires on few samples may well go further on others."""
    top = peaks.max(axis=0)
    return top * np.sqrt(top / (peaks.mean(axis=0) + 1e-30)) * (1 + 2 / len(peaks))
