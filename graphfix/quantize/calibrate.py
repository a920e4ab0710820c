"""Quantizes all NPU stages of a network from calibration samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from graphfix.calibrate.effects import Effect, NoGradients, measure_effects
from graphfix.calibrate.sweep import Statistic, sweep
from graphfix.data.inputs import Feeds
from graphfix.ir.byte_inputs import byte_inputs
from graphfix.ir.cores import aside
from graphfix.ir.network import Network, upstream
from graphfix.quantize.activation_bias import mean_errors
from graphfix.quantize.bias_correction import InputMoments, correct_biases
from graphfix.quantize.joint_rounding import Patches, round_jointly
from graphfix.quantize.losses import layer_losses, weight_losses
from graphfix.quantize.range_choice import Distributions, choose_ranges, leaky_sources, tensors_to_observe
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.stage import IntegerStage, quantize_stages, write_arithmetic_as_convs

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
    samples = samples[::-1]  # The passes were fitted on the first ones.
    grids = {name: each.grid for name, each in byte_inputs(whole).items()}
    scheme = replace(scheme, grids=grids, by_effect=scheme.by_effect and not whole.provenance.qparams)
    whole = whole.copy(whole.provenance.aside())
    networks = {name: stage.copy(whole.provenance) for name, stage in stages.items()}
    for network in networks.values():
        write_arithmetic_as_convs(network, scheme.forms)
    means_rescale = scheme.forms.means_rescale
    rounded = [name for each in networks.values() for name in tensors_to_observe(each, means_rescale=means_rescale)]
    leaky = leaky_sources(networks.values()) if scheme.by_effect else {}

    # First what matters, on a few samples, since that says which layers' weights need a closer look.
    inputs, effects, notes = InputMoments(whole, networks.values(), scheme), dict[str, Effect](), []
    if scheme.by_effect:
        try:
            names = [name for name in rounded if name not in leaky]
            effects = measure_effects(whole, _ends(whole, stages), names, samples, [inputs])
        except NoGradients as error:
            notes.append(str(error))
        effects |= {name: effects[n.inputs[0].name] for name, n in leaky.items() if n.inputs[0].name in effects}
    plain = {name: weight_losses(network, effects, inputs.variances, scheme) for name, network in networks.items()}
    least = _WORTH_JOINT_ROUNDING * sum(loss for losses in plain.values() for loss in losses.values())
    harmful = {result for losses in plain.values() for result, loss in losses.items() if loss > least}

    distributions = Distributions(whole, rounded, leaky, scheme)
    patches = Patches(whole, networks.values(), harmful, scheme)
    is_as_tuned = not scheme.by_effect and scheme.weight_bits == 8
    statistics: list[Statistic] = [distributions, patches, *([] if scheme.by_effect or is_as_tuned else [inputs])]
    sweep(whole, statistics, samples, lambda done: on_sample(round(done * len(samples))))
    ranges = choose_ranges(whole, list(networks.values()), distributions.found(), effects, scheme)
    integer = quantize_stages(networks, ranges, scheme)
    next(iter(integer.values())).notes.extend(notes)
    if is_as_tuned:
        return integer
    with aside(lambda: {name: round_jointly(stage, patches) for name, stage in integer.items()}) as joint:
        errors = mean_errors(whole, integer.values(), samples) if scheme.by_effect else {}
    integer = {name: correct_biases(stage, inputs.means, errors) for name, stage in joint.result().items()}
    return {name: replace(stage, losses=layer_losses(stage, effects, plain[name])) for name, stage in integer.items()}


def _ends(whole: Network, stages: Mapping[str, Network]) -> list[str]:
    tensors = whole.tensors()
    body = whole.extract(upstream([tensors[tensor.name] for stage in stages.values() for tensor in stage.outputs]))
    return [tensor.name for tensor in body.outputs]
