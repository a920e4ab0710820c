"""Reads the MAC engine's registers, as the driver stack's `MceRegisters.cpp` sets them."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphfix.backends.ethos_n.read_back.cascading.stream import ADDRESS_UNIT, signed, unpack
from graphfix.backends.ethos_n.read_back.errors import Miscompiled, Unreadable
from graphfix.backends.ethos_n.read_back.filters import Kernel
from graphfix.backends.ethos_n.read_back.labels import Shape
from graphfix.backends.ethos_n.read_back.steps import FULL_RANGE
from graphfix.backends.ethos_n.variant import Variant

_OPERATIONS = {(0, 3, 0): "dense", (1, 0, 1): "depthwise"}
"""By the agent's word for it, the filter's mode and the input's broadcast."""
_FULLY_CONNECTED = 2
_UPSAMPLING = ("OFF", "NEAREST_NEIGHBOUR", "TRANSPOSE", "BILINEAR")
_CONTROL = (4, -2, 2, -2, 1, 1, -1, 2, 1, 1, 1, -1, 1, 1, 1)
_GROUPS_PER_ENGINE = 4
"""That the command has room for."""
# Places in the command.
_MULTIPLIERS, _ROW_STRIDE, _INPUT, _PADS, _WIDE, _SLOTS, _NEIGHBOURS, _SIZE, _FILTERS, _LANES, _LOCAL = (
    *(1, 33, 34, 35, 51, 52, 55, 56, 57, 58, 62),
)


@dataclass(frozen=True)
class Layer:
    """What must be the same for all stripes. Zero points and bounds are given as for int8."""

    kernel: Kernel
    upsample: str
    zero_point: int
    bounds: Shape
    reads_int8: bool
    writes_int8: bool
    slot_size: Shape


@dataclass(frozen=True)
class Stripe:
    """Pairs are for rows and then columns."""

    spans: tuple[range, range]
    """In the output."""
    filters: range
    channels: range
    """Of the input."""
    deltas: list[Shape]
    """For each phase of the input, how far it goes on beyond the stripe."""
    drops_last: Shape
    """Whether upsampling stops a pixel short."""
    has_next: Shape
    slots: list[list[tuple[int, Shape]]]
    """The address and strides of the input's stripes around this one, 3 by 3."""
    lanes: list[int]
    """Where each output group finds its weights."""


def read_layer(agent: list[int], program: list[int]) -> Layer:
    _, ids, activation, wide, filters, zero_point, slot_size, _, _, per_output, *_ = agent
    phases, upsample, _, _, broadcast, reads_int8, is_winograd, clamps, _, _, writes_int8 = _control(program)
    mode, *sides = unpack("FILTER", filters, 3, *[3] * 8)
    is_wide, *wide_sides = unpack("WIDE_KERNEL_CONTROL", wide, 1, 8, 8)
    if ids & 0xFF == _FULLY_CONNECTED:
        raise Unreadable
    if phases + 1 != per_output or per_output not in ((1,) if is_wide or is_winograd or upsample else (1, 4)):
        raise Miscompiled(f"the MAC engine is set to {phases + 1} phases of input, which it cannot take here")
    if is_wide:
        sides, pads = wide_sides, [unpack("WIDE_KERNEL_OFFSET", program[_WIDE], 8, 8, 16)]
    else:
        pads = [unpack("IFM_PAD", program[_PADS + _GROUPS_PER_ENGINE * phase], 3, 3, 10) for phase in range(per_output)]
    kernel = Kernel(
        _OPERATIONS[ids & 0xFF, mode, broadcast],
        bool(is_winograd),
        bool(is_wide),
        tuple((sides[2 * phase + 1] + 1, sides[2 * phase] + 1) for phase in range(per_output)),
        tuple((top, left) for left, top, _ in pads),
    )
    (zero_point,) = unpack("IFM_ZERO_POINT", zero_point, 8)
    bounds = tuple(signed(each, 16) - 128 * (not writes_int8) for each in unpack("ACTIVATION", activation, 16, 16))
    return Layer(
        kernel,
        # The engine blends bytes as if they had no sign.
        _UPSAMPLING[upsample] + (" on int8" if reads_int8 and _UPSAMPLING[upsample] == "BILINEAR" else ""),
        signed(zero_point, 8) if reads_int8 else zero_point - 128,
        bounds if clamps else FULL_RANGE,
        bool(reads_int8),
        bool(writes_int8),
        tuple(unpack("IFM_DEFAULT_SLOT_SIZE", slot_size, 16, 16)[::-1]),
    )


def read_stripes(layer: Layer, agent: list[int], programs: Sequence[list[int]], variant: Variant) -> list[Stripe]:
    """They go through the input's channels first, then along rows, down the image, and through the filters."""
    stripes: list[Stripe] = []
    rows = columns = filters = channels = range(0)
    is_depthwise, is_open = layer.kernel.operation == "depthwise", 0
    for program in programs:
        _, _, odd_width, odd_height, _, _, _, _, goes_on, stays_open, _ = _control(program)
        has_left, has_right, has_top, has_bottom = unpack("IFM_SLOT_PAD_CONFIG", program[_NEIGHBOURS], 1, 1, 1, 1)
        (width, height), (count,) = unpack("OFM_SIZE", program[_SIZE], 16, 16), unpack("OFM", program[_FILTERS], 16)
        depth = unpack("IFM_CONFIG1", program[_INPUT], 15, -1, 16)[1]
        is_new_row = not (goes_on or has_left)
        is_new_plane = is_new_row and not has_top
        if is_new_plane:
            filters = range(filters.stop, filters.stop + count)
        if is_new_row:
            rows = _next(rows, height, has_top)
        if not goes_on:
            columns = _next(columns, width, has_left)
        if is_new_plane or not is_depthwise:
            channels = _next(channels, depth, goes_on or is_depthwise)
        sizes = [len(rows), len(columns), len(filters), len(channels)]
        if sizes != [height, width, count, depth] or 0 in sizes or goes_on != is_open:
            raise Miscompiled("a layer's stripes do not tile its result")
        if read_layer(agent, program) != layer or (bool(rows.start), bool(columns.start)) != (has_top, has_left):
            raise Miscompiled("a layer's stripes have different settings")
        _check_enabled(layer, program, variant, count, depth)
        is_open, lanes = stays_open, min(variant.sram_banks if is_depthwise else variant.output_groups, count)
        stripes.append(
            Stripe(
                *((rows, columns), filters, channels, _deltas(layer.kernel, program, variant)),
                *((odd_height, odd_width), (has_bottom, has_right), _slots(agent, program)),
                [
                    unpack("WEIGHT_BASE", program[_LANES + n // variant.engines], 15)[0] * ADDRESS_UNIT
                    for n in range(lanes)
                ],
            )
        )
    covered = sum(
        len(s.spans[0]) * len(s.spans[1]) * len(s.filters) * (is_depthwise or len(s.channels)) for s in stripes
    )
    if is_open or covered != rows.stop * columns.stop * filters.stop * (is_depthwise or channels.stop):
        raise Miscompiled("a layer's stripes do not tile its result")
    return stripes


def _control(program: list[int]) -> list[int]:
    return unpack("CE_CONTROL", program[0], *_CONTROL)


def _next(span: range, size: int, follows: int) -> range:
    return range(span.stop, span.stop + size) if follows else range(size)


def _deltas(kernel: Kernel, program: list[int], variant: Variant) -> list[Shape]:
    if kernel.is_wide:
        _, width, height = unpack("WIDE_KERNEL_OFFSET", program[_WIDE], 16, 8, 8)
        if max(width, height) >= 128:
            raise Miscompiled("a wide kernel's output is larger than its input, and the difference wraps around")
        return [(height, width)]
    deltas: list[Shape] = []
    for first in range(_PADS, _PADS + _GROUPS_PER_ENGINE * len(kernel.sides), _GROUPS_PER_ENGINE):
        if len(set(program[first : first + variant.sram_banks // variant.engines])) > 1:
            raise Miscompiled("a stripe's channels are padded differently")
        _, width, height = unpack("IFM_PAD", program[first], 6, 5, 5)
        deltas.append((signed(height, 5), signed(width, 5)))
    return deltas


def _slots(agent: list[int], program: list[int]) -> list[list[tuple[int, Shape]]]:
    (slot_stride,), (base,) = unpack("IFM_SLOT_STRIDE", agent[7], 15), unpack("IFM_SLOT_BASE_ADDRESS", agent[10], 15)
    row_strides, column_stride = unpack("IFM_ROW_STRIDE", program[_ROW_STRIDE], 15, -1, 15), program[_INPUT] & 0x7FFF
    slots: list[list[tuple[int, Shape]]] = []
    for word in program[_SLOTS : _SLOTS + 3]:
        fields = unpack("IFM_SLOTS", word, 4, 1, -3, 4, 1, -3, 4, 1)
        slots.append(
            [
                (
                    (base + slot * slot_stride) * ADDRESS_UNIT,
                    (row_strides[is_last] * ADDRESS_UNIT, column_stride * ADDRESS_UNIT),
                )
                for slot, is_last in zip(fields[::2], fields[1::2], strict=True)
            ]
        )
    return slots


def _check_enabled(layer: Layer, program: list[int], variant: Variant, filters: int, depth: int) -> None:
    """Each output group must have its multipliers on, and each bank must give all the channels that it holds."""
    banks, is_depthwise = variant.sram_banks, layer.kernel.operation == "depthwise"
    places = [n % variant.engines * _GROUPS_PER_ENGINE + n // variant.engines for n in range(variant.output_groups)]
    enabled = [program[_MULTIPLIERS + place] for place in places]
    meant = [(n < min(filters, banks)) << n if is_depthwise else 2**32 - 1 for n in range(len(places))]
    full = (depth % banks or banks) if layer.kernel.stride == 2 else banks
    counts = [depth if n < full else depth - depth % (4 * banks) for n in range(banks)]
    if enabled != meant or [program[_LOCAL + place] for place in places[:banks]] != counts:
        raise Miscompiled("a stripe leaves some of its multipliers or input channels off")
