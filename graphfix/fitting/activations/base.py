"""What an activation mode is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

    from graphfix.fitting.activations.distribution import Points
    from graphfix.ir.builder import Builder
    from graphfix.ir.nodes import Tensor


@dataclass(frozen=True)
class FitProblem:
    """All that the fit of one activation needs, in any mode."""

    points: Points
    free_gain: bool
    """Whether a gain for each channel would fold into the next convolutions. Likewise `free_offset`."""
    free_offset: bool
    importance: np.ndarray | None = None
    """How much an error in each channel counts, with a mean of 1. None if all count alike."""


class Approximation(Protocol):
    """What replaces one smooth activation."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """`x` is [channels, values]."""

    def build(self, build: Builder, source: Tensor) -> Tensor:
        """The same function as operators."""


@dataclass(frozen=True)
class ActivationMode:
    """One value of `--silu`."""

    name: str
    summary: str
    typical: Callable[[int, float], Approximation] | None
    """With no data, from the number of channels and the activation's slope far above zero. None keeps it as it is."""
    fit: Callable[[FitProblem, float], Approximation] | None = None
    """From the data and that slope."""
    finer: ActivationMode | None = None
    """For the layers that this mode serves worst, unless a plan names their mode."""
    may_widen: bool = False
    """Whether a layer that it serves badly may get pieces, unless a plan names its mode."""
    is_loose: bool = False
    """Whether the next convolutions take the activation's constant term in spite of their padding."""
    widening: float = 1
    """Above 1, it is pieces, and the layer has so many times the channels."""
    advice: str | None = None
    """What to try if a build loses much in this mode."""
