"""Quantizes all NPU stages of a network from calibration samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphfix.data.inputs import Feeds
from graphfix.fitting.effects import Effect, NoGradients, affordable, measure_effects
from graphfix.ir.byte_inputs import byte_inputs
from graphfix.ir.network import Network, upstream
from graphfix.ir.runtime import observe
from graphfix.quantize.activation_bias import mean_errors
from graphfix.quantize.bias_correction import correct_biases, input_statistics
from graphfix.quantize.joint_rounding import round_jointly
from graphfix.quantize.losses import layer_losses, weight_losses
from graphfix.quantize.range_choice import choose_ranges, collect_distributions, leaky_sources, tensors_to_observe
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage, quantize_stage, write_arithmetic_as_convs

_BIAS_SAMPLES = 6
_LOW_BIT_SAMPLES = 128
_JOINT_SAMPLES, _ERROR_SAMPLES = (16, 64), (4, 32)
_MACS = 1e10
"""As many of those samples are used as these MACs allow."""
_FEWEST_FOR_RANGES, _MACS_FOR_RANGES = 64, 3e11
_WORTH_JOINT_ROUNDING = 0.003
"""Of the effect of rounding all weights plainly."""


def quantize(
    whole: Network,
    stages: Mapping[str, Network],
    samples: Sequence[Feeds],
    scheme: Scheme = Scheme(),  # noqa: B008
    on_sample: Callable[[int], None] = lambda done: None,
) -> dict[str, IntegerStage]:
    """`whole` is the float network that the stages were cut from. Memory does not grow with `samples`."""
    on_sample(0)
    if scheme.by_effect:
        scheme = replace(scheme, grids={name: each.grid for name, each in byte_inputs(whole).items()})
    if whole.provenance.qparams:  # A model that came with scales was tuned, or trained, for plain rounding.
        scheme = replace(scheme, by_effect=False)
    networks = {name: stage.copy() for name, stage in stages.items()}
    for network in networks.values():
        write_arithmetic_as_convs(network, scheme.forms)

    for_ranges = samples
    if scheme.by_effect and scheme.ranges == "percentile":  # The last ones, since the passes were fitted on the first.
        fewest = max(len(samples) // 3, _FEWEST_FOR_RANGES)
        for_ranges = samples[-len(affordable(samples, whole, _MACS_FOR_RANGES, fewest, max(fewest, len(samples)))) :]

    def observed(names: list[str]) -> Iterator[Feeds]:
        for index, seen in enumerate(observe(whole, names, for_ranges)):
            yield seen
            on_sample((index + 1) * len(samples) // len(for_ranges))

    means_rescale = scheme.forms.means_rescale
    rounded = [name for each in networks.values() for name in tensors_to_observe(each, means_rescale=means_rescale)]
    leaky = leaky_sources(networks.values()) if scheme.by_effect else {}
    distributions, effects, notes = collect_distributions(rounded, leaky, observed), {}, []
    if scheme.by_effect:
        try:
            effects = _effects(whole, stages, [name for name in rounded if name not in leaky], samples)
        except NoGradients as error:
            notes.append(str(error))
        effects |= {name: effects[n.inputs[0].name] for name, n in leaky.items() if n.inputs[0].name in effects}
    ranges = choose_ranges(whole, list(networks.values()), distributions, effects, scheme)
    integer = {name: quantize_stage(network, ranges, scheme) for name, network in networks.items()}
    next(iter(integer.values())).notes.extend(notes)
    if whole.provenance.qparams and scheme.weight_bits == 8:
        return integer
    return _with_errors_cancelled(whole, integer, effects, samples, scheme)


def _effects(
    whole: Network, stages: Mapping[str, Network], names: Sequence[str], samples: Sequence[Feeds]
) -> dict[str, Effect]:
    tensors = whole.tensors()
    body = whole.extract(upstream([tensors[tensor.name] for stage in stages.values() for tensor in stage.outputs]))
    return measure_effects(whole, [tensor.name for tensor in body.outputs], names, samples)


def _with_errors_cancelled(
    whole: Network,
    stages: dict[str, IntegerStage],
    effects: Mapping[str, Effect],
    samples: Sequence[Feeds],
    scheme: Scheme,
) -> dict[str, IntegerStage]:
    """Weights are rounded jointly where that pays, and then the biases are corrected."""
    for_means, for_weights = samples[:_BIAS_SAMPLES], affordable(samples, whole, _MACS, *_JOINT_SAMPLES)
    if scheme.weight_bits < 8:
        for_means = for_weights = samples[:_LOW_BIT_SAMPLES]
    inputs = input_statistics(stages, partial(observe, whole, samples=for_means))
    plain = {name: weight_losses(stage, effects, inputs.variances) for name, stage in stages.items()}
    least = _WORTH_JOINT_ROUNDING * sum(loss for losses in plain.values() for loss in losses.values())
    harmful = {result for losses in plain.values() for result, loss in losses.items() if loss > least}
    stages = round_jointly(stages, partial(observe, whole, samples=for_weights), harmful)
    errors = None
    if scheme.by_effect:
        errors = mean_errors(whole, stages.values(), affordable(samples, whole, _MACS, *_ERROR_SAMPLES))
    stages = correct_biases(stages, inputs, errors)
    return {name: replace(stage, losses=layer_losses(stage, effects, plain[name])) for name, stage in stages.items()}
