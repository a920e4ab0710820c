"""Keeps each product of two tensors at scales at which Arm's kernel for it does not wrap around.

The quantizer chooses such scales. Here every product is checked on all that can reach it, and one that could still
overflow gets copies around it. `truncation.py` makes up for the kernel's rounding down.
"""

from dataclasses import replace

import numpy as np

from graphfix.backends.ethos_n import kernels
from graphfix.backends.ethos_n.copies import copy, twin
from graphfix.backends.tflite.graph import RESIZE, Graph, Operator, Tensor
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN, INT8_STEPS, QuantParams

_LEVELS = np.arange(INT8_MIN, INT8_MAX + 1)
_HALF_RANGE = 128
_SIGMOID_SLACK = 2
"""Steps by which the NPU's sigmoid, an approximation, is allowed to differ from the true one."""

_Bounds = tuple[np.ndarray, np.ndarray]


def true_product(operator: Operator, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """In the result's integers, before any rounding."""
    steps = np.multiply(*map(kernels.steps_of, operator.inputs, (left, right)))
    return np.asarray(steps * kernels.rescale_factors(operator)[0] + operator.outputs[0].zero_point)


def can_wrap(graph: Graph, operator: Operator) -> bool:
    """Whether the kernel is more than its rounding away from the true product, for any values that can reach it."""
    left, right = _reachable(graph, operator)
    return bool(np.abs(kernels.product(operator, left, right) - true_product(operator, left, right)).max() > 1.5)


def without_wrapping(graph: Graph) -> Graph:
    """The same results, but for one more rounding at each copy."""
    operators = []
    for operator in graph.operators:
        operators += _with_copies(operator) if operator.code == "MUL" and can_wrap(graph, operator) else [operator]
    return Graph(operators, graph.inputs, graph.outputs)


def _with_copies(operator: Operator) -> list[Operator]:
    """One centres an operand, so that the integers' product has 16 bits. One saturates the result."""
    (left, right), result, before = operator.inputs, operator.outputs[0], []
    if kernels.farthest_step(left) * kernels.farthest_step(right) >= 2**15:
        params = QuantParams(max(right.params.high / _HALF_RANGE, -right.params.low / INT8_MAX), -1)
        centred = Tensor.computed(f"{result.name}/centred", right.shape, params)
        before, right = [copy(right, centred)], centred
    corners = np.outer([left.params.low, left.params.high], [right.params.low, right.params.high])
    scale = float(np.ptp(corners)) / (INT8_STEPS - 2)
    whole = twin(result, "product")
    whole.scales, whole.zero_point = np.array([scale], np.float32), INT8_MIN + 1 + round(-corners.min() / scale)
    return [*before, replace(operator, inputs=[left, right], outputs=[whole]), copy(whole, result)]


def _reachable(graph: Graph, operator: Operator) -> _Bounds:
    """The operands' integers, in pairs that include the extremes."""
    for signal, gate in (operator.inputs, operator.inputs[::-1]):
        if (bounds := _as_function_of(graph, gate, signal)) is not None:
            pairs = _LEVELS[:, None], np.stack(bounds)
            return pairs if signal is operator.inputs[0] else pairs[::-1]
    left, right = (np.array(_extremes(graph, tensor)) for tensor in operator.inputs)
    return np.arange(left[0], left[1] + 1)[:, None], np.arange(right[0], right[1] + 1)


def _as_function_of(graph: Graph, tensor: Tensor, signal: Tensor) -> _Bounds | None:
    """Its least and greatest integers, as [signal's integer, channel], if it depends on that one value alone."""
    if tensor is signal:
        return _LEVELS[:, None], _LEVELS[:, None]
    maker = graph.producers.get(tensor)
    before = _as_function_of(graph, maker.sources[0], signal) if maker and _is_pointwise(maker) else None
    if maker is None or before is None:
        return None
    return _through(maker, before)


def _is_pointwise(operator: Operator) -> bool:
    if operator.code == "DEPTHWISE_CONV_2D" or (operator.code == "CONV_2D" and operator.weights.shape[3] == 1):
        return operator.weights.shape[1:3] == (1, 1) and operator.sources[0].shape[:3] == operator.outputs[0].shape[:3]
    return operator.code == "LOGISTIC"


def _through(operator: Operator, bounds: _Bounds) -> _Bounds:
    source, result = operator.sources[0].params, operator.outputs[0].params
    steps = np.stack(bounds) - source.zero_point
    if operator.code == "LOGISTIC":
        values, slack = (1 + np.tanh(steps * source.scale / 2)) / 2, _SIGMOID_SLACK
    else:
        weights = operator.weights
        values, slack = (steps * weights.values.ravel() + operator.bias.values) * weights.scales * source.scale, 0
    levels = values / result.scale + result.zero_point
    # The NPU's multipliers have 16 bits, so near a tie it may round the other way.
    lowest, highest = np.ceil(levels.min(axis=0) - 0.52) - slack, np.floor(levels.max(axis=0) + 0.52) + slack
    return lowest.clip(*operator.clamp(result)).astype(int), highest.clip(*operator.clamp(result)).astype(int)


def _extremes(graph: Graph, tensor: Tensor) -> tuple[int, int]:
    """Of its integers, whatever the stage's input."""
    maker = graph.producers.get(tensor)
    if maker is None:
        return INT8_MIN, INT8_MAX
    if maker.code == "CONCATENATION":
        parts = [_extremes(graph, part) for part in dict.fromkeys(maker.sources)]
        return min(low for low, _ in parts), max(high for _, high in parts)
    if _only_repeats(maker):
        return _extremes(graph, graph.image_of(maker))
    if _is_pointwise(maker) and graph.image_of(maker) is maker.sources[0]:
        low, high = _extremes(graph, maker.sources[0])
        lowest, highest = _through(maker, (np.array([[low]]), np.array([[high]])))
        return int(lowest.min()), int(highest.max())
    return maker.clamp(tensor.params)


def _only_repeats(operator: Operator) -> bool:
    """Whether each integer of its result is one of its input's, or the zero point: so it is where a gate is spread."""
    if operator.code == "DEPTHWISE_CONV_2D" and operator.sources[0].params == operator.outputs[0].params:
        gains = operator.weights.values * operator.weights.scales
        is_one_tap = (np.count_nonzero(gains, axis=(0, 1, 2)) == 1).all() and np.allclose(gains.sum(axis=(0, 1, 2)), 1)
        return bool(is_one_tap and not operator.bias.values.any() and operator.weights.shape[1:3] != (1, 1))
    return operator.code == RESIZE or (
        operator.code == "QUANTIZE" and operator.sources[0].params == operator.outputs[0].params
    )
