"""Everything that a user can choose about a build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Literal, get_args, get_origin, get_type_hints

from graphfix.budget import Budget
from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError

if TYPE_CHECKING:
    from graphfix.passes.base import Pass
    from graphfix.targets.base import Target

DEFAULT_PASSES = "default"
ALL_PASSES = "all"


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the `graphfix run` flag of the same name."""

    target: str | Target = "ethos-n78"
    driver: str = "23.02"
    tops: int = 8
    ple_ratio: int = 2
    sram: int | None = None
    """In KiB; None for the variant's usual size."""

    silu: Literal["fit", "clip", "plain", "keep"] = "fit"
    resize: Literal["deconv", "keep"] = "deconv"
    attention: Literal["conv", "cpu"] = "conv"
    gates: Literal["cpu", "static"] = "cpu"
    align: int | None = None
    cut: str | Sequence[str] = "late"
    """"late", "neck", or the names of the last tensors that the NPU computes."""
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    passes: Sequence[str | Pass] = (DEFAULT_PASSES,)
    """The passes to run, in order. "default" stands for the target's own."""
    skip: Sequence[str] = ()
    dump_after: Sequence[str] = ()

    preprocess: Preprocess = field(default_factory=Preprocess)
    calib_count: int = 200
    seed: int = 0
    ranges: Literal["minmax", "percentile", "mse"] = "percentile"
    symmetric: bool = False
    recover: str | int | None = None
    """How long to train: a time such as "30m", or a number of steps."""
    max_drop: float | None = None

    tvmc: str | None = None
    tvmc_timeout: float = 3600.0
    host: Literal["native", "aarch64"] = "native"

    def __post_init__(self) -> None:
        for name in ("passes", "skip", "dump_after"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        for option in fields(self):
            allowed, value = choices(option.name), getattr(self, option.name)
            if allowed and value not in allowed:
                raise GraphfixError(f"{flag(option.name)} is {value!r}; choose from {', '.join(allowed)}")
        for name in ("align", "calib_count", "tvmc_timeout"):
            if getattr(self, name) is not None and getattr(self, name) <= 0:
                raise GraphfixError(f"{flag(name)} must be above 0, not {getattr(self, name)}")
        if self.recover is not None:
            Budget.parse(self.recover)
        if self.max_drop is not None and not 0 <= self.max_drop <= 100:
            raise GraphfixError(f"--max-drop must be from 0 to 100 points, not {self.max_drop}")
        if self.seed < 0:
            raise GraphfixError(f"--seed must be 0 or more, not {self.seed}")


_HINTS = get_type_hints(Options, localns={"Pass": object, "Target": object})  # Both lie above this module.


def choices(name: str) -> tuple[str, ...]:
    """The words that an option takes; none where it takes a number or free text."""
    return get_args(_HINTS[name]) if get_origin(_HINTS[name]) is Literal else ()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
