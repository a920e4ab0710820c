"""The arithmetic of the Ethos-N's layer engine, after the kernels in driver stack 25.03's `firmware/ple/src`.

It differs from TFLite's in rounding, and in wrapping around at some scales. How the engine's own instructions for a
power and a reciprocal round is not documented; here they round to the nearest. Max pools are exact.
"""

import math
from collections.abc import Callable

import numpy as np

from graphfix.backends.tflite.graph import Operator, Tensor
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN

SIGMOID_UNIT = 256 * math.log2(math.e)
SIGMOID_REACH = 2**15
"""In those units, where the kernel's 16-bit exponent changes sign: at 88.7."""
_UINT16_MAX = 2**16 - 1


def rescale_factors(operator: Operator) -> list[float]:
    """By which its kernel multiplies, as the Support Library works them out."""
    scales, result = [tensor.scales[0] for tensor in operator.inputs], operator.outputs[0].scales[0]
    if operator.code == "ADD":
        return [float(scale) / float(result) for scale in scales]
    if operator.code == "MUL":
        return [float(scales[0] * scales[1]) / float(result)]
    if operator.code == "LEAKY_RELU":
        return [float(scales[0] / result), float(np.float32(operator.options.alpha) * (scales[0] / result))]
    return [float(scales[0]) * SIGMOID_UNIT * (2 if operator.code == "TANH" else 1)]


def steps_of(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) - tensor.zero_point


def farthest_step(tensor: Tensor) -> int:
    return max(INT8_MAX - tensor.zero_point, tensor.zero_point - INT8_MIN)


def _fixed_point(factor: float, bits: int = 16) -> tuple[int, int]:
    """A multiplier and a shift."""
    fraction, exponent = math.frexp(factor)
    return (int(fraction * 2**bits), max(bits - exponent, 0)) if exponent >= -16 else (0, 0)


def _shifted(values: np.ndarray, shift: int) -> np.ndarray:
    """The instruction has five bits for it."""
    return values >> shift % 32


def _rescaled(steps: np.ndarray, factor: float) -> np.ndarray:
    """Ties round up."""
    multiplier, shift = _fixed_point(factor)
    return (_shifted(steps * multiplier, shift - 1).clip(-(2**15), 2**15 - 1) + 1).astype(np.int16) >> 1


def _saturated(steps: np.ndarray, operator: Operator) -> np.ndarray:
    return (steps.astype(np.int16) + np.int16(operator.outputs[0].zero_point)).clip(INT8_MIN, INT8_MAX).astype(np.int8)


def add(operator: Operator, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each operand is rounded by itself."""
    steps = map(steps_of, operator.inputs, (left, right))
    return _saturated(np.add(*map(_rescaled, steps, rescale_factors(operator))), operator)


def leaky_relu(operator: Operator, values: np.ndarray) -> np.ndarray:
    steps = steps_of(operator.inputs[0], values)
    return _saturated(np.maximum(*(_rescaled(steps, factor) for factor in rescale_factors(operator))), operator)


def product(operator: Operator, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """It keeps 16 bits of the steps' product, shifts without regard to the sign, rounds down, and does not saturate."""
    multiplier, shift = _fixed_point(rescale_factors(operator)[0], 15)
    steps = np.multiply(*map(steps_of, operator.inputs, (left, right))).astype(np.int16).astype(np.int64)
    shifted = np.minimum(_shifted(steps * multiplier % 2**32, shift), _UINT16_MAX)
    return np.asarray(shifted + operator.outputs[0].zero_point).astype(np.int8)


def sigmoid(operator: Operator, values: np.ndarray) -> np.ndarray:
    """And tanh, whose integers are the sigmoid's at twice the input. It works with 8 fractional bits."""
    (multiplier, shift), steps = _fixed_point(rescale_factors(operator)[0]), steps_of(operator.inputs[0], values)
    exponents = (-np.minimum(_shifted(np.abs(steps) * multiplier, shift), _UINT16_MAX)).astype(np.int16)
    powers = np.minimum(np.rint(256 * np.exp2(exponents / 256)), _UINT16_MAX).astype(np.int64)
    shares = np.minimum(np.rint(2**16 / np.maximum((powers + 256) % 2**16, 1)), _UINT16_MAX).astype(np.int64)
    above_half = shares - (shares >> 8) + INT8_MIN  # A share of 256 becomes 255.
    return np.where(steps < 0, -above_half, above_half).astype(np.int8)


ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "ADD": add,
    "MUL": product,
    "LEAKY_RELU": leaky_relu,
    "LOGISTIC": sigmoid,
    "TANH": sigmoid,
}
AVERAGES = ("MEAN", "AVERAGE_POOL_2D")


def results(operator: Operator, *operands: np.ndarray) -> np.ndarray:
    """Of an elementwise operator, with any clip that it ends with."""
    return ELEMENTWISE[operator.code](operator, *operands).clip(*operator.clamp(operator.outputs[0].params))


def _is_of_a_whole_image(average: Operator) -> bool:
    return average.outputs[0].shape[1:3] == (1, 1) and average.sources[0].shape[1] > 3


def division_shift(average: Operator) -> int:
    """An average adds half the count, and multiplies by one more than 2 to this power over the count."""
    return 20 if _is_of_a_whole_image(average) else 16


def average(operator: Operator, values: np.ndarray) -> np.ndarray:
    """Of a whole image, or of the pixels under a 3x3 window."""
    if _is_of_a_whole_image(operator):
        sums, counts = values.sum(axis=(1, 2), keepdims=True), np.array(values.shape[1] * values.shape[2])
    else:
        sums, counts = _window_sums(values), _window_sums(np.ones_like(values[..., :1]))
    shift = division_shift(operator)
    means = np.asarray((sums + counts // 2) * (2**shift // counts + 1) >> shift)
    return means.clip(*operator.clamp(operator.outputs[0].params)).astype(np.int8)


def _window_sums(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values.astype(np.int32), [(0, 0), (1, 1), (1, 1), (0, 0)])
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return np.asarray(rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:])
