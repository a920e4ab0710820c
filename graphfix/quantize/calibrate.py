"""Quantizes all NPU stages of a network from calibration samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from graphfix.data.inputs import Feeds
from graphfix.ir.network import Network
from graphfix.ir.runtime import observe
from graphfix.quantize.bias_correction import correct_biases
from graphfix.quantize.joint_rounding import round_jointly
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage, collect_ranges, quantize_stage, write_arithmetic_as_convs

_BIAS_SAMPLES = 6
_LOW_BIT_SAMPLES = 128


def quantize(
    whole: Network,
    stages: Mapping[str, Network],
    samples: Sequence[Feeds],
    scheme: Scheme = Scheme(),  # noqa: B008
    on_sample: Callable[[int], None] = lambda done: None,
) -> dict[str, IntegerStage]:
    """`whole` is the float network that the stages were cut from. Memory does not grow with `samples`."""
    on_sample(0)
    networks = {name: stage.copy() for name, stage in stages.items()}
    for network in networks.values():
        write_arithmetic_as_convs(network, scheme.forms)

    def observed(names: list[str]) -> Iterator[Feeds]:
        for index, seen in enumerate(observe(whole, names, samples)):
            yield seen
            on_sample(index + 1)

    ranges = collect_ranges(list(networks.values()), observed, scheme)
    integer = {name: quantize_stage(network, ranges, scheme) for name, network in networks.items()}
    if scheme.weight_bits < 8:
        integer = round_jointly(integer, lambda names: observe(whole, names, samples[:_LOW_BIT_SAMPLES]))
        return correct_biases(integer, lambda names: observe(whole, names, samples[:_LOW_BIT_SAMPLES]))
    if whole.provenance.qparams:  # A model that came with scales was tuned, or trained, with its biases as they are.
        return integer
    return correct_biases(integer, lambda names: observe(whole, names, samples[:_BIAS_SAMPLES]))
