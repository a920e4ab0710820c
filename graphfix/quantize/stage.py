"""Turns a float NPU stage into an integer one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, consumers, kind, per_channel, producer, split_operands
from graphfix.ir.quant_params import QuantParams
from graphfix.ir.windows import explicit_pads, pads_of, pair
from graphfix.quantize.assignment import assign_qparams
from graphfix.quantize.forms import Int8Forms
from graphfix.quantize.ranges import Range
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.sharing import moves_zero_point, shifts_channels
from graphfix.quantize.slopes import settle_slopes
from graphfix.quantize.weights import IntegerConvolution, quantize_convolution

NewParams = Mapping[str, QuantParams | str]
"""For each new tensor of a stage: its parameters, or the name of an old one that has them."""


@dataclass(frozen=True)
class Loss:
    """The estimated effects of a layer's rounding on the outputs."""

    activations: float = 0.0
    weights: float = 0.0
    plain_weights: float = 0.0
    """If its weights had not been rounded jointly."""


@dataclass(frozen=True)
class IntegerStage:
    """A network whose every node is one integer operator. An Identity requantizes."""

    network: Network
    qparams: dict[str, QuantParams]
    convolutions: dict[str, IntegerConvolution]
    """By the name of each convolution's output."""
    notes: list[str]
    levels: dict[str, int] = field(default_factory=dict)
    """The steps above zero of each activation that has fewer than 8 bits."""
    joint_shares: dict[str, float] = field(default_factory=dict)
    """For each convolution whose weights were rounded jointly, the share of plain rounding's error that is left."""
    losses: dict[str, Loss] = field(default_factory=dict)
    """By the name of each source node."""
    keeps_scales: bool = False
    """Whether training must start from these weight scales, on which alone the fitted weights stay as they are."""


def write_arithmetic_as_convs(network: Network, forms: Int8Forms) -> None:
    """Make Pad and constant Mul and Add 1x1 depthwise convolutions, which have a scale for each channel."""
    for node in network.live_nodes():
        if node.op == "Pad" and (sides := explicit_pads(node)) is not None:  # As Arm's library does it.
            conv = Convolution.depthwise(
                np.ones((1, 1)), node.inputs[0].shape[1], pads=pads_of(*map(pair, sides.T[2:]))
            )
            network.replace(node.outputs[0], conv.apply(Builder(network, node), node.inputs[0]))
        elif not moves_zero_point(network, node) and not (forms.scalar_operands and _is_lone_scalar(network, node)):
            _as_conv(network, node)
    network.tidy()


def _is_lone_scalar(network: Network, node: Node) -> bool:
    """Not a Mul before a constant Add: one convolution does both, and rounds once."""
    operands, reader = split_operands(node), network.sole_consumer(node.outputs[0])
    is_before_a_term = node.op == "Mul" and reader is not None and reader.op == "Add" and split_operands(reader)
    return operands is not None and operands[1].size == 1 and not is_before_a_term


def _as_conv(network: Network, node: Node) -> None:
    operands = split_operands(node) if kind(node) in ("Mul", "Add") else None
    values = None if operands is None else per_channel(operands[1], operands[0])
    if operands is None or values is None:
        return
    result, gain, offset = node.outputs[0], np.ones_like(values), values
    if node.op == "Mul":
        gain, offset, reader = values, np.zeros_like(values), network.sole_consumer(result)
        following = split_operands(reader) if reader is not None and kind(reader) == "Add" else None
        if reader is not None and following is not None and (term := per_channel(following[1], result)) is not None:
            result, offset = reader.outputs[0], term
    conv = Convolution(gain.astype(np.float32).reshape(-1, 1, 1, 1), offset, group=len(gain))
    network.replace(result, conv.apply(Builder(network, node), operands[0]))


def quantize_stages(
    networks: Mapping[str, Network], ranges: dict[str, Range], scheme: Scheme
) -> dict[str, IntegerStage]:
    """In running order."""
    levels = [scheme.rectified_levels(network) for network in networks.values()]
    assigned = assign_qparams(
        list(networks.values()), ranges, {k: n for each in levels for k, n in each.items()}, scheme
    )
    stages = zip(networks.items(), assigned, levels, strict=True)
    return {name: _quantized(network, *params, own, scheme) for (name, network), params, own in stages}


def _quantized(
    network: Network, qparams: dict[str, QuantParams], notes: list[str], levels: dict[str, int], scheme: Scheme
) -> IntegerStage:
    for node in network.live_nodes():
        if moves_zero_point(network, node) and not _is_relabelling(node, qparams):
            _as_conv(network, node)
    network.tidy()
    if scheme.by_effect:
        _shift_by_whole_steps(network, qparams)
        settle_slopes(network, qparams)
    convolutions = {}
    for node in network.nodes:
        if conv := Convolution.of(node):
            source, result = node.inputs[0], node.outputs[0]
            conv = _with_rounding_of_move(network, conv, producer(source), qparams)
            ends = qparams[source.name], qparams[result.name]
            convolutions[result.name] = rounded_layer(network, node, conv, *ends, scheme)
    return IntegerStage(network, qparams, convolutions, notes, levels, keeps_scales=scheme.by_effect)


def with_new_layers(stage: IntegerStage, params: NewParams) -> IntegerStage:
    """For a stage whose network has been given layers that no calibration saw."""
    qparams = stage.qparams | {
        name: stage.qparams[own] if isinstance(own, str) else own for name, own in params.items()
    }
    convolutions = {
        name: quantize_convolution(conv, qparams[node.inputs[0].name], qparams[name])
        for node in stage.network.nodes
        if (name := node.outputs[0].name) in params and (conv := Convolution.of(node))
    }
    return replace(stage, qparams=qparams, convolutions=stage.convolutions | convolutions)


def rounded_layer(
    network: Network, node: Node, conv: Convolution, source: QuantParams, result: QuantParams, scheme: Scheme
) -> IntegerConvolution:
    bits = scheme.bits_of_weights(network, node, conv)
    by_channel = scheme.forms.deconvs_by_channel or not conv.transposed
    given = network.provenance.weight_scales.get(node.inputs[1].name) if bits == 8 else None
    return quantize_convolution(conv, source, result, given, bits=bits, by_channel=by_channel)


def _shift_by_whole_steps(network: Network, qparams: dict[str, QuantParams]) -> None:
    """Or a shift would round all of a channel's values the same way. The biases after it take what is left over."""
    for node in network.live_nodes():
        conv, result = Convolution.of(node), node.outputs[0]
        readers = [(reader, each) for reader in consumers(result) if (each := Convolution.of(reader))]
        step = qparams[result.name].scale
        if conv is None or not shifts_channels(node) or step != qparams[node.inputs[0].name].scale:
            continue
        if network.is_output(result) or len(readers) < len(consumers(result)) or any(c.transposed for _, c in readers):
            continue
        whole = np.rint(conv.offsets / step) * np.float32(step)
        _set_bias(network, node, whole)
        for reader, each in readers:
            _set_bias(network, reader, each.offsets + each.without_padding(result).response_to(conv.offsets - whole))


def _set_bias(network: Network, node: Node, bias: np.ndarray) -> None:
    node.inputs = [*node.inputs[:2], Builder(network, node).constant(bias)]


def moved_amount(node: Node, qparams: dict[str, QuantParams]) -> float:
    """What a move of the zero point really adds: a whole number of steps."""
    source = next(tensor for tensor in node.inputs if tensor.name in qparams)
    before, after = qparams[source.name], qparams[node.outputs[0].name]
    return (before.zero_point - after.zero_point) * before.scale


def _is_relabelling(node: Node, qparams: dict[str, QuantParams]) -> bool:
    operands = split_operands(node)
    assert operands is not None
    step = qparams[operands[0].name].scale
    return (
        step == qparams[node.outputs[0].name].scale
        and abs(moved_amount(node, qparams) - operands[1].item()) < 0.51 * step
    )


def _with_rounding_of_move(
    network: Network, conv: Convolution, maker: Node | None, qparams: dict[str, QuantParams]
) -> Convolution:
    """The bias takes the fraction of a step that the move before it leaves out."""
    if maker is None or not moves_zero_point(network, maker) or (operands := split_operands(maker)) is None:
        return conv
    rest = np.full(conv.input_count, operands[1].item() - moved_amount(maker, qparams))
    return replace(conv, bias=conv.offsets + conv.response_to(rest))
