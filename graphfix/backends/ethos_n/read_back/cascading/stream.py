"""Parses command stream 8.0, as the driver stack's `CommandStream.hpp` and `RegistersLayout.hpp` declare it.

An *agent* streams one tensor, or runs one layer on one engine. Each command belongs to one, or waits for a counter.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from graphfix.backends.ethos_n.read_back.errors import Miscompiled, Unreadable
from graphfix.backends.ethos_n.variant import CASCADING_PARTS

ADDRESS_UNIT = 16
"""Registers count SRAM in words of so many bytes."""
_VERSION_BYTES, _AGENT_WORDS = 16, 12


class Agent(IntEnum):
    INPUT_STREAMER, WEIGHT_STREAMER, MAC_ENGINE, KERNEL_LOADER, LAYER_ENGINE, OUTPUT_STREAMER = range(6)


class Do(IntEnum):
    WAIT, LOAD_INPUT, LOAD_WEIGHTS, PROGRAM_MCE, CONFIGURE_LINK, START_MCE = range(6)
    LOAD_KERNEL, MOVE_KERNEL, START_PLE, STORE_OUTPUT = range(6, 10)


QUEUES = READS, WRITES, MCE, PLE = "DMA read", "DMA write", "MAC engine", "layer engine"
_COMMANDS = {
    Do.LOAD_INPUT: (READS, Agent.INPUT_STREAMER, 12),
    Do.LOAD_WEIGHTS: (READS, Agent.WEIGHT_STREAMER, 12),
    Do.LOAD_KERNEL: (READS, Agent.KERNEL_LOADER, 12),
    Do.STORE_OUTPUT: (WRITES, Agent.OUTPUT_STREAMER, 12),
    Do.PROGRAM_MCE: (MCE, Agent.MAC_ENGINE, 97),
    Do.CONFIGURE_LINK: (MCE, Agent.MAC_ENGINE, 2),
    Do.START_MCE: (MCE, Agent.MAC_ENGINE, 3),
    Do.MOVE_KERNEL: (PLE, Agent.LAYER_ENGINE, 2),
    Do.START_PLE: (PLE, Agent.LAYER_ENGINE, 10),
}
"""Each one's queue, its kind of agent, and its length in words."""

_KERNEL_BUILDS = {
    **{"ADDITION": -1, "ADDITION_RESCALE": -1, "AVGPOOL_3X3_1_1_UDMA": -1, "DOWNSAMPLE_2X2": 8},
    **{"INTERLEAVE_2X2_2_2": 1},
    **{"LEAKY_RELU": -9, "MAXPOOL_2X2_2_2": -4, "MAXPOOL_3X3_2_2_EVEN": -3, "MAXPOOL_3X3_2_2_ODD": -3},
    **{"MEAN_XY_7X7": -1, "MEAN_XY_8X8": -1, "PASSTHROUGH": 9, "SIGMOID": -9, "TRANSPOSE_XY": 9},
    **{"MAXPOOL1D": -2, "MULTIPLICATION": -1},
}  # fmt: skip
"""In the order of their ids, how often each is built. A negative count is for uint8, and then again for int8."""
_KERNEL_NAMES = [
    name + kind
    for name, count in _KERNEL_BUILDS.items()
    for kind in (("",) if count > 0 else (" for uint8", ""))
    for _ in range(abs(count))
]


class Command(NamedTuple):
    do: int
    agent: int
    """For a wait, the counter."""
    words: list[int]


@dataclass(frozen=True)
class Stream:
    agents: list[list[int]]
    """Each one's words, of which the first is its kind."""
    queues: dict[str, list[Command]]

    @classmethod
    def read(cls, content: bytes) -> Stream:
        words: list[int] = np.frombuffer(content, "<u4", offset=_VERSION_BYTES).tolist()
        if words[0] != 4 * len(words):
            raise Miscompiled(f"the command stream has {4 * len(words)} bytes, and its header says {words[0]}")
        starts = range(words[1] // 4, words[1] // 4 + words[2] * _AGENT_WORDS, _AGENT_WORDS)
        if starts.stop > len(words):
            raise Miscompiled("the agents run past the command stream")
        stream = cls([words[start : start + _AGENT_WORDS] for start in starts], {})
        for queue, offset, count in zip(QUEUES, words[3:11:2], words[4:11:2], strict=True):
            stream.queues[queue] = stream._commands(queue, words, offset // 4, count)
        return stream

    def _commands(self, queue: str, words: list[int], position: int, count: int) -> list[Command]:
        commands = []
        for _ in range(count):
            do, agent, length = words[position], words[position + 1], 3
            if do != Do.WAIT:
                home, kind, length = _COMMANDS[Do(do)]
                if home != queue or self.agents[agent][0] != kind:
                    raise Miscompiled(f"the {queue} queue has a {Do(do).name} for agent {agent}, which is not for it")
            commands.append(Command(do, agent, words[position + 2 : position + length]))
            position += length
        return commands


def unpack(register: str, word: int, *widths: int) -> list[int]:
    """A register's fields, lowest first. A negative width is of bits that must be zero, as must those above."""
    values, rest, stray = [], word, 0
    for width in widths:
        value, rest = rest & (1 << abs(width)) - 1, rest >> abs(width)
        if width > 0:
            values.append(value)
        else:
            stray |= value
    if stray or rest:
        raise Miscompiled(f"register {register} is {word:#x}, which is out of its range")
    return values


def signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def kernel_of(number: int) -> tuple[str, tuple[int, int]]:
    """The layer engine's kernel with this id, and the TOPS and PLE ratio that it is built for."""
    variant, index = divmod(number, len(_KERNEL_NAMES))
    if variant >= len(CASCADING_PARTS):
        raise Unreadable
    return _KERNEL_NAMES[index], CASCADING_PARTS[variant]


def pools_along_x(number: int) -> bool:
    """Of a MAXPOOL1D, whose builds are for x and y in turn."""
    return (number % len(_KERNEL_NAMES) - _KERNEL_NAMES.index("MAXPOOL1D for uint8")) % 2 == 0
