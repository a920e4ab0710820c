"""Keeps the layer engine's kernels at scales at which they do not wrap around. `products.py` does so for MUL."""

import math
from dataclasses import replace

from graphfix.backends.ethos_n.copies import copy
from graphfix.backends.ethos_n.kernels import SIGMOID_REACH, farthest_step, rescale_factors
from graphfix.backends.tflite.graph import Operator, Tensor
from graphfix.ir.quant_params import QuantParams

_LEAST_SIGMOID_FACTOR = 2**-16
"""Under it, the shift does not fit its instruction."""
_RESCALE_REACH = 2**14 - 128
"""Beyond it, a rescaled step or the sum of two leaves 16 bits."""
_HALF_RANGE = 128


def sigmoid_wraps(operator: Operator) -> bool:
    if operator.code not in ("LOGISTIC", "TANH"):
        return False
    return _reach(operator) >= SIGMOID_REACH or rescale_factors(operator)[0] < _LEAST_SIGMOID_FACTOR


def rescaling_wraps(operator: Operator) -> bool:
    rescales = operator.code in ("ADD", "LEAKY_RELU") and not operator.moves_zero_point
    return rescales and _reach(operator) >= _RESCALE_REACH


def within_range(operator: Operator) -> list[Operator]:
    """It alone, or with a copy."""
    if sigmoid_wraps(operator):
        return _with_input_clipped(operator)
    if rescaling_wraps(operator):  # It gets coarser steps, and the copy saturates.
        result = operator.outputs[0]
        params = QuantParams(result.params.scale * (_reach(operator) // _RESCALE_REACH + 1), 0)
        coarse = Tensor.computed(f"{result.name}/coarse", result.shape, params)
        return [replace(operator, outputs=[coarse]), copy(coarse, result)]
    return [operator]


def _reach(operator: Operator) -> float:
    return max(map(math.prod, zip(map(farthest_step, operator.inputs), rescale_factors(operator), strict=False)))


def _with_input_clipped(operator: Operator) -> list[Operator]:
    """No result changes: the steps are cut by a power of two, and the curve is flat long before they saturate."""
    source, factor = operator.inputs[0], rescale_factors(operator)[0]
    if factor < _LEAST_SIGMOID_FACTOR:
        parts, gain = 2**-8 * factor / _LEAST_SIGMOID_FACTOR, 2**-8
    else:
        parts = 2 ** max(math.floor(math.log2(factor * _HALF_RANGE / SIGMOID_REACH)) + 1, 0)
        gain = min(parts, _HALF_RANGE)  # With more, any step but zero saturates all the same.
    params = QuantParams(source.params.scale / parts, 0)
    clipped = Tensor.computed(f"{operator.outputs[0].name}/clipped", source.shape, params)
    return [copy(source, clipped, factor=gain / parts), replace(operator, inputs=[clipped])]
