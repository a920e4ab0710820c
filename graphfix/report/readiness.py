"""How ready a build is for the board. Each takes a report's own lists, as objects or as JSON."""

import re
from collections.abc import Mapping, Sequence
from typing import Any


def round_trips(stages: Sequence[Any]) -> int:
    """How often a frame leaves the accelerator and comes back."""
    return max(sum(_field(stage, "device") == "npu" for stage in stages) - 1, 0)


def compiled_count(stages: Sequence[Any], compiles: Sequence[Any]) -> int:
    """Of the accelerator's stages, whose compiles come first."""
    return sum(_field(step, "status") == "compiled" for step in compiles[: round_trips(stages) + 1])


def is_compiled(stages: Sequence[Any], compiles: Sequence[Any]) -> bool:
    return compiled_count(stages, compiles) == round_trips(stages) + 1


def _field(entry: Any, name: str) -> Any:
    return entry[name] if isinstance(entry, Mapping) else getattr(entry, name)


def as_compiled_by(target: str, release: str | None) -> str:
    """A target's description ends in the driver whose rules it follows, which another release may have compiled."""
    if not (release and (found := re.fullmatch(r"(.*, driver ).*?(\S+)", target))):
        return target
    start, rules = found.groups()
    return start + (rules if release.endswith(rules) else f"{release}, by the rules of {rules}")
