"""Estimates the effect on the outputs of each rounding in an integer stage."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from graphfix.calibrate.effects import Effect
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import variables
from graphfix.ir.quant_params import QuantParams
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.sharing import is_clipped_at_once, moves_zero_point, shifts_channels
from graphfix.quantize.stage import IntegerStage, Loss, rounded_layer

_ANY = QuantParams(1.0, 0)
"""The activations' scales change the weights' only in extreme cases."""


def weight_losses(
    stage: Network, effects: Mapping[str, Effect], variances: Mapping[str, np.ndarray], scheme: Scheme
) -> dict[str, float]:
    """Of plain rounding, by each convolution's output. `variances` are those of the channels of their inputs."""
    losses = {}
    for node in stage.nodes:
        conv, result = Convolution.of(node), node.outputs[0]
        rounded = result.outputs[0].outputs[0] if is_clipped_at_once(stage, result) else result
        if conv is not None and node.inputs[0].name in variances and (effect := effects.get(rounded.name)):
            errors = np.square(
                conv.weights - rounded_layer(stage, node, conv, _ANY, _ANY, scheme).as_float(conv).weights
            )
            noise = (errors * conv.over_inputs(variances[node.inputs[0].name])).sum(axis=(1, 2, 3))
            losses[result.name] = float(effect.weights @ noise)
    return losses


def layer_losses(stage: IntegerStage, effects: Mapping[str, Effect], plain: Mapping[str, float]) -> dict[str, Loss]:
    """By the name of each source node. `plain` is from `weight_losses`, before any were rounded jointly."""
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for node in stage.network.nodes:
        name, step = node.outputs[0].name, stage.qparams[node.outputs[0].name].scale
        keeps_steps = node.op == "LeakyRelu" or shifts_channels(node) or moves_zero_point(stage.network, node)
        is_rounded = name in effects and not (keeps_steps and step == stage.qparams[variables(node)[0].name].scale)
        if is_rounded or name in plain:
            weights, rounding = plain.get(name, 0.0), effects[name].of_rounding(step).sum() if is_rounded else 0.0
            sums[stage.network.provenance.origin(node)] += rounding, weights * stage.joint_shares.get(name, 1), weights
    return {origin: Loss(*values.tolist()) for origin, values in sums.items()}
