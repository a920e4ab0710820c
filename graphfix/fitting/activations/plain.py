"""LeakyRelu(0.1), as in the recipes that retrain a network for the NPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from graphfix.fitting.activations.base import ActivationMode

if TYPE_CHECKING:
    from graphfix.ir.builder import Builder
    from graphfix.ir.nodes import Tensor

_ALPHA = 0.1


@dataclass(frozen=True)
class _Leaky:
    slope: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.slope * np.maximum(x, _ALPHA * x)

    def build(self, build: Builder, source: Tensor) -> Tensor:
        return build.affine(build.op("LeakyRelu", source, alpha=_ALPHA), self.slope)


PLAIN = ActivationMode(
    name="plain",
    summary=f"LeakyReLU({_ALPHA}), for a model that you will retrain",
    typical=lambda channels, slope: _Leaky(round(slope, 4)),
    advice="--silu fit is far closer than --silu plain, unless you retrain",
)
