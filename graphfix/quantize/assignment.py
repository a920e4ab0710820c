"""Gives every activation of a stage its quantization parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.gates import is_product
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, clip_bounds, consumers, producer, split_operands, variables
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN, INT8_STEPS, QuantParams
from graphfix.quantize.products import centre_gates, reach, useful_ranges
from graphfix.quantize.ranges import Range
from graphfix.quantize.scheme import Scheme
from graphfix.quantize.sharing import is_clipped_at_once, keeps_qparams, moves_zero_point, shifts_channels

ACTIVATION_BOUNDS = ((0.0, math.inf), (0.0, 6.0), (-1.0, 1.0))
"""The clips that TFLite has as activations. Any other is done by saturation, so it fixes its range."""
_FIXED_QPARAMS = {"Sigmoid": QuantParams(1 / 256, INT8_MIN), "Tanh": QuantParams(1 / 128, 0)}
_SILU_FLOOR, _HARD_SWISH_FLOOR = -6.3, -3.0
"""Below these the result is 0 in int8, so the input's range need go no lower."""
_WIDEST_SHARING = 2.0
"""A Concat's input keeps its own scale, and is requantized, if sharing would widen its range by more."""
_WORTH_ONE_ROUNDING = 1.4
"""A step that is this much coarser adds as much noise as rounding twice."""
_LARGEST_MULTIPLIER = 100.0
"""Of input step (times weight step) to output step. Arm's driver and LiteRT each refuse a little more."""


@dataclass(eq=False)
class _Group:
    """Tensors that share their quantization parameters."""

    low: float
    high: float
    narrowest: float = math.inf
    bounds: Range | None = None
    levels: int | None = None
    fixed: QuantParams | None = None
    sources: list[Tensor] = field(default_factory=list)
    least_scale: float = 1e-12
    merged_into: _Group | None = None

    def root(self) -> _Group:
        group = self
        while group.merged_into is not None:
            self.merged_into = group = group.merged_into
        return group


def assign_qparams(
    networks: Sequence[Network], ranges: Mapping[str, Range], levels: Mapping[str, int], scheme: Scheme
) -> list[tuple[dict[str, QuantParams], list[str]]]:
    """For each stage, the parameters, and notes on scales that the model came with but the NPU cannot keep.

    A tensor that one stage hands to another has the same in both, so that they can share its buffer.
    Adds an Identity, which requantizes, before each Concat input that needs its own.
    """
    stages, handed_on = list[tuple[Network, dict[str, _Group]]](), dict[str, _Group]()
    for network in networks:
        stages.append((network, groups := _form_groups(network, ranges, levels, scheme, handed_on)))
        handed_on |= {tensor.name: groups[tensor.name] for tensor in network.outputs}
    shifts = {node.name for network in networks for node in network.nodes if scheme.by_effect and shifts_channels(node)}
    for network, groups in stages:
        _leave_room_for(shifts, network, groups)
    while True:
        chosen: dict[int, QuantParams] = {}
        found = [_qparams(*stage, shifts, scheme.symmetric, chosen) for stage in stages]
        too_fine = [each for stage, qparams in zip(stages, found, strict=True) for each in _too_fine(*stage, qparams)]
        if not too_fine:
            return [(qparams, _notes(network, qparams)) for network, qparams in zip(networks, found, strict=True)]
        for group, least in too_fine:
            group.least_scale = 1.5 * least


def _too_fine(
    network: Network, groups: Mapping[str, _Group], qparams: Mapping[str, QuantParams]
) -> Iterator[tuple[_Group, float]]:
    for node in network.nodes:
        name, least = node.outputs[0].name, _least_scale(node, qparams)
        if least > qparams[name].scale and least > groups[name].root().least_scale:
            yield groups[name].root(), least


def _notes(network: Network, qparams: Mapping[str, QuantParams]) -> list[str]:
    return [
        f"{name} does not keep its scale {given.scale:.4g}; the NPU needs {qparams[name].scale:.4g}"
        for name, given in network.provenance.qparams.items()
        if qparams.get(name, given) != given
    ]


def _form_groups(
    network: Network,
    ranges: Mapping[str, Range],
    levels: Mapping[str, int],
    scheme: Scheme,
    handed_on: Mapping[str, _Group],
) -> dict[str, _Group]:
    groups: dict[str, _Group] = {}
    forms, given = scheme.forms, network.provenance.qparams
    gates = centre_gates(network, ranges, only_silu=forms.only_silu_products) if forms.products_wrap else {}

    def start(tensor: Tensor, fixed: QuantParams | None = None) -> _Group:
        low, high = ranges.get(tensor.name, (0.0, 0.0))
        low = max(low, lowest_that_matters(network, tensor))
        groups[tensor.name] = _Group(low, high, high - low, fixed=fixed or given.get(tensor.name), sources=[tensor])
        return groups[tensor.name]

    for tensor in network.inputs:
        if tensor.name in handed_on and tensor.name not in gates:
            groups[tensor.name] = handed_on[tensor.name]
        else:
            start(tensor, gates.get(tensor.name) or scheme.grids.get(tensor.name))
    for node in list(network.nodes):
        source, result = variables(node)[0], node.outputs[0]
        if keeps_qparams(network, node, means_rescale=forms.means_rescale):
            shared = groups[source.name].root()
            groups.update({tensor.name: shared for tensor in node.outputs})
            if shared.fixed is None and shared.bounds is None:
                shared.fixed = given.get(result.name)
        elif node.op == "Concat":
            groups[result.name] = _concat_group(network, node, groups)
        else:
            group = start(result, gates.get(result.name) or _FIXED_QPARAMS.get(node.op))
            if forms.products_wrap and is_product(node):
                _cover_product(network, node, groups)
            bounds = clip_bounds(node)
            if bounds is not None and bounds not in ACTIVATION_BOUNDS:
                group.bounds = bounds
            if result.name in levels and result.name not in gates:
                group.bounds, group.levels, group.fixed = bounds, levels[result.name], None
            if is_clipped_at_once(network, source):
                groups[source.name] = group
            if moves_zero_point(network, node) and (operands := split_operands(node)):
                before, amount = groups[source.name].root(), float(operands[1].item())
                # Zero must exist on both sides of the move.
                before.low, before.high = min(before.low, -amount), max(before.high, -amount)
    network.tidy()
    return groups


def _cover_product(network: Network, node: Node, groups: Mapping[str, _Group]) -> None:
    def range_of(tensor: Tensor) -> Range:
        params = _covering(groups[tensor.name].root(), symmetric=False)
        return params.low, params.high

    for name, (low, high) in useful_ranges(network, node).items():
        sources = (group := groups[name].root()).sources
        if len(sources) == 1 and sources[0] is network.tensors()[name]:  # Not an earlier stage's.
            group.low, group.high = max(group.low, low), min(group.high, high)
    group = groups[node.outputs[0].name]
    group.low, group.high = reach(node, range_of)
    group.narrowest, group.fixed = group.high - group.low, None


def lowest_that_matters(network: Network, tensor: Tensor) -> float:
    """Where the activation that alone reads these values goes flat."""
    while (reader := network.sole_consumer(tensor)) and reader.op in ("Concat", "DepthToSpace", "MaxPool"):
        tensor = reader.outputs[0]
    readers = [] if network.is_output(tensor) else sorted(consumers(tensor), key=lambda reader: reader.op)
    ops = [reader.op for reader in readers]
    if ops == ["Mul", "Sigmoid"] and any(operand is readers[1].outputs[0] for operand in readers[0].inputs):
        return _SILU_FLOOR
    return {("HardSwish",): _HARD_SWISH_FLOOR, ("Relu",): 0.0}.get(tuple(ops), -math.inf)


def _concat_group(network: Network, node: Node, groups: dict[str, _Group]) -> _Group:
    parts = [groups[tensor.name].root() for tensor in node.inputs]
    given = network.provenance.qparams.get(node.outputs[0].name)
    if all(part is parts[0] for part in parts):
        return parts[0]
    extents = [(part.fixed.low, part.fixed.high) if part.fixed else (part.low, part.high) for part in parts]
    whole = _Group(min(low for low, _ in extents), max(high for _, high in extents), fixed=given)
    if given is None and all(part.fixed == parts[0].fixed for part in parts):
        whole.fixed = parts[0].fixed
    copies: dict[str, Tensor] = {}
    for index, (tensor, part) in enumerate(zip(list(node.inputs), parts, strict=True)):
        if part.root() is whole:
            continue
        is_private = len(part.sources) == 1 and part.sources[0] is tensor and network.sole_consumer(tensor) is node
        fits = is_private or whole.high - whole.low <= _WIDEST_SHARING * part.narrowest
        if part.bounds is None and part.fixed == whole.fixed and (fits or part.fixed is not None):
            part.merged_into = whole
            whole.sources += part.sources
            whole.narrowest = min(whole.narrowest, math.inf if is_private else part.narrowest)
        else:
            if tensor.name not in copies:
                copies[tensor.name] = Builder(network, node).op("Identity", tensor)
                groups[copies[tensor.name].name] = whole
                whole.sources.append(copies[tensor.name])
            node.inputs[index] = copies[tensor.name]
    whole.narrowest = min(whole.narrowest, whole.high - whole.low)
    return whole


def _leave_room_for(shifts: set[str], network: Network, groups: Mapping[str, _Group]) -> None:
    """Widen the ranges before each shift a little, if it can then keep their scale."""
    for node in (node for node in network.nodes if node.name in shifts):
        after, tensor = groups[node.outputs[0].name].root(), node.inputs[0]
        maker = producer(tensor)
        for earlier in [tensor, *(maker.inputs if maker is not None and maker.op == "LeakyRelu" else ())]:
            before = groups[earlier.name].root()
            if before.bounds is None or before.bounds[1] == math.inf:
                span = min(after.high - after.low, _WORTH_ONE_ROUNDING * (before.high - before.low))
                before.high = max(before.high, before.low + span)


def _qparams(
    network: Network, groups: Mapping[str, _Group], shifts: set[str], symmetric: bool, chosen: dict[int, QuantParams]
) -> dict[str, QuantParams]:
    """`chosen` has those of each group so far, and grows."""
    qparams: dict[str, QuantParams] = {}
    for tensor in network.tensors().values():
        group = groups[tensor.name].root()
        if id(group) not in chosen:
            maker = (
                tensor.inputs[0] if tensor.inputs and len(group.sources) == 1 and group.sources[0] is tensor else None
            )
            derived = _derived(network, maker, group, qparams, symmetric)
            if maker is not None and maker.name in shifts and not symmetric:
                derived = _shifted(qparams[maker.inputs[0].name], group)
            chosen[id(group)] = derived or _covering(group, symmetric)
        qparams[tensor.name] = chosen[id(group)]
    return qparams


def _derived(
    network: Network, maker: Node | None, group: _Group, qparams: Mapping[str, QuantParams], symmetric: bool
) -> QuantParams | None:
    """Parameters with the scale of the operator's input, so that nothing is rounded twice."""
    if maker is None or group.fixed is not None:
        return None
    before = qparams[variables(maker)[0].name]
    if moves_zero_point(network, maker) and (operands := split_operands(maker)):
        zero_point = before.zero_point - round(operands[1].item() / before.scale)
        return QuantParams(before.scale, zero_point) if INT8_MIN <= zero_point <= INT8_MAX else None
    if maker.op == "LeakyRelu" and not symmetric and before.scale * INT8_STEPS <= 1.3 * (group.high - group.low):
        zero_point = INT8_MIN + math.ceil(-group.low / before.scale - 1e-3)
        if zero_point <= before.zero_point and before.scale >= group.least_scale:
            return QuantParams(before.scale, zero_point)
    return None


def _shifted(before: QuantParams, group: _Group) -> QuantParams | None:
    share = before.scale * INT8_STEPS / (group.high - group.low or 1.0)
    if group.fixed is not None or group.bounds is not None or before.scale < group.least_scale or share < 0.9:
        return None
    return QuantParams(before.scale, min(INT8_MIN + math.ceil(-group.low / before.scale), INT8_MAX))


def _covering(group: _Group, symmetric: bool) -> QuantParams:
    if group.fixed is not None and group.fixed.scale >= group.least_scale:
        return group.fixed
    low, high = (group.fixed.low, group.fixed.high) if group.fixed else (group.low, group.high)
    if group.levels is not None:  # At the top of int8, so that saturation leaves just this many steps above zero.
        return QuantParams(max((high or 1.0) / group.levels, group.least_scale), INT8_MAX - group.levels)
    if group.bounds is not None:
        return _saturating(group.bounds, low, high, group.least_scale)
    if low == high:
        high = 1.0
    if symmetric:
        return QuantParams(max(max(-low, high) / INT8_MAX, group.least_scale), 0)
    scale = max((high - low) / INT8_STEPS, group.least_scale)
    return QuantParams(scale, INT8_MIN + round(-low / scale))


def _saturating(bounds: Range, low: float, high: float, least_scale: float) -> QuantParams:
    """An int8 range that ends on each bound which the values come near."""
    margin = high - low or 1.0
    low = bounds[0] if bounds[0] > low - margin else low
    high = bounds[1] if bounds[1] < high + margin else high
    scale = max((high - low or 1.0) / INT8_STEPS, least_scale)
    if high == bounds[1] and low != bounds[0]:
        steps = math.floor(high / scale)
        if steps >= 4:
            return QuantParams(high / steps, INT8_MAX - steps)
        return QuantParams(scale, INT8_MAX - round(high / scale))
    steps = math.floor(-low / scale)
    # Many values sit on the lower bound, so meeting it exactly is worth a coarser step or a little clipping.
    if 0 < steps < 8 and -low / scale > steps + 0.7 and scale > least_scale * 1.5:
        steps += 1
    if high != bounds[1] and steps >= 2:
        return QuantParams(-low / steps, INT8_MIN + steps)
    return QuantParams(scale, INT8_MIN + round(-low / scale))


def _least_scale(node: Node, qparams: Mapping[str, QuantParams]) -> float:
    """The finest output step that keeps the operator's rescaling within what the NPU takes."""
    if node.op in _FIXED_QPARAMS:
        return 0.0
    step = (math.prod if node.op == "Mul" else max)([qparams[tensor.name].scale for tensor in variables(node)])
    if conv := Convolution.of(node):
        step *= float(np.abs(conv.weights).max()) / INT8_MAX
    elif node.op == "Mul" and (operands := split_operands(node)):
        step *= float(np.abs(operands[1]).max()) / INT8_STEPS
    return step / _LARGEST_MULTIPLIER
