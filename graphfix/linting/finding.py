"""One problem in one model."""

from dataclasses import dataclass
from typing import Literal

from graphfix.targets.base import Origin

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
"""The gravest first."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A rule that a node of the source model breaks, and what a build would do about it."""

    file: str | None
    """None for a model in memory."""
    code: str
    rule: str
    severity: Severity
    origin: Origin
    node: str
    op: str
    message: str
    seen: str
    limit: str
    macs: int
    """Those of its nodes, and of the nodes that they leave in an NPU stage too small to keep."""
    fix: str | None
    """The pass that mends it."""
    placement: Literal["mended", "cpu", "input", "head", "npu"]
    """With the options given: a pass rewrites it, or the CPU runs it amid the network, before it or after it.

    "npu" is for a finding in a written stage.
    """
    related: tuple[str, ...] = ()
    """The other refused nodes of the same activation or attention block."""


def is_at_least(severity: Severity, floor: Severity) -> bool:
    return SEVERITIES.index(severity) <= SEVERITIES.index(floor)
