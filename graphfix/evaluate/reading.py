"""How a source's outputs are read, as a build stores it."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reading:
    decoder: str | None
    """The one that the source's values on the calibration data bear out."""
    reason: str = ""
    """Why there is none."""
    anchors: tuple[float, ...] = ()
    xy_scale: tuple[float, ...] = (1.0,)
    objections: dict[str, str] = field(default_factory=dict)
    """What those values say against each decoder that a later command may name. Empty if they bear it out."""

    def __post_init__(self) -> None:
        for name in ("anchors", "xy_scale"):  # Lists arrive from JSON.
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        object.__setattr__(self, "objections", dict(self.objections))
