"""Everything that a user can choose about a build."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin, get_type_hints

from graphfix.config.board_times import BoardTimes, read_board_times
from graphfix.config.budget import Budget
from graphfix.config.modes import SILU_MODES, AttentionMode, GateMode, ResizeMode
from graphfix.config.plan import Plan
from graphfix.config.quantities import quantity
from graphfix.config.toolchain import ToolchainProfile
from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError

if TYPE_CHECKING:
    from graphfix.ir.input_values import InputValue
    from graphfix.passes.base import Pass
    from graphfix.targets.base import Target

DEFAULT_PASSES = "default"
ALL_PASSES = "all"
USUAL_CLOCK = 1e9
Runner = Literal["driver", "tvm"]
BUDGET_FLAGS = "--max-cycles, --max-ms and --fps"
NO_BUDGET: dict[str, Any] = {"max_cycles": None, "max_ms": None, "fps": None, "streams": 1}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the `graphfix run` flag of the same name. None leaves it to the target and its toolchain."""

    target: str | Target = "ethos-n78"
    driver: str | None = None
    tops: int = 8
    ple_ratio: int = 2
    sram: int | None = None
    """In KiB. None is an Ethos-N variant's usual size, and no limit on an Ethos-U."""
    macs: int | None = None
    system_config: str | None = None
    memory_mode: str | None = None

    silu: str | None = None
    resize: ResizeMode | None = None
    attention: AttentionMode | None = None
    gates: GateMode | None = None
    norms: Literal["cpu", "static"] = "cpu"
    align: int | None = None
    cut: str | Sequence[str] = "late"
    """"late", "neck", or the names of the last tensors that the NPU computes."""
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input_values: Mapping[str, InputValue] = field(default_factory=dict)
    """Inputs to turn into constants: one number for all elements, a number for each, or a .npy file."""
    states: Mapping[str, str] = field(default_factory=dict)
    """For each recurrent input, the output that feeds it. With none, they are found by their shapes."""
    passes: Sequence[str | Pass] = (DEFAULT_PASSES,)
    """The passes to run, in order. "default" stands for the target's own."""
    skip: Sequence[str] = ()
    dump_after: Sequence[str] = ()
    plan: str | os.PathLike[str] | Plan | None = None
    """A file is read at once."""
    optimize: Literal["none", "speed"] = "none"
    max_cycles: float | str | None = None
    """Text such as "3.4M" is read at once. Likewise `clock`, such as "800MHz"."""
    max_ms: float | None = None
    fps: float | None = None
    streams: int = 1
    clock: float | str | None = None
    runner: Runner | None = None
    board_times: str | os.PathLike[str] | Mapping[str, float] | BoardTimes | None = None
    """What `run_model --bench` printed. A file is read at once."""
    classes: Sequence[str | int] = ()

    prune: float | None = None
    prune_by: Literal["data", "l1"] = "data"
    prune_for: Literal["parameters", "skip-memory"] = "parameters"
    separable: bool = False
    pointwise_groups: int = 1
    weight_bits: int = 8
    activation_bits: int = 8
    region: Sequence[str] = ()
    """Where the two above apply: "encoder", "decoder" or patterns of node names. Everywhere if empty."""

    preprocess: Preprocess | None = None
    camera: Literal["none", "nv12"] = "none"
    colours: Literal["bt601", "bt709", "bt601-full", "bt709-full"] = "bt601"
    calib_count: int = 200
    seed: int = 0
    ranges: Literal["minmax", "percentile", "mse"] = "percentile"
    symmetric: bool = False
    recover: str | int | None = None
    """How long to train: a time such as "30m", or a number of steps."""
    max_drop: float | None = None
    pictures: bool = True
    """Whether report.html shows held-back samples."""

    sdk: str | os.PathLike[str] | None = None
    toolchain: str | os.PathLike[str] | ToolchainProfile | None = None
    """What `graphfix doctor` wrote. A file is read at once."""
    tvmc: str | None = None
    tvmc_timeout: float = 3600.0
    host: Literal["native", "aarch64"] = "native"
    jobs: int | None = None
    """How many threads to work with; None for the machine's cores."""
    cache: bool = True
    """Whether to reuse and keep the results of phases."""

    def __post_init__(self) -> None:
        for name in ("passes", "skip", "dump_after", "region", "classes"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        if isinstance(self.plan, str | os.PathLike):
            object.__setattr__(self, "plan", Plan.read(self.plan))
        if isinstance(self.toolchain, str | os.PathLike):
            object.__setattr__(self, "toolchain", ToolchainProfile.read(self.toolchain))
        if self.choices.cut is not None:
            if self.cut != "late" and list(self.cut) != list(self.choices.cut):
                raise GraphfixError("--cut and the plan name different cuts; remove one of them")
            object.__setattr__(self, "cut", self.choices.cut)
        for option in fields(self):
            allowed, value = choices(option.name), getattr(self, option.name)
            if allowed and value is not None and value not in allowed:
                raise GraphfixError(f"{flag(option.name)} is {value!r}; choose from {', '.join(allowed)}")
        for name in ("align", "sram", "calib_count", "tvmc_timeout", "pointwise_groups", "jobs"):
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise GraphfixError(f"{flag(name)} must be above 0, not {getattr(self, name)}")
        if self.recover is not None:
            Budget.parse(self.recover)
        if self.max_drop is not None and not 0 <= self.max_drop <= 100:
            raise GraphfixError(f"--max-drop must be from 0 to 100 points, not {self.max_drop}")
        if self.seed < 0:
            raise GraphfixError(f"--seed must be 0 or more, not {self.seed}")
        if self.optimize == "speed" and (self.max_drop is None or self.plan is not None):
            raise GraphfixError("--optimize speed makes a plan, so it needs --max-drop POINTS and takes no --plan")
        if self.camera == "none" and self.colours != Options.colours:
            raise GraphfixError("--colours describes the frames of --camera nv12; give that too")
        self._check_compression()
        self._read_time()

    def _read_time(self) -> None:
        if self.max_cycles is not None:
            object.__setattr__(self, "max_cycles", quantity(self.max_cycles, "--max-cycles", "3.4M", least=1e3))
        if self.clock is not None:
            object.__setattr__(self, "clock", quantity(self.clock, "--clock", "800MHz", unit="hz", least=1e5))
        if isinstance(self.board_times, str | os.PathLike):
            object.__setattr__(self, "board_times", read_board_times(self.board_times))
        elif isinstance(self.board_times, Mapping):
            object.__setattr__(self, "board_times", BoardTimes(self.board_times))
        for name in ("max_ms", "fps", "streams"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise GraphfixError(f"{flag(name)} must be above 0, not {value:g}")
        if self.streams != 1 and self.fps is None:
            raise GraphfixError("--streams needs --fps, the frames a second of each stream")
        if self.has_budget and (self.plan is not None or self.optimize != "none"):
            raise GraphfixError(f"{BUDGET_FLAGS} make a plan, so they take no --plan and no --optimize")

    @property
    def has_budget(self) -> bool:
        return any(limit is not None for limit in (self.max_cycles, self.max_ms, self.fps))

    @property
    def period_ms(self) -> float | None:
        """From one frame to the next, over all streams."""
        return None if self.fps is None else 1e3 / (self.fps * self.streams)

    @property
    def is_searched(self) -> bool:
        return self.has_budget or self.optimize != "none"

    def _check_compression(self) -> None:
        if self.prune is not None and not 0 <= self.prune < 1:
            raise GraphfixError(f"--prune takes the share to remove, from 0 to below 1, not {self.prune:g}")
        if self.prune and self.choices.prune:
            raise GraphfixError("--prune and the plan both say how much to prune; remove one of them")
        for name in ("weight_bits", "activation_bits"):
            if getattr(self, name) not in range(2, 9):
                raise GraphfixError(f"{flag(name)} must be from 2 to 8, not {getattr(self, name)}")
        if self.region and not self.is_low_bit:
            raise GraphfixError("--region says where --weight-bits and --activation-bits apply; give one of them")
        if self.pointwise_groups > 1 and not self.separable:
            raise GraphfixError("--pointwise-groups needs --separable")

    @property
    def choices(self) -> Plan:
        """The plan, or an empty one."""
        return self.plan if isinstance(self.plan, Plan) else Plan()

    @property
    def is_low_bit(self) -> bool:
        return min(self.weight_bits, self.activation_bits) < 8

    @property
    def changes_layers(self) -> bool:
        return bool(self.prune or self.choices.prune or self.separable)


@dataclass(frozen=True, kw_only=True)
class ResolvedOptions(Options):
    """With a value wherever the user left it open. Targets are made from these."""

    driver: str = "23.02"
    silu: str = "fit"
    resize: ResizeMode = "deconv"
    attention: AttentionMode = "auto"
    gates: GateMode = "cpu"
    runner: Runner = "driver"
    preprocess: Preprocess = field(default_factory=Preprocess)
    filled: Mapping[str, object] = field(default_factory=dict)
    """The values that did not come from the user."""

    @classmethod
    def usual(cls, options: Options) -> ResolvedOptions:
        """As for a target that has nothing to say about them."""
        asked = vars(options.as_asked() if isinstance(options, ResolvedOptions) else options)
        filled = {
            name: value for name, value in vars(cls()).items() if value is not None and asked.get(name, 0) is None
        }
        return cls(**asked | filled, filled=filled)

    def filling(self, **values: Any) -> ResolvedOptions:
        """With those of these that the user left open."""
        values = {name: value for name, value in values.items() if not self.is_chosen(name)}
        return replace(self, **values, filled={**self.filled, **values})

    def is_chosen(self, name: str) -> bool:
        return getattr(self, name) != self.filled.get(name)

    def as_asked(self) -> Options:
        names = [each.name for each in fields(Options) if each.name not in self.filled or self.is_chosen(each.name)]
        return Options(**{name: getattr(self, name) for name in names})

    @property
    def profile(self) -> ToolchainProfile:
        """With no other word, an Ethos-N's is upstream TVM's."""
        return self.toolchain if isinstance(self.toolchain, ToolchainProfile) else ToolchainProfile("tvmc", self.driver)


_HINTS = get_type_hints(ResolvedOptions, localns=dict.fromkeys(("Pass", "Target", "InputValue"), object))


def choices(name: str) -> tuple[str, ...]:
    """The words that an option takes; none where it takes a number or free text."""
    if name == "silu":
        return tuple(SILU_MODES)
    return get_args(_HINTS[name]) if get_origin(_HINTS[name]) is Literal else ()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
