"""Finds the fastest plan that stays within an accuracy budget."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from graphfix.config.plan import Plan
from graphfix.report.model import Search, Trial

LEFT_AFTER_RECOVERY = 0.5
"""The share of a plan's drop that recovery is expected to leave."""


def candidates(
    plans: Sequence[Plan], build: Callable[[Plan], tuple[str, Trial]], max_drop: float, *, recovers: bool
) -> Iterator[tuple[Plan, Search]]:
    """The plan to build, from those ordered fastest first. If recovery then falls short, one that needs none.

    `build` gives the name of the metric, and what it measured.
    """
    tried: dict[int, tuple[str, Trial]] = {}

    def drop(index: int) -> float:
        if index not in tried:
            tried[index] = build(plans[index])
        return tried[index][1].drop

    def fastest_within(limit: float) -> int:
        if drop(0) > limit:
            bisect_left(range(len(plans)), True, 1, key=lambda index: drop(index) <= limit)
        return min((index for index in tried if drop(index) <= limit), default=min(tried, key=drop))

    def result(index: int) -> tuple[Plan, Search]:
        metric, chosen = tried[index]
        return plans[index], Search(metric, [tried[at][1] for at in sorted(tried)], chosen)

    bold = fastest_within(max_drop / LEFT_AFTER_RECOVERY if recovers else max_drop)
    yield result(bold)
    if recovers and (safe := fastest_within(max_drop)) != bold and drop(safe) <= max_drop:
        yield result(safe)
