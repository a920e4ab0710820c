"""What the NPU does in one step, as both sides of the comparison describe it."""

import math
from dataclasses import dataclass, fields

FULL_RANGE = (-128, 127)
_PRECISION = 2e-4
"""Multipliers have 16 bits."""


@dataclass(frozen=True)
class Mce:
    """A convolution on the MAC engine. `bias` and `multiplier` are the first filter's."""

    operation: str
    weights: str
    """"int8" for the stage's own, "uint8" for those that the compiler makes up."""
    kernel: tuple
    stride: tuple
    pad: tuple
    upsample: str
    input_zero_point: int
    output_zero_point: int
    bias: int
    multiplier: float


@dataclass(frozen=True)
class Clamp:
    bounds: tuple


@dataclass(frozen=True)
class Ple:
    """A kernel of the layer engine. One that only picks or averages values has no zero points."""

    kernel: str
    input_zero_points: tuple = ()
    output_zero_point: int | None = None
    multipliers: tuple = ()
    window: tuple = ()


def weight_header(stream):
    """The first filter's bias, multiplier and output zero point. After 16 bits of length, its stream starts so."""
    bits = int.from_bytes(stream[6:10], "little") >> 1
    zero_point = (bits >> 22) & 0xFF
    return {
        "bias": int.from_bytes(stream[2:6], "little", signed=True),
        "multiplier": (bits & 0xFFFF) / 2 ** ((bits >> 16) & 0x3F),
        "output_zero_point": zero_point - 256 * (zero_point > 127),
    }


def ple_step(kernel, input_zero_points, output_zero_point, multipliers, window=()):
    """Keeps what this kernel uses."""
    counts = {"ADDITION": 0, "ADDITION_RESCALE": 2, "LEAKY_RELU": 2, "SIGMOID": 1}
    if kernel not in counts:
        return Ple(kernel, window=window)
    return Ple(kernel, tuple(input_zero_points), output_zero_point, tuple(multipliers[: counts[kernel]]))


def differences(found, meant):
    pairs = [(field.name, getattr(found, field.name), getattr(meant, field.name)) for field in fields(found)]
    return [f"{name.replace('_', ' ')} {a}, not {b}" for name, a, b in pairs if not _same(a, b)]


def _same(a, b):
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float):
        # The layer engine takes a factor under 2^-17 for zero, which changes no int8 result.
        return math.isclose(a, b, rel_tol=_PRECISION) or (a == 0 and b < 2**-16)
    return a == b
