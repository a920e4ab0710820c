"""What each of the activation modes builds."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from graphfix.config.modes import PIECES_MODES
from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Tensor
from graphfix.passes.activations.hinge import Shape
from graphfix.passes.activations.pieces import typical_pieces

_PLAIN_ALPHA = 0.1


class Approximation(Protocol):
    """What replaces one smooth activation."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """`x` is [channels, values]."""

    def build(self, build: Builder, source: Tensor) -> Tensor:
        """The same function as operators."""


@dataclass(frozen=True)
class Mode:
    name: str
    shape: Shape | None = None
    """Of its hinge. It is close to SiLU and its relatives, and is where fits start."""
    finer: Shape | None = None
    """For the layers that its own serves worst, unless a plan names their mode."""
    may_widen: bool = False
    """Whether a layer that it serves badly may get pieces, unless a plan names its mode."""
    is_loose: bool = False
    """Whether the next convolutions take the activation's constant term in spite of their padding."""
    widening: float = 1
    """Above 1, it is pieces, and the layer has so many times the channels."""

    @property
    def is_fitted(self) -> bool:
        return self.shape is not None or self.widening > 1

    def typical(self, channels: int, slope: float, lanes: int) -> Approximation | None:
        """With no data, from the activation's slope far above zero. None keeps it as it is."""
        if self.shape:
            return self.shape.hinge(channels, slope)
        if self.widening > 1:
            return typical_pieces(self.widening, channels, slope, lanes)
        return _Leaky(round(slope, 4)) if self is PLAIN else None


@dataclass(frozen=True)
class _Leaky:
    """As in the recipes that retrain a network for the NPU."""

    slope: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.slope * np.maximum(x, _PLAIN_ALPHA * x)

    def build(self, build: Builder, source: Tensor) -> Tensor:
        return build.affine(build.op("LeakyRelu", source, alpha=_PLAIN_ALPHA), self.slope)


_BRANCHED = Shape(1.03, -0.52, -1.15, alpha=0.45, lift=0.26, branch_scale=-0.08, branch_shift=-0.13, branch_top=0.23)
CLIP = Mode("clip", Shape(scale=0.9, shift=-0.1, floor=-0.18))
FIT = Mode("fit", Shape(scale=1.0, shift=-0.5, floor=-1.08, alpha=0.47, lift=0.27), _BRANCHED, may_widen=True)
FINE, PLAIN, KEEP = Mode("fine", _BRANCHED, may_widen=True), Mode("plain"), Mode("keep")
AUTO, EXACT = replace(FIT, name="auto"), replace(FIT, name="exact")
LOOSE = {mode.name: Mode(f"loose-{mode.name}", mode.shape, is_loose=True) for mode in (CLIP, FIT)}
"""By the name of the mode that is exact at the borders."""
PIECES = [Mode(name, widening=times) for name, times in PIECES_MODES.items()]
MODES = {mode.name: mode for mode in (AUTO, FIT, FINE, CLIP, PLAIN, KEEP, EXACT, *LOOSE.values(), *PIECES)}
