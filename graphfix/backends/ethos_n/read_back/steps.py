"""What the NPU does in one step, as both sides of the comparison describe it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

FULL_RANGE = (-128, 127)
_PRECISION = 2e-4
"""Multipliers have 15 or 16 bits."""
_MULTIPLIER_COUNTS = {"ADDITION": 0, "ADDITION_RESCALE": 2, "LEAKY_RELU": 2, "SIGMOID": 1, "MULTIPLICATION": 1}

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Mce:
    """A convolution on the MAC engine. `bias` and `multiplier` are the first filter's."""

    operation: str
    weights: str
    """"int8" for the stage's own, "uint8" for those that the compiler makes up."""
    kernel: Shape
    stride: Shape
    pad: Shape
    upsample: str
    input_zero_point: int
    output_zero_point: int
    bias: int
    multiplier: float


@dataclass(frozen=True)
class Clamp:
    bounds: Shape


@dataclass(frozen=True)
class Ple:
    """A kernel of the layer engine. One that only picks or averages values has no zero points."""

    kernel: str
    input_zero_points: Shape = ()
    output_zero_point: int | None = None
    multipliers: tuple[float, ...] = ()
    window: tuple[str | int, ...] = ()


Step = Mce | Clamp | Ple


class WeightHeader(TypedDict):
    bias: int
    multiplier: float
    output_zero_point: int


def weight_header(stream: bytes, *, is_signed: bool = True) -> WeightHeader:
    """The first filter's. After 16 bits of length, its stream starts so. The zero point is given as for int8."""
    bits = int.from_bytes(stream[6:10], "little") >> 1
    zero_point = (bits >> 22) & 0xFF
    return {
        "bias": int.from_bytes(stream[2:6], "little", signed=True),
        "multiplier": (bits & 0xFFFF) / 2 ** ((bits >> 16) & 0x3F),
        "output_zero_point": (zero_point ^ 0x80 if is_signed else zero_point) - 128,
    }


def ple_step(
    kernel: str,
    input_zero_points: Sequence[int],
    output_zero_point: int,
    multipliers: Sequence[float],
    window: tuple[str | int, ...] = (),
) -> Ple:
    """Keeps what this kernel uses."""
    if kernel not in _MULTIPLIER_COUNTS:
        return Ple(kernel, window=window)
    return Ple(kernel, tuple(input_zero_points), output_zero_point, tuple(multipliers[: _MULTIPLIER_COUNTS[kernel]]))


def differences(found: Step, meant: Step) -> list[str]:
    pairs = [(field.name, getattr(found, field.name), getattr(meant, field.name)) for field in fields(found)]
    return [f"{name.replace('_', ' ')} {a}, not {b}" for name, a, b in pairs if not _same(a, b)]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, float) and b is not None:
        # The layer engine takes a factor under 2^-17 for zero, which changes no int8 result.
        return math.isclose(a, b, rel_tol=_PRECISION) or (a == 0 and b < 2**-16)
    return bool(a == b)
