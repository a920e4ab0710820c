"""Places buffers in one block of memory, where two may overlap if they are never needed at once."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from graphfix.backends.cpu.objects import aligned_size

_Buffer = TypeVar("_Buffer", bound=Hashable)


def pack(sizes: Mapping[_Buffer, int], steps: Sequence[Iterable[_Buffer]]) -> tuple[dict[_Buffer, int], int]:
    """Each buffer's offset, and the block's size. A buffer is needed from the first step that lists it to the last."""
    used = [[buffer for buffer in step if buffer in sizes] for step in steps]
    last = {buffer: index for index, step in enumerate(used) for buffer in step}
    offsets: dict[_Buffer, int] = {}
    live: list[_Buffer] = []
    for index, step in enumerate(used):
        for buffer in step:
            if buffer not in offsets:
                offsets[buffer] = _first_gap(sorted((offsets[other], sizes[other]) for other in live), sizes[buffer])
                live.append(buffer)
        live = [buffer for buffer in live if last[buffer] > index]
    return offsets, max((offset + sizes[buffer] for buffer, offset in offsets.items()), default=0)


def _first_gap(taken: list[tuple[int, int]], size: int) -> int:
    start = 0
    for offset, length in taken:
        if start + size <= offset:
            break
        start = max(start, aligned_size(offset + length))
    return start
