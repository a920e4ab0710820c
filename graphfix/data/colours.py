"""How a camera's Y, U and V stand for R, G and B. runtime/colour.h has the same for the C library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

_RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
"""Their shares of the luma."""


@dataclass(frozen=True)
class Colours:
    matrix: str = "bt601"
    range: Literal["video", "full"] = "video"

    def __post_init__(self) -> None:
        if self.matrix not in _RED_AND_BLUE or self.range not in ("video", "full"):
            raise ValueError(f"there is no matrix {self.matrix!r} in {self.range!r} range")

    @classmethod
    def named(cls, name: str) -> Colours:
        """As `--colours` has it."""
        return cls(name.removesuffix("-full"), "full" if name.endswith("-full") else "video")

    @property
    def to_rgb(self) -> np.ndarray:
        """4x4, for (Y, U, V, 1)."""
        red, blue = _RED_AND_BLUE[self.matrix]
        black, luma_steps, chroma_steps = (0, 255, 255) if self.range == "full" else (16, 219, 224)
        luma = np.array([red, 1 - red - blue, blue])
        chroma = (np.eye(3)[[2, 0]] - luma) / (2 - 2 * np.array([[blue], [red]]))
        from_rgb = np.eye(4)
        from_rgb[:3] = np.column_stack([np.vstack([luma * luma_steps, chroma * chroma_steps]) / 255, [black, 128, 128]])
        return np.linalg.inv(from_rgb)
