"""Finds an order in which the NPU may run the commands of its four queues, or that they never finish."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

from graphfix.backends.ethos_n.read_back.cascading.stream import MCE, PLE, Agent, Command, Do, Stream
from graphfix.backends.ethos_n.read_back.errors import Miscompiled

_MCE_STRIPES, _PLE_READY = 3, 6
_READY = -1
"""The layer engine is waiting for a stripe's values. The hardware signals this, so it has no command."""
_COUNTERS: dict[int, int] = {
    **dict.fromkeys((Do.LOAD_INPUT, Do.LOAD_WEIGHTS, Do.LOAD_KERNEL), 0),
    **{Do.STORE_OUTPUT: 1, Do.CONFIGURE_LINK: 2, Do.START_MCE: _MCE_STRIPES, Do.MOVE_KERNEL: 4, Do.START_PLE: 5},
    _READY: _PLE_READY,
}
"""The one that each command raises when it is done."""


def in_running_order(stream: Stream, priorities: Sequence[str]) -> Iterator[Command]:
    """Each queue runs as far ahead of those that come later in `priorities` as its waits allow."""
    linked, counters = _linked(stream), [0] * (_PLE_READY + 1)
    queues = [deque(linked[name]) for name in priorities]
    while any(queues):
        for queue in queues:
            if queue and (queue[0].do != Do.WAIT or counters[queue[0].agent] >= queue[0].words[0]):
                break
        else:
            stuck = ", ".join(name for name, queue in zip(priorities, queues, strict=True) if queue)
            raise Miscompiled(f"it never finishes: these queues wait for ever: {stuck}")
        command = queue.popleft()
        if command.do > Do.WAIT:
            yield command
        if command.do in _COUNTERS:
            counters[_COUNTERS[command.do]] += 1


def fed_by(stream: Stream, agent: int) -> int | None:
    """The MAC engine's agent whose results go straight to this one of the layer engine."""
    return agent - 1 if stream.agents[agent - 1][0] == Agent.MAC_ENGINE else None


def _linked(stream: Stream) -> dict[str, list[Command]]:
    """With waits for the link between the engines, whose buffer is too small for one to get ahead of the other."""
    starts = [each for name in (MCE, PLE) for each in stream.queues[name] if each.do in (Do.START_MCE, Do.START_PLE)]
    totals, numbers, seen = Counter(each.agent for each in starts), dict[int, list[int]](), Counter[int]()
    for each in starts:
        seen[each.do] += 1
        numbers.setdefault(each.agent, []).append(seen[each.do])
    queues: dict[str, list[Command]] = stream.queues | {MCE: [], PLE: []}
    done = Counter[int]()
    for name in (MCE, PLE):
        for command in stream.queues[name]:
            agent = command.agent
            if command.do == Do.START_MCE:
                stripe = numbers[agent + 1][done[agent] * totals[agent + 1] // totals[agent]]
                queues[name].append(Command(Do.WAIT, _PLE_READY, [stripe]))
                done[agent] += 1
            elif command.do == Do.START_PLE:
                queues[name].append(Command(_READY, agent, []))
                done[agent] += 1
                if (source := fed_by(stream, agent)) is not None:
                    stripe = numbers[source][(done[agent] * totals[source] - 1) // totals[agent]]
                    queues[name].append(Command(Do.WAIT, _MCE_STRIPES, [stripe]))
            queues[name].append(command)
    return queues
