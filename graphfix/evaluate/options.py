"""The settings of an evaluation. Each is the `graphfix eval` flag of the same name."""

import math
from dataclasses import dataclass
from pathlib import Path

from graphfix.errors import GraphfixError

MIN_CONFIDENCE = 0.25
"""A finding with less is not shown, and does not stand in for a label."""
BOX_FORMATS = ("xyxy", "yxyx", "cxcywh", "xywh")


@dataclass(frozen=True)
class EvalOptions:
    decoder: str | None = None
    anchors: tuple[float, ...] = ()
    xy_scale: tuple[float, ...] = (1.0,)
    names: Path | None = None
    depth_scale: float | None = None
    limit: int | None = None
    classes: tuple[str | int, ...] = ()
    box_format: str | None = None
    confidence: float = MIN_CONFIDENCE

    def __post_init__(self) -> None:
        numbers = {
            "--anchors": self.anchors,
            "--xy-scale": self.xy_scale,
            "--depth-scale": (self.depth_scale,),
            "--limit": (self.limit,),
        }
        for flag, values in numbers.items():
            if wrong := [value for value in values if value is not None and not 0 < value < math.inf]:
                raise GraphfixError(f"{flag} must be above zero, not {wrong[0]:g}.")
        if self.box_format not in (None, *BOX_FORMATS):
            raise GraphfixError(f"--box-format is {self.box_format!r}; choose from {', '.join(BOX_FORMATS)}")
        if not 0 <= self.confidence <= 1:
            raise GraphfixError(f"--confidence must be from 0 to 1, not {self.confidence:g}.")
