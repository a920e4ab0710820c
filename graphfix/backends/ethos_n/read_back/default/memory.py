"""The buffers of a compiled network, holding labels in place of values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.read_back.errors import Miscompiled
from graphfix.backends.ethos_n.read_back.labels import UNWRITTEN, Shape, of_constants

_CELLS = {"NHWC": (1, 1, 1, 1), "NHWCB": (1, 8, 8, 16), "FCAF_DEEP": (1, 8, 8, 32), "FCAF_WIDE": (1, 8, 16, 16)}
"""The blocks in which each layout is read and written."""


@dataclass(frozen=True)
class Access:
    """A box of `shape` at `offset`, in a buffer that is taken to hold a tensor of shape `whole`."""

    buffer: int
    layout: str
    whole: Shape
    offset: Shape
    shape: Shape
    key: str | None = None
    """What else reader and writer must agree on: a compressed buffer's zero point, or an address in SRAM."""

    def box(self, *, whole_cells: bool = False) -> tuple[slice, ...]:
        cell = _CELLS[self.layout]
        if any(start % size for start, size in zip(self.offset, cell, strict=True)):
            raise Miscompiled(f"offset {self.offset} is inside a block of layout {self.layout}")
        if np.any(np.add(self.offset, self.shape) > self.whole):
            raise Miscompiled(f"{self.shape} at offset {self.offset} runs past a buffer of {self.whole}")
        shape = -(-np.array(self.shape) // cell) * cell if whole_cells else self.shape
        return tuple(slice(start, start + size) for start, size in zip(self.offset, shape, strict=True))


class Memory:
    def __init__(self, network: CompiledNetwork, inputs: Sequence[np.ndarray]) -> None:
        self._network = network
        self._held: dict[int, tuple[str, str | None, np.ndarray]] = {}
        self._places = {buffer.id: buffer for buffer in network.intermediates}
        self._sizes = {buffer.id: buffer.size for buffer in [*network.intermediates, *network.outputs]}
        for buffer, labels in zip(network.inputs, inputs, strict=True):
            self._held[buffer.id] = ("NHWC", None, labels)

    def load(self, access: Access) -> np.ndarray:
        if content := self._network.constants.get(access.buffer):
            values = np.frombuffer(content, np.int8, math.prod(access.whole))
            self._held[access.buffer] = "NHWC", None, of_constants(values)
        if access.buffer not in self._held:
            raise Miscompiled(f"buffer {access.buffer} is read before it is written, or after its memory is reused")
        return self._view(access)[access.box()]

    def store(self, access: Access, labels: np.ndarray) -> None:
        if labels.shape != access.shape:
            raise Miscompiled(f"a result of {labels.shape} is written as {access.shape}")
        if self._sizes.get(access.buffer, math.inf) < math.prod(access.whole):
            raise Miscompiled(f"{access.whole} runs past a buffer of {self._sizes[access.buffer]} bytes")
        self._forget_overlapping(access.buffer)
        self._held.setdefault(access.buffer, (access.layout, access.key, np.full(access.whole, UNWRITTEN, np.uint32)))
        view = self._view(access)
        view[access.box(whole_cells=True)] = UNWRITTEN
        view[access.box()] = labels

    def output(self, place: int, shape: Shape) -> np.ndarray:
        return self.load(Access(self._network.outputs[place].id, "NHWC", shape, (0,) * 4, shape))

    def _view(self, access: Access) -> np.ndarray:
        layout, key, labels = self._held[access.buffer]
        if (layout, key) != (access.layout, access.key):
            raise Miscompiled(
                f"buffer {access.buffer} is written {layout} ({key}) and used {access.layout} ({access.key})"
            )
        if labels.shape != access.whole and (layout != "NHWC" or labels.size != math.prod(access.whole)):
            raise Miscompiled(f"buffer {access.buffer} holds {labels.shape} in {layout}, and is used as {access.whole}")
        return labels.reshape(access.whole)

    def _forget_overlapping(self, number: int) -> None:
        if (own := self._places.get(number)) is not None:
            for other in self._places.values():
                if other is not own and other.offset < own.offset + own.size and own.offset < other.offset + other.size:
                    self._held.pop(other.id, None)
