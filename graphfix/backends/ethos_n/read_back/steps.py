"""What the NPU does in one step, as both sides of the comparison describe it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from graphfix.backends.ethos_n.read_back.labels import Shape, groups

FULL_RANGE = (-128, 127)
_MULTIPLIER_COUNTS = {"ADDITION": 0, "ADDITION_RESCALE": 2, "LEAKY_RELU": 2, "SIGMOID": 1, "MULTIPLICATION": 1}
_PRECISIONS = {"multiplier": 2**-15, "factors": 2**-13}
"""The MAC engine's have 16 bits and are rounded. The layer engine's have 15 or 16 and are cut off."""
_TIE = 0.51
_BY_FILTER = ("weights", "bias", "multiplier", "output_zero_point")


@dataclass(frozen=True, eq=False)
class Mce:
    """A convolution on the MAC engine. The arrays have an entry for each filter."""

    operation: str
    stride: int
    pad: Shape
    """Above and to the left."""
    upsample: str
    input_zero_point: int
    weights: np.ndarray
    """[filters, rows, columns, inputs], where a depthwise filter has one input."""
    bias: np.ndarray
    multiplier: np.ndarray
    output_zero_point: np.ndarray

    def stays_within(self, bounds: Shape) -> bool:
        """Known only for a copy. Driver 23.02 gives a requantization the bounds of its input as a clamp."""
        if self.weights[0].size > 1:
            return False
        sums = np.outer(np.subtract(FULL_RANGE, self.input_zero_point), self.weights.ravel()) + self.bias
        ends = (sums * self.multiplier + self.output_zero_point).clip(FULL_RANGE[0], FULL_RANGE[1])
        return bool(bounds[0] - _TIE <= ends.min() and ends.max() <= bounds[1] + _TIE)

    def essence(self, filters: np.ndarray, labels: np.ndarray, size: Shape) -> tuple[Mce, np.ndarray]:
        """These filters alone, for an output of this size, and the labels on which they depend.

        The compiler adds taps and channels of zeros, and copies with weights of 2 or of 128. None of that is left.
        """
        step = replace(self, **{name: getattr(self, name)[filters] for name in _BY_FILTER})
        rows, columns = (span_of(step.weights, axis) for axis in (1, 2))
        weights, read = step.weights[:, rows, columns], filters
        if self.operation == "dense":
            read = np.asarray(weights.any(axis=(0, 1, 2)))
            weights = weights[..., read]
        pad = (self.pad[0] - rows.start, self.pad[1] - columns.start)
        ends = [(size[axis] - 1) * self.stride + weights.shape[1 + axis] - pad[axis] for axis in (0, 1)]
        height, width = (max(rows_before(end, self.upsample), 0) for end in ends)
        labels, multiplier = labels[:, :height, :width], step.multiplier
        if not step.bias.any() and np.count_nonzero(weights) == len(weights):
            weights, multiplier = np.sign(weights), multiplier * np.abs(weights).max(axis=(1, 2, 3))
        step = replace(step, pad=pad, weights=weights, multiplier=multiplier)
        return step, labels if read.all() else labels[..., read]

    @property
    def only_picks_channels(self) -> bool:
        """Of an essence."""
        is_in_place = (self.stride, self.pad, self.upsample, self.weights.shape[1:3]) == (1, (0, 0), "OFF", (1, 1))
        return (
            is_in_place
            and not self.bias.any()
            and self.weights.min() >= 0
            and bool((self.weights.sum(axis=3) == 1).all() and (self.output_zero_point == self.input_zero_point).all())
            and np.allclose(self.multiplier, 1, rtol=0, atol=2**-17)
        )


@dataclass(frozen=True)
class Clamp:
    bounds: Shape


@dataclass(frozen=True)
class Ple:
    """A kernel of the layer engine. One that only picks or averages values has no zero points."""

    kernel: str
    input_zero_points: Shape = ()
    output_zero_point: int | None = None
    factors: tuple[float, ...] = ()
    window: tuple[str | int, ...] = ()


Step = Mce | Clamp | Ple


def span_of(weights: np.ndarray, axis: int) -> slice:
    """From the first tap that is not zero in every filter to the last."""
    taps = np.flatnonzero(weights.any(axis=tuple({0, 1, 2, 3} - {axis})))
    return slice(int(taps[0]), int(taps[-1]) + 1) if len(taps) else slice(0, 1)


def rows_before(end: int, upsample: str) -> int:
    """How many rows of an image its first `end` rows depend on, once it is upsampled."""
    return end if upsample == "OFF" else groups(end + (upsample == "BILINEAR"), 2)


def ple_step(
    kernel: str,
    input_zero_points: Sequence[int],
    output_zero_point: int,
    factors: Sequence[float],
    window: tuple[str | int, ...] = (),
) -> Ple:
    """Keeps what this kernel uses."""
    if kernel not in _MULTIPLIER_COUNTS:
        return Ple(kernel, window=window)
    return Ple(kernel, tuple(input_zero_points), output_zero_point, tuple(factors[: _MULTIPLIER_COUNTS[kernel]]))


def differences(found: Step, meant: Step) -> list[str]:
    texts = (_difference(each.name, getattr(found, each.name), getattr(meant, each.name)) for each in fields(found))
    return [text for text in texts if text]


def _difference(name: str, found: Any, meant: Any) -> str | None:
    label = name.replace("_", " ")
    if not isinstance(found, np.ndarray):
        if name == "factors" and len(found) == len(meant):
            # The layer engine takes a factor under 2^-17 for zero, which changes no int8 result.
            pairs = [(a, b) for a, b in zip(found, meant, strict=True) if a or b > 2**-16]
            is_same = all(abs(a - b) <= _PRECISIONS[name] * b for a, b in pairs)
        else:
            is_same = found == meant
        return None if is_same else f"{label} {found}, not {meant}"
    if found.shape != meant.shape:
        return f"{label} of shape {found.shape}, not {meant.shape}"
    wrong = np.abs(found - meant) > _PRECISIONS[name] * meant if name in _PRECISIONS else found != meant
    if not wrong.any():
        return None
    place = np.unravel_index(wrong.argmax(), wrong.shape)
    return f"{label} {found[place]}, not {meant[place]}, in filter {place[0]}"
