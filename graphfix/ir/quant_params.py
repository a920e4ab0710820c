"""The quantization parameters of one int8 tensor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

INT8_MIN, INT8_MAX = -128, 127
INT8_STEPS = INT8_MAX - INT8_MIN
_FEWEST_TO_JUDGE = 50


def outlier_limit(peaks: Sequence[float]) -> float:
    """A tensor's largest value in each sample gives a size past which a sample is an outlier, and sets no range.

    On one image in hundreds, some real models reach fifty times their usual values.
    """
    return 3 * sorted(peaks)[-2 - len(peaks) // 100] if len(peaks) >= _FEWEST_TO_JUDGE else np.inf


@dataclass(frozen=True)
class QuantParams:
    """An activation's quantization: value = scale * (integer - zero_point)."""

    scale: float
    zero_point: int

    def __post_init__(self) -> None:
        # Files hold float32, and equal parameters must compare equal after a round trip.
        object.__setattr__(self, "scale", float(np.float32(self.scale)))
        object.__setattr__(self, "zero_point", int(self.zero_point))

    @property
    def low(self) -> float:
        return self.scale * (INT8_MIN - self.zero_point)

    @property
    def high(self) -> float:
        return self.scale * (INT8_MAX - self.zero_point)

    def quantize(self, values: np.ndarray) -> np.ndarray:
        steps = np.rint(values / np.float32(self.scale)) + self.zero_point
        return np.clip(steps, INT8_MIN, INT8_MAX).astype(np.int8)

    def dequantize(self, steps: np.ndarray) -> np.ndarray:
        return (steps.astype(np.float32) - self.zero_point) * np.float32(self.scale)
