"""The NPU's SRAM and the network's buffers in DRAM, holding a label for each byte, and the transfers between them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.read_back.cascading.stream import ADDRESS_UNIT, Command, Do, unpack
from graphfix.backends.ethos_n.read_back.errors import Miscompiled, Unreadable
from graphfix.backends.ethos_n.read_back.labels import UNWRITTEN, Shape, groups, of_constants, padded_to
from graphfix.backends.ethos_n.variant import Variant

GROUP = 8
"""The side of the squares in which SRAM holds each channel."""
KERNEL_BYTES = 4096
_NHWC, _NHWCB, _NHWCB_WITH_GAPS, _WEIGHTS, _BROADCAST, _FCAF_DEEP, _FCAF_WIDE = 0, 2, 3, 4, 5, 6, 7
_BRICK_DEPTH, _BRICK_BYTES, _PATCH_BYTES = 16, 1024, 16
_CELLS = {_FCAF_DEEP: (8, 8, 32), _FCAF_WIDE: (8, 16, 16)}
_CELL_BYTES, _SLOT_BYTES = 2048, 2112
_MARK = 2**31
"""Labels from here on are not of values, but say which weights or kernel lie there, or how a cell is compressed."""


@dataclass(frozen=True)
class Loaded:
    """Weights or a kernel in SRAM."""

    address: int
    bytes_per_bank: int
    content: bytes | int
    """A kernel's is its id."""


def _strided(labels: np.ndarray, offset: int, shape: Shape, strides: Shape, place: str) -> np.ndarray:
    end = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if offset < 0 or end > len(labels):
        raise Miscompiled(f"a stripe runs past the end of {place}")
    return np.ndarray(shape, np.uint32, labels, 4 * offset, [4 * stride for stride in strides])


class Sram:
    """Channel c of a stripe is in bank c, counted round. Addresses and strides are in bytes of one bank."""

    def __init__(self, variant: Variant) -> None:
        self.banks, self._labels = variant.sram_banks, np.full(variant.sram_bytes, UNWRITTEN, np.uint32)
        self._loads: list[Loaded] = []

    def read(self, address: int, shape: Shape, strides: Shape | None = None) -> np.ndarray:
        """`strides` are between rows and between columns of groups. With none, the groups follow each other."""
        view = self._view(address, shape, strides)
        whole = view.copy().reshape(view.shape[0] * GROUP, view.shape[2] * GROUP, -1)
        return whole[: shape[0], : shape[1], : shape[2]]

    def write(self, address: int, labels: np.ndarray, strides: Shape | None = None) -> None:
        view = self._view(address, labels.shape, strides)
        whole = (view.shape[0] * GROUP, view.shape[2] * GROUP, view.shape[4] * self.banks)
        view[...] = padded_to(labels, whole).reshape(view.shape)

    def _view(self, address: int, shape: Shape, strides: Shape | None) -> np.ndarray:
        rows, columns, depth = groups(shape[0], GROUP), groups(shape[1], GROUP), groups(shape[2], self.banks)
        row, column = strides or (columns * depth * GROUP**2, depth * GROUP**2)
        steps = (*(self.banks * each for each in (row, GROUP, column, 1, GROUP**2)), 1)
        sizes = (rows, GROUP, columns, GROUP, depth, self.banks)
        return _strided(self._labels, address * self.banks, sizes, steps, "the SRAM")

    def put(self, loaded: Loaded) -> None:
        self._extent(loaded)[...] = _MARK + len(self._loads)
        self._loads.append(loaded)

    def find(self, address: int, what: str) -> Loaded:
        label = int(self._labels[address * self.banks])
        if not 0 <= label - _MARK < len(self._loads) or (self._extent(self._loads[label - _MARK]) != label).any():
            raise Miscompiled(f"{what} in SRAM is used before it is loaded, or after it is overwritten")
        return self._loads[label - _MARK]

    def _extent(self, loaded: Loaded) -> np.ndarray:
        size = loaded.bytes_per_bank * self.banks
        return _strided(self._labels, loaded.address * self.banks, (size,), (1,), "the SRAM")


class Dram:
    def __init__(self, network: CompiledNetwork, inputs: Mapping[int, np.ndarray], sram: Sram) -> None:
        """`inputs` has the labels of each input buffer, by its id."""
        self._constants, self._sram = network.constants, sram
        shared = np.full(max((b.offset + b.size for b in network.intermediates), default=0), UNWRITTEN, np.uint32)
        self.buffers = {each.id: shared[each.offset : each.offset + each.size] for each in network.intermediates}
        self.buffers |= {each.id: np.full(each.size, UNWRITTEN, np.uint32) for each in network.outputs}
        self._writable = set(self.buffers)
        self.buffers |= {number: labels.ravel() for number, labels in inputs.items()}

    def transfer(self, command: Command, agent: list[int]) -> None:
        offset, address, *_, banks, last_byte, order = command.words
        address = unpack("SRAM_ADDR", address, 15)[0] * ADDRESS_UNIT
        # Only 16 bits of the agent's word are set.
        number, layout, size = agent[1] & 0xFFFF, unpack("DMA_CMD", order, 3, 3)[1], last_byte + 1
        if command.do == Do.LOAD_KERNEL and layout == _BROADCAST:
            self._sram.put(Loaded(address, KERNEL_BYTES, number))
        elif command.do == Do.LOAD_WEIGHTS and (layout, banks) == (_WEIGHTS, 2**self._sram.banks - 1):
            if offset + size > len(self._constants[number]):
                raise Miscompiled(f"a stripe runs past the end of buffer {number}")
            self._sram.put(
                Loaded(address, groups(size, self._sram.banks), self._constants[number][offset : offset + size])
            )
        elif command.do in (Do.LOAD_KERNEL, Do.LOAD_WEIGHTS):
            raise Miscompiled(f"a {Do(command.do).name} has layout {layout} and banks {banks:#x}")
        else:
            self._move_map(command, agent, number, address, layout, size)

    def _move_map(self, command: Command, agent: list[int], number: int, address: int, layout: int, size: int) -> None:
        offset, _, sram_strides, stride_0, stride_2, stride_3, last_channel, banks, *_ = command.words
        stores, channels = command.do == Do.STORE_OUTPUT, unpack("DMA_CHANNELS", last_channel, 16)[0] + 1
        if number not in self.buffers:
            self.buffers[number] = of_constants(np.frombuffer(self._constants[number], np.int8))
        if (stores and number not in self._writable) or banks != 2 ** min(channels, self._sram.banks) - 1:
            raise Miscompiled(f"a transfer writes to a constant or an input, or uses the wrong banks, {banks:#x}")
        stripe = _Stripe(self.buffers[number], offset, f"buffer {number}", self._sram, address, stores)
        if layout == _NHWC:
            height, width = _quotient(size, stride_0 + 1), _quotient(stride_0 + 1, channels)
            stripe.move_rows((height, width, channels), agent[3] + 1)
        elif layout in (_NHWCB, _NHWCB_WITH_GAPS):
            gap = stride_0 + 1 if layout == _NHWCB_WITH_GAPS else 0
            stripe.move_bricks(_quotient(size, GROUP**2 * channels), channels, gap)
        elif layout in _CELLS:
            column, row = ((each + 1) * ADDRESS_UNIT for each in unpack("DMA_SRAM_STRIDE", sram_strides, 15, -1, 15))
            coding = unpack("DMA_COMP_CONFIG0", agent[2], -23, 9)[0] << 8 | layout << 20
            shape, whole = (stride_3 + 1, stride_0 + 1, channels), (_quotient(stride_2 + 1, agent[3] + 1), agent[3] + 1)
            stripe.move_cells(shape, _CELLS[layout], whole, (row, column), coding, size)
        else:
            raise Unreadable


def _quotient(total: int, part: int) -> int:
    if total % part:
        raise Miscompiled(f"a transfer's size of {total} is no multiple of {part}")
    return total // part


@dataclass(frozen=True)
class _Stripe:
    """One transfer of a map, with a method for each layout in DRAM."""

    buffer: np.ndarray
    offset: int
    place: str
    sram: Sram
    address: int
    stores: bool

    def move_rows(self, shape: Shape, row_stride: int) -> None:
        view = _strided(self.buffer, self.offset, shape, (row_stride, shape[2], 1), self.place)
        if self.stores:
            view[...] = self.sram.read(self.address, shape)
        else:
            self.sram.write(self.address, view)

    def move_bricks(self, count: int, channels: int, gap: int) -> None:
        """NHWCB: `count` groups, one after the other."""
        depth, skipped = groups(channels, _BRICK_DEPTH), self.offset % _BRICK_BYTES // _PATCH_BYTES
        deep = min(channels, _BRICK_DEPTH)
        if self.offset % _PATCH_BYTES or skipped + deep > _BRICK_DEPTH:
            raise Miscompiled("a stripe starts or ends in the middle of a brick")
        strides = (GROUP * _BRICK_DEPTH, depth * _BRICK_BYTES + gap, _BRICK_DEPTH, _BRICK_BYTES, 1)
        # A brick's labels are kept by pixel, so a channel takes one place where the NPU gives it a patch.
        start = self.offset - skipped * (_PATCH_BYTES - 1)
        view = _strided(self.buffer, start, (GROUP, count, GROUP, depth, deep), strides, self.place)
        whole = (GROUP, count * GROUP, depth * deep)
        if self.stores:
            view[...] = padded_to(self.sram.read(self.address, (*whole[:2], channels)), whole).reshape(view.shape)
        else:
            self.sram.write(self.address, view.reshape(whole)[..., :channels])

    def move_cells(self, shape: Shape, cell: Shape, whole: Shape, sram_strides: Shape, coding: int, size: int) -> None:
        """FCAF, in a tensor whose width and depth are `whole`. A cell must be read as it was compressed."""
        counts = rows, columns, depth = tuple(map(groups, shape, cell))
        if size != rows * columns * depth * _CELL_BYTES:
            raise Miscompiled(f"a compressed stripe of {shape} is given {size} bytes")
        column = _quotient(whole[1], cell[2]) * _SLOT_BYTES
        slots = (_quotient(whole[0], cell[1]) * column, column, _SLOT_BYTES)
        strides = (slots[0], cell[1] * cell[2], slots[1], cell[2], slots[2], 1)
        view = _strided(
            self.buffer, self.offset, (rows, cell[0], columns, cell[1], depth, cell[2]), strides, self.place
        )
        marks = _strided(self.buffer, self.offset + _CELL_BYTES, counts, slots, self.place)
        meant = _MARK + coding + np.minimum(shape[2] - cell[2] * np.arange(depth), cell[2])
        rounded = (rows * cell[0], columns * cell[1], depth * cell[2])
        if self.stores:
            view[...] = padded_to(self.sram.read(self.address, shape, sram_strides), rounded).reshape(view.shape)
            marks[...] = meant
        elif (marks != meant).any():
            raise Miscompiled(f"{self.place} is read before it is written, or with another zero point or depth")
        else:
            self.sram.write(self.address, view.reshape(rounded)[: shape[0], : shape[1], : shape[2]], sram_strides)
