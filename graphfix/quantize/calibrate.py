"""Quantizes all NPU stages of a network from calibration samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from graphfix.data.inputs import Feeds
from graphfix.ir.network import Network
from graphfix.ir.runtime import observe, observe_in_turn
from graphfix.ir.stepper import affordable_samples
from graphfix.quantize.bias_correction import correct_biases
from graphfix.quantize.ranges import Method
from graphfix.quantize.stage import IntegerStage, collect_ranges, quantize_stage, write_arithmetic_as_convs

_BIAS_SAMPLES = 16


def quantize(
    whole: Network,
    stages: Mapping[str, Network],
    samples: Sequence[Feeds],
    method: Method = "percentile",
    *,
    symmetric: bool = False,
    on_sample: Callable[[int], None] = lambda done: None,
) -> dict[str, IntegerStage]:
    """`whole` is the float network that the stages were cut from. Memory does not grow with `samples`."""
    networks = {name: stage.copy() for name, stage in stages.items()}
    for network in networks.values():
        write_arithmetic_as_convs(network)

    def observed(names: list[str]) -> Iterator[Feeds]:
        for index, seen in enumerate(observe(whole, names, samples)):
            yield seen
            on_sample(index + 1)

    ranges = collect_ranges(list(networks.values()), observed, method)
    few = samples[: min(affordable_samples(network, _BIAS_SAMPLES) for network in networks.values())]
    inputs = observe_in_turn(whole, ([t.name for t in network.inputs] for network in networks.values()), few)
    integer = {}
    for name, network in networks.items():
        integer[name] = quantize_stage(network, ranges, symmetric=symmetric)
        # A model that came with scales was tuned, or trained, with its biases as they are.
        if not whole.ledger.grids:
            integer[name] = correct_biases(integer[name], next(inputs))
    return integer
