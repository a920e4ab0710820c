"""What a model is for, and how its outputs are read. It is found once, from the source, and the build stores it."""

from dataclasses import dataclass, field
from typing import Any

from graphfix.evaluate.predictions import OBJECT_TASKS, TaskKind


@dataclass(frozen=True)
class Task:
    decoder: str | None
    """The one that the source's values on the calibration data bear out."""
    kind: TaskKind | None = None
    """The decoder's. With none, what the outputs resemble, which only fitting and training go by."""
    reason: str = ""
    """Why there is no decoder."""
    anchors: tuple[float, ...] = ()
    xy_scale: tuple[float, ...] = (1.0,)
    objections: dict[str, str] = field(default_factory=dict)
    """What those values say against decoders that a later command may name."""
    layouts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each decoder that they bear out, what it found."""

    def __post_init__(self) -> None:
        for name in ("anchors", "xy_scale"):  # Lists arrive from JSON.
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        object.__setattr__(self, "objections", dict(self.objections))
        object.__setattr__(self, "layouts", {name: dict(each) for name, each in self.layouts.items()})

    @property
    def may_find_objects(self) -> bool:
        """A model of no known kind may be a detector whose head hides that."""
        return self.kind in (*OBJECT_TASKS, None)
