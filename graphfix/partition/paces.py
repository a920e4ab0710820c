"""Carries the times in a board profile over to the frame of another model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from graphfix.config.board_times import BoardProfile
from graphfix.partition.frame_step import CALL, NPU_STEP, READ, FrameStep
from graphfix.targets.host import NS_PER_NPU_BYTE

_REACH = 4
"""A short step of the CPU says little about a long one. Work beyond so many times that which was timed is assumed."""
_SAME_WORK = 0.005


@dataclass(frozen=True)
class Pace:
    """Of one kind of step in the build that was timed."""

    measured: float
    estimated: float


def paces_of(profile: BoardProfile, clock: float) -> dict[str, Pace]:
    """By kind. A board times a stage with its call, and a step of the CPU with its reading, so those are taken out."""
    measured, estimated = _by_kind(profile.step_ms), _by_kind(profile.estimated_ms)
    rate, reading = (profile.ns_per_read_byte or 0) / NS_PER_NPU_BYTE, 0.0
    for name, milliseconds in [*profile.estimated_ms.items(), ("head", 0)]:
        if (kind := _kind(name)) == READ:
            reading += rate * milliseconds
        elif kind in ("cpu", "head"):
            measured[kind], reading = max(measured[kind] - reading, 0), 0
    whole = measured["npu"]
    if profile.runner == "tvm":  # What the cycles do not explain is its copies.
        measured[CALL] = max(whole - 1e3 * (profile.estimated_cycles or 0) / clock, 0)
    else:
        measured[CALL] = min(estimated[CALL], whole / 2)
    paces = {kind: Pace(measured[kind], estimated[kind]) for kind in ("input", CALL, "cpu", "head") if estimated[kind]}
    paces |= {READ: Pace(rate, 1)} if rate else {}
    return paces | ({"npu": Pace(whole - measured[CALL], 1)} if profile.estimated_cycles else {})


def overlap_of(profile: BoardProfile) -> float:
    """How many stages the NPU did at once. Its cores share the memory, so this goes by what was seen."""
    seen = _by_kind(profile.step_ms)["npu"] / profile.in_flight_ms if profile.in_flight_ms else 1
    return max(min(seen, profile.npu_cores), 1)


def at_these_paces(
    steps: Sequence[FrameStep], paces: Mapping[str, Pace], npu_work: Mapping[str, float]
) -> Iterator[FrameStep]:
    """`npu_work` is each NPU stage's cycles, as a share of all those that were timed."""
    work = {step.name: npu_work.get(step.name, 0) if step.device == "npu" else step.milliseconds for step in steps}
    totals = _by_kind(work)
    for step in steps:
        if not (pace := paces.get(kind := _kind(step.name))) or not totals[kind]:
            yield step
            continue
        known = min(totals[kind], _REACH * pace.estimated) if kind in ("cpu", "head") else totals[kind]
        total = known * pace.measured / pace.estimated + totals[kind] - known
        is_same = kind in ("input", "npu", "cpu", "head") and abs(totals[kind] / pace.estimated - 1) < _SAME_WORK
        is_fitted = known == totals[kind] and (kind != CALL or step.is_fitted)
        yield replace(
            step, milliseconds=total * work[step.name] / totals[kind], is_measured=is_same, is_fitted=is_fitted
        )


def _kind(name: str) -> str:
    if name in ("head", "objects", "masks"):
        return "head"
    if NPU_STEP.fullmatch(name):
        return "npu"
    return next((start for start in ("input", CALL, READ) if name.startswith(start)), "cpu")


def _by_kind(amounts: Mapping[str, float]) -> defaultdict[str, float]:
    totals = defaultdict[str, float](float)
    for name, amount in amounts.items():
        totals[_kind(name)] += amount
    return totals
