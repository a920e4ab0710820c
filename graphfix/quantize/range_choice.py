"""Chooses the range of each tensor that a stage rounds."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from graphfix.calibrate.effects import Effect
from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import Statistic
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.elementwise import evaluate
from graphfix.ir.fragility import leads_to_a_fragile_node
from graphfix.ir.gates import before_spreading, is_product, signal_and_gate
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, axis_of, consumers, element_count, kind, producer
from graphfix.ir.quant_params import INT8_STEPS
from graphfix.quantize.assignment import lowest_that_matters
from graphfix.quantize.headroom import headroom
from graphfix.quantize.ranges import Counted, Distribution, Histogram, Range, counted
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.sharing import is_clipped_at_once, keeps_qparams

_SATURATING = {"Sigmoid": 9.2, "Tanh": 5.0}
"""Beyond this, each is within 0.0001 of its end."""
_LEAST_TAIL_WEIGHT_AT_EDGES = 10.0
_ROUNDING_DOWN = 1.5
"""A product is rounded down. With its mean made up for, that still harms this many times more than usual rounding."""
_MOST_ROUNDINGS = 32.0


def tensors_to_observe(network: Network, *, means_rescale: bool = False) -> list[str]:
    """Those whose values are new. All others share their parameters with one of these."""
    names = [tensor.name for tensor in network.inputs]
    for node in network.nodes:
        is_shared = node.op == "Concat" or keeps_qparams(network, node, means_rescale=means_rescale)
        if not is_shared and not is_clipped_at_once(network, node.outputs[0]):
            names.append(node.outputs[0].name)
    return names


def leaky_sources(stages: Iterable[Network]) -> dict[str, Node]:
    """The LeakyRelus after a clip, by their result. Its values follow from the clip's, and need no observing."""
    leaky = (n for stage in stages for n in stage.nodes if n.op == "LeakyRelu" and n.attrs.get("alpha", 0) > 0)
    return {node.outputs[0].name: node for node in leaky if kind(producer(node.inputs[0])) == "Clip"}


class Distributions(Statistic[list[Counted]]):
    def __init__(self, whole: Network, names: Sequence[str], leaky: Mapping[str, Node], scheme: Scheme) -> None:
        self._histograms, self._leaky = {name: Histogram() for name in names if name not in leaky}, leaky
        leaves_room = scheme.by_effect and scheme.ranges == "percentile"
        tensors = whole.tensors()
        super().__init__(
            [tensors[name] for name in self._histograms], Need.EXTREMES if leaves_room else Need.EVERY_SAMPLE
        )

    def look(self, seen: Feeds, index: int) -> list[Counted]:
        return [counted(seen[name]) for name in self._histograms]

    def add(self, found: list[Counted]) -> None:
        for histogram, each in zip(self._histograms.values(), found, strict=True):
            histogram.add(each)

    def found(self) -> dict[str, Distribution]:
        for name, histogram in self._histograms.items():
            if not histogram.is_finite:
                raise GraphfixError(f"tensor {name!r} is infinite or NaN on the calibration data")
        found = {name: histogram.distribution() for name, histogram in self._histograms.items()}
        for name, node in self._leaky.items():
            found[name] = found[node.inputs[0].name].through(partial(evaluate, [node], node.inputs[0]))
        return found


def choose_ranges(
    whole: Network,
    stages: Sequence[Network],
    distributions: Mapping[str, Distribution],
    effects: Mapping[str, Effect],
    scheme: Scheme,
) -> dict[str, Range]:
    """Nothing that matters is clipped at a stage's edges."""
    edges = {tensor.name for stage in stages for tensor in stage.inputs}
    edges |= {_rounded_as(tensor, distributions) for stage in stages for tensor in stage.outputs}
    ranges = {name: each.range("minmax" if name in edges else scheme.ranges) for name, each in distributions.items()}
    tensors, given = whole.tensors(), {tensor.name for tensor in [*whole.inputs, *stages[0].inputs]}
    names = [name for name in ranges if name in effects and name not in given and scheme.ranges == "percentile"]
    matters = {name: range_that_matters(whole, tensors[name]) for name in names}
    for name in given - {tensor.name for tensor in whole.inputs} if scheme.ranges == "percentile" else ():
        if name in ranges and [kind(reader) in _SATURATING for reader in consumers(tensors[name])] == [True]:
            low, high = np.clip(ranges[name], *range_that_matters(whole, tensors[name])).tolist()  # Such as a quotient.
            ranges[name] = low, high
    roundings = dict.fromkeys(names, 1.0)
    if scheme.forms.products_wrap:
        roundings |= {
            n: r for stage in stages for n, r in _with_their_products(stage, ranges, effects).items() if n in roundings
        }
    for name in names:
        if name in edges:
            tail_weight = max(effects[name].tail_weight, _LEAST_TAIL_WEIGHT_AT_EDGES)
            ends = [*ranges[name], *distributions[name].range_by_effect(tail_weight, matters[name])]
            ranges[name] = max(min(ends), matters[name][0]), min(max(ends), matters[name][1])
        else:
            ranges[name] = distributions[name].range_by_effect(
                effects[name].tail_weight, matters[name], roundings[name]
            )
    noises = {name: effects[name].of_rounding(np.ptp(ranges[name]) / INT8_STEPS).sum() for name in names}
    noises = {
        name: noise * roundings[name] * _parts_sharing_its_scale(whole, tensors[name]) for name, noise in noises.items()
    }
    sample_count = len(next(iter(distributions.values())).extremes)
    for name, factor in headroom(noises, whole, sample_count).items():
        ranges[name] = max(ranges[name][0] * factor, matters[name][0]), min(ranges[name][1] * factor, matters[name][1])
    for stage in stages:
        if scheme.forms.products_wrap:  # Room in a gate's range would be taken from its product's.
            gates = [before_spreading(signal_and_gate(node)[1]).name for node in filter(is_product, stage.nodes)]
            ranges |= {name: distributions[name].range("minmax") for name in gates if name in distributions}
        ranges |= {name: distributions[name].range("mse", n) for name, n in scheme.rectified_levels(stage).items()}
    return ranges


def _with_their_products(
    stage: Network, ranges: Mapping[str, Range], effects: Mapping[str, Effect]
) -> dict[str, float]:
    """A product must hold all that its signal can be, so the signal's range sets the product's step too.

    For each signal, the effect of both roundings over that of its own.
    """
    tied: dict[str, float] = defaultdict(float)
    for node in filter(is_product, reversed(stage.nodes)):
        (signal, gate), result = signal_and_gate(node), node.outputs[0].name
        own = _ROUNDING_DOWN * effects[result].weights.sum() if result in effects else 0.0
        widest = max(map(abs, ranges.get(before_spreading(gate).name, (0.0, 1.0))))
        tied[signal.name] += (own + tied[result]) * widest**2
    own_effects = {name: effects[name].weights.sum() for name in tied if name in effects}
    return {name: min(1 + tied[name] / own, _MOST_ROUNDINGS) for name, own in own_effects.items() if own > 0}


def _parts_sharing_its_scale(network: Network, tensor: Tensor) -> float:
    """Where it is one phase of an interleaved map, a wider range would coarsen all the others too."""
    whole = tensor
    while (reader := network.sole_consumer(whole)) and (
        reader.op == "Reshape" or (reader.op == "Concat" and axis_of(reader) > 1)
    ):
        whole = reader.outputs[0]
    return max(element_count(whole) / element_count(tensor), 1)


def range_that_matters(network: Network, tensor: Tensor) -> Range:
    """Beyond it, the activation that alone reads these values is flat."""
    ends, pending = [], [tensor]
    while pending:
        moved = pending.pop()
        readers = consumers(moved)
        if network.is_output(moved):
            return -math.inf, math.inf
        if len(readers) == 1 and (kind(readers[0]) in ("Concat", "MaxPool") or only_moves(readers[0])):
            pending += readers[0].outputs
        elif len(readers) == 1 and (sure := _SATURATING.get(kind(readers[0]))):
            # Clipped, the surest would tie. A detector's scores are only held against a threshold.
            is_ranked = not network.provenance.scores_objects and leads_to_a_fragile_node(network, moved)
            ends.append((-math.inf, math.inf) if is_ranked else (-sure, sure))
        elif readers:
            ends.append((lowest_that_matters(network, moved), math.inf))
    return min((low for low, _ in ends), default=-math.inf), max((high for _, high in ends), default=math.inf)


def _rounded_as(tensor: Tensor, observed: Container[str]) -> str:
    while tensor.name not in observed and tensor.inputs[0].op != "Concat":
        tensor = tensor.inputs[0].inputs[0]
    return tensor.name
