"""Finds the most accurate plan within `--max-cycles` and `--max-ms`."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import replace

from graphfix.config.options import Options
from graphfix.driver.job import Job
from graphfix.driver.profiling import Timing
from graphfix.driver.search.upgrades import Upgrades
from graphfix.errors import GraphfixError
from graphfix.report.model import Frontier, FrontierPoint

_POINTS = 7
_MARGIN = 0.005


class OverBudget(GraphfixError):
    """A build came out slower than its plan was estimated to be."""

    def __init__(self, found: Timing, options: Options) -> None:
        super().__init__(_refusal(found, options))
        self.share = share_of_budget(found, options)


def share_of_budget(found: Timing, options: Options) -> float:
    limits = ((found.cycles, options.max_cycles), (found.frame.latency_ms, options.max_ms))
    return max((value / float(limit) for value, limit in limits if limit is not None), default=0.0)


def _refusal(fastest: Timing, options: Options) -> str:
    flags = [f"--max-cycles {float(options.max_cycles) / 1e6:g}M"] if options.max_cycles is not None else []
    flags += [f"--max-ms {options.max_ms:g}"] if options.max_ms is not None else []
    return (
        f"no network fits {' and '.join(flags)}: the fastest takes an estimated {_rounded_up(fastest.cycles / 1e6)} M "
        f"cycles and {_rounded_up(fastest.frame.latency_ms)} ms a frame. "
        "--input-shape, --classes and --prune go further"
    )


def _rounded_up(value: float) -> str:
    """To three digits, so that it can be given as a budget."""
    step = 10 ** (math.floor(math.log10(max(value, 1e-9))) - 2)
    return f"{math.ceil(value / step) * step:g}"


class BudgetSearch:
    def __init__(self, job: Job, options: Options) -> None:
        self._options, self._by_cycles = options, options.max_ms is None
        self._upgrades = Upgrades(
            job.source,
            replace(options, max_cycles=None, max_ms=None),
            lambda done: job.progress("measuring sites", 0.1 * done),
            npu_only=self._by_cycles,
            overrules=False,
        )
        self._index = self._last_within(1.0)
        if self._share(self._index) > 1:
            raise GraphfixError(_refusal(self._timing(0), options))

    def _timing(self, index: int) -> Timing:
        return self._upgrades.timing(self._upgrades.plans[index])

    def _share(self, index: int) -> float:
        return share_of_budget(self._timing(index), self._options)

    def _last_within(self, share: float) -> int:
        return max(bisect_right(range(len(self._upgrades.plans)), share, key=self._share) - 1, 0)

    @property
    def options(self) -> Options:
        return replace(self._options, plan=self._upgrades.plans[self._index], max_cycles=None, max_ms=None)

    def check(self, built: Timing | None) -> None:
        if built is not None and share_of_budget(built, self._options) > 1:
            raise OverBudget(built, self._options)

    def tighten(self, excess: OverBudget) -> None:
        """Go for a plan that is faster by as much. Raises `excess` if this one was the fastest."""
        if self._index == 0:
            raise excess
        self._index = min(self._last_within(self._share(self._index) / excess.share - _MARGIN), self._index - 1)

    def frontier(self) -> Frontier:
        last, points = len(self._upgrades.plans) - 1, {}
        for index in sorted({self._index, *(last * step // (_POINTS - 1) for step in range(_POINTS))}):
            found = self._timing(index)
            cycles, milliseconds = _rounded_up(found.cycles / 1e6), _rounded_up(found.frame.latency_ms)
            flags = f"--max-cycles {cycles}M" if self._by_cycles else f"--max-ms {milliseconds}"
            points[index] = FrontierPoint(
                round(found.cycles), found.frame.latency_ms, self._upgrades.effects[index], flags
            )
        return Frontier(list(points.values()), points[self._index])
