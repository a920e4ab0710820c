"""Scales for a product of two tensors, on an NPU whose kernel wraps around where it overflows.

The integers' product must have 16 bits, so the gate gets 128 steps on each side of zero. The result does not saturate,
so its range must hold all that the operands' ranges can give.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from graphfix.ir.activations import SIGMOID_IS_FLAT
from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.elementwise import evaluate
from graphfix.ir.gates import before_spreading, is_product, is_silu_product, signal_and_gate
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, clip_bounds, consumers, producer
from graphfix.ir.quant_params import INT8_MAX, INT8_STEPS, QuantParams
from graphfix.quantize.ranges import Range

_GATE_STEPS = 128
_SIGMOID_WRAPS = 88.5
"""Just beyond it the kernel changes sign, unless a copy before it clips."""
_WORTH_A_PASS = 1.2
"""How much coarser a centred input's steps may be."""
_SLACK = 2.5
"""In steps: for the rounding of the gate and of its input, and for the NPU's own sigmoid."""


@dataclass(frozen=True)
class _Pointwise:
    """gate = function(gain * signal + offset), by channel."""

    function: Node
    gain: np.ndarray
    offset: np.ndarray


def centre_gates(network: Network, ranges: Mapping[str, Range], *, only_silu: bool) -> dict[str, QuantParams]:
    """Each gate's parameters. A clip from zero becomes a Relu that saturates, and any other gate is requantized.

    A SiLU's input is centred instead where it nearly is, which saves that pass, or where nothing may come between.
    """
    params: dict[str, QuantParams] = {}
    for node in list(filter(is_product, network.nodes)):
        signal, operand = signal_and_gate(node)
        if is_silu_product(node) and (centred := _centred_input(network, signal, ranges, at_any_cost=only_silu)):
            params[signal.name] = centred
            continue
        gate = before_spreading(operand)
        if gate.name in params:
            continue
        maker, (low, high) = producer(gate), _range_of(gate, ranges)
        bounds = clip_bounds(maker) if maker is not None and not network.is_output(gate) else None
        if maker is not None and bounds is not None and bounds[0] == 0 and bounds[1] < math.inf:
            maker.op, maker.inputs, maker.attrs = "Relu", maker.inputs[:1], {}
            high = bounds[1]
        elif (conv := Convolution.of(maker)) and not conv.only_copies and gate is not operand:
            pass  # It rounds anyway.
        elif gate is operand:
            gate = Builder(network, node).op("Identity", operand)
            node.inputs[1 if node.inputs[1] is operand else 0] = gate
        else:
            readers, source = [reader for reader in consumers(gate) if _leads_to(reader, operand)], gate
            gate = Builder(network, node).op("Identity", source)
            for reader in readers:
                reader.inputs = [gate if tensor is source else tensor for tensor in reader.inputs]
        params[gate.name] = _centred(low, high)
        network.edit_count += 1
    network.tidy()
    return params


def _centred(low: float, high: float) -> QuantParams:
    return QuantParams(max(high / _GATE_STEPS, -low / INT8_MAX) or 1 / _GATE_STEPS, -1)


def _centred_input(
    network: Network, signal: Tensor, ranges: Mapping[str, Range], *, at_any_cost: bool
) -> QuantParams | None:
    low, high = _range_of(signal, ranges)
    is_private = len(consumers(signal)) == 2 and not network.is_output(signal)
    low = max(low, -SIGMOID_IS_FLAT) if is_private else low
    high = min(high, _SIGMOID_WRAPS) if at_any_cost else high
    conv, centred = Convolution.of(producer(signal)), _centred(max(low, -_SIGMOID_WRAPS + 1), high)
    is_cheap = centred.scale * INT8_STEPS <= _WORTH_A_PASS * (high - low) and is_private
    return centred if at_any_cost or (is_cheap and conv is not None and not conv.only_copies) else None


def _leads_to(reader: Node, spread: Tensor) -> bool:
    while (maker := producer(spread)) is not None and maker is not reader and len(maker.outputs) == 1:
        if any(tensor is reader.outputs[0] for tensor in maker.inputs):
            return True
        if not maker.inputs or spread is before_spreading(spread):
            return False
        spread = maker.inputs[0]
    return maker is reader


def _range_of(tensor: Tensor, ranges: Mapping[str, Range]) -> Range:
    maker = producer(tensor)
    if maker is not None and maker.op in ("Sigmoid", "Tanh"):
        return (0.0, INT8_STEPS / 256) if maker.op == "Sigmoid" else (-1.0, 1.0)
    if tensor.name in ranges or maker is None:
        return ranges.get(tensor.name, (0.0, 0.0))
    parts = [_range_of(part, ranges) for part in (maker.inputs if maker.op == "Concat" else maker.inputs[:1])]
    return min(low for low, _ in parts), max(high for _, high in parts)


def useful_ranges(network: Network, product: Node) -> dict[str, Range]:
    """Of the tensors that only an exact activation reads: beyond these, its gate is flat."""
    signal, found = _operands(product)[0], _pointwise(product)
    if found is None or network.is_output(signal) or len(consumers(signal)) != 2 or (found.gain <= 0).any():
        return {}
    is_sigmoid, argument = found.function.op == "Sigmoid", found.function.inputs[0]
    if not is_sigmoid and (clip_bounds(found.function) or (1, 1))[0] != 0:
        return {}
    shut = -SIGMOID_IS_FLAT if is_sigmoid else 0.0
    useful = {signal.name: (min(float(((shut - found.offset) / found.gain).min()), 0.0), math.inf)}
    if is_sigmoid and argument is not signal and network.sole_consumer(argument):
        useful[argument.name] = (shut, SIGMOID_IS_FLAT)
    return useful


def reach(product: Node, range_of: Callable[[Tensor], Range]) -> Range:
    """All that a product can be, with a margin."""
    (signal, gate), found = _operands(product), _pointwise(product)
    values, (low, high) = np.linspace(*range_of(signal), INT8_STEPS + 1)[:, None], range_of(gate)
    if _is_never_negative(before_spreading(gate)):
        low = 0.0
    gates = [np.array(low), np.array(high)]
    if found is not None:
        argument = found.function.inputs[0]
        inner, step = found.gain * values + found.offset, 0.0
        if found.function.op == "Sigmoid":
            inner, step = inner.clip(*range_of(argument)), float(np.ptp(range_of(argument))) / INT8_STEPS
        slack = _SLACK * high / _GATE_STEPS
        gates = [
            (evaluate([found.function], argument, inner + side * step) + side * slack).clip(low, high)
            for side in (-1, 1)
        ]
    results = np.concatenate([(values * each).ravel() for each in gates] + [[0.0]])
    margin = _SLACK * float(np.ptp(results)) / INT8_STEPS
    return float(results.min()) - (margin if results.min() < 0 else 0), float(results.max()) + margin


def _is_never_negative(tensor: Tensor) -> bool:
    maker = producer(tensor)
    if maker is None:
        return False
    conv = Convolution.of(maker)
    is_factor = conv is not None and conv.weights[0].size == 1 and conv.weights.min() >= 0 and not conv.offsets.any()
    if is_factor or maker.op == "Identity":
        return _is_never_negative(maker.inputs[0])
    return maker.op == "Sigmoid" or (clip_bounds(maker) or (-1, 0))[0] == 0


def _operands(product: Node) -> tuple[Tensor, Tensor]:
    """Once `centre_gates` has run."""
    first, second = product.inputs
    for signal, gate in ((first, second), (second, first)):
        maker = producer(before_spreading(gate))
        if maker is not None and (maker.op == "Identity" or _function_of(gate, signal)):
            return signal, gate
    return signal_and_gate(product)


def _pointwise(product: Node) -> _Pointwise | None:
    signal, gate = _operands(product)
    return _function_of(gate, signal)


def _function_of(gate: Tensor, signal: Tensor) -> _Pointwise | None:
    function = producer(gate)
    if function is not None and function.op == "Identity":
        function = producer(function.inputs[0])
    if function is None or function.op not in ("Sigmoid", "Relu", "Clip"):
        return None
    if function.inputs[0] is signal:
        return _Pointwise(function, np.ones(1), np.zeros(1))
    maker = producer(function.inputs[0])
    conv = Convolution.of(maker)
    if maker is None or conv is None or maker.inputs[0] is not signal or conv.weights[0].size > 1:
        return None
    return _Pointwise(function, conv.weights.ravel(), conv.offsets) if gate.shape == signal.shape else None
