"""How many processor cores the work in hand may use."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_JOBS: ContextVar[int | None] = ContextVar("jobs", default=None)


def chosen_jobs() -> int | None:
    """None where the user chose no number."""
    return _JOBS.get()


def core_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return chosen_jobs() or available or 1


@contextmanager
def using_jobs(jobs: int | None) -> Iterator[None]:
    """For the calling thread alone."""
    token = _JOBS.set(jobs or chosen_jobs())
    try:
        yield
    finally:
        _JOBS.reset(token)


def side_by_side(work: Callable[..., _Result], *arguments: Iterable[Any]) -> list[_Result]:
    """`map`, on all the cores."""
    with ThreadPoolExecutor(core_count()) as threads:
        return list(threads.map(work, *arguments))


@contextmanager
def aside(work: Callable[[], _Result]) -> Iterator[Future[_Result]]:
    """Does it during the block, on the cores that the block leaves idle."""
    with ThreadPoolExecutor(1) as thread:
        wait([result := thread.submit(copy_context().run, work)], None if core_count() == 1 else 0)
        yield result
