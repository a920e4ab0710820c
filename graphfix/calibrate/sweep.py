"""A *sweep* runs a network once on each sample, and serves any number of statistics."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from graphfix.calibrate.policy import Need
from graphfix.data.cache import Cache
from graphfix.data.inputs import Feeds
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.ir.cores import core_count, using_jobs
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor
from graphfix.ir.snapshot import Snapshot

_MOST_AT_ONCE = 4
"""Samples side by side use the cores better than one sample's threads do, but each takes its own memory."""
_Found = TypeVar("_Found")


class Statistic(ABC, Generic[_Found]):
    """`tensors` are the network's, or follow from those by nodes that were built aside."""

    def __init__(self, tensors: Sequence[Tensor], need: Need) -> None:
        self.tensors, self.need = tensors, need

    @abstractmethod
    def look(self, seen: Feeds, index: int) -> _Found:
        """What it keeps of one sample's tensors. Several threads call this at once."""

    @abstractmethod
    def add(self, found: _Found) -> None:
        """Called for the samples in their order."""


class BySample(Statistic[_Found]):
    """Lists what a function makes of each sample."""

    def __init__(self, tensors: Sequence[Tensor], need: Need, function: Callable[[Feeds, int], _Found]) -> None:
        super().__init__(tensors, need)
        self._function, self.found = function, list[_Found]()

    def look(self, seen: Feeds, index: int) -> _Found:
        return self._function(seen, index)

    def add(self, found: _Found) -> None:
        self.found.append(found)


def threads_for_a_sample() -> int:
    return max(core_count() // _MOST_AT_ONCE, 1)


def sweep(
    network: Network,
    statistics: Sequence[Statistic[Any]],
    samples: Sequence[Feeds],
    on_sample: Callable[[float], None] = lambda done: None,
) -> None:
    """Each statistic gets the first samples, as many as it needs. `on_sample` gets the share that is done."""
    from graphfix.ir.runtime import observer  # Lint loads the passes, and runs nothing.

    counts = {each: each.need.count(network, len(samples)) for each in statistics if each.tensors}
    if not (total := max(counts.values(), default=0)):
        return
    with using_jobs(threads_for_a_sample()):
        run = observer(network, [tensor for each in counts for tensor in each.tensors])

    def look(index: int) -> list[tuple[Statistic[Any], Any]]:
        seen = run(samples[index])
        return [(each, each.look(seen, index)) for each, count in counts.items() if index < count]

    workers, coming = min(core_count(), _MOST_AT_ONCE), deque[Future[list[tuple[Statistic[Any], Any]]]]()
    with ThreadPoolExecutor(workers) as threads:
        for done in range(total):
            coming.extend(threads.submit(look, at) for at in range(done + len(coming), min(done + workers + 1, total)))
            for each, found in coming.popleft().result():
                each.add(found)
            on_sample((done + 1) / total)


def by_sample(
    network: Network,
    tensors: Sequence[Tensor],
    samples: Sequence[Feeds],
    need: Need,
    function: Callable[[Feeds, int], _Found],
) -> list[_Found]:
    """A sweep for that one statistic."""
    sweep(network, [statistic := BySample(tensors, need, function)], samples)
    return statistic.found


def cache_for(network: Network, samples: Sequence[Feeds]) -> Cache:
    """For what follows from this very network and these samples alone."""
    if not isinstance(samples, LazyFeeds) or samples.cache.key is None:
        return Cache()
    task = network.provenance.finds_objects, network.provenance.joints
    return samples.cache.under(samples.keys, repr(Snapshot.of(network)), task)
