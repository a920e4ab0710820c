"""The record of one compile."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Compilation:
    """What became of one compile. A step that did not run says why."""

    file: str
    status: Literal["compiled", "skipped", "failed"]
    detail: str
    command: str | None = None
    """What to type to do it by hand."""
    estimates: dict[str, int] = field(default_factory=dict)
    """The compiler's own, such as "cycles"."""
    driver: str | None = None
    """The release of the driver stack that compiled it, as read from the result."""
    warnings: list[str] = field(default_factory=list)
