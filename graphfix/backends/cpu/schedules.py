"""Orders, tiles and vectorises the loops of one TVM function, for one thread. Only `object_worker` imports it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import tvm
from tvm import s_tir, tirx

LANES = 8
"""On NEON too, as two registers, so that sums are added in the same order on every processor."""
_ROWS = (6, 5, 4, 3, 2)
"""Of two vectors each: at most 12 sums, of AVX2's 16 registers."""


def scheduled(function: tirx.PrimFunc) -> tirx.PrimFunc:
    schedule = s_tir.Schedule(function)
    blocks = [block for block in _blocks(schedule) if not _inline(schedule, block)]
    for block in blocks:
        attempt = schedule.copy()
        with suppress(s_tir.ScheduleError):  # Its loops then stay as they are, for LLVM to do what it can.
            _schedule(attempt, block)
            schedule = attempt
    return schedule.mod["main"]


def _blocks(schedule: s_tir.Schedule) -> list[Any]:
    body = schedule.mod["main"].body
    if not isinstance(body, s_tir.SBlockRealize) or body.block.name_hint != "root":
        return []
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def _reduces(schedule: s_tir.Schedule, block: Any) -> list[bool]:
    return [axis.iter_type == tirx.IterVar.CommReduce for axis in schedule.get(block).iter_vars]


def _inline(schedule: s_tir.Schedule, block: Any) -> bool:
    """Not where each value would then be computed several times."""
    readers = schedule.get_consumers(block)
    if len(readers) != 1 or any(_reduces(schedule, block)):
        return False
    if any(_reduces(schedule, readers[0])) and len(schedule.get(readers[0]).reads) > 1:
        return False
    if _size(schedule, readers[0]) > 2 * _size(schedule, block) > 2 and "concat" not in _name(schedule, readers[0]):
        return False
    try:
        schedule.compute_inline(block)
    except s_tir.ScheduleError:
        return False
    return True


def _name(schedule: s_tir.Schedule, block: Any) -> str:
    return schedule.get(block).name_hint


def _extent(schedule: s_tir.Schedule, loop: Any) -> int:
    return int(schedule.get(loop).extent)


def _size(schedule: s_tir.Schedule, block: Any) -> int:
    size = 1
    for loop in schedule.get_loops(block):
        size *= _extent(schedule, loop)
    return size


def _schedule(schedule: s_tir.Schedule, block: Any) -> None:
    loops, reduces, axes = schedule.get_loops(block), _reduces(schedule, block), schedule.get(block).iter_vars
    if len(loops) != len(reduces):
        return
    long = [index for index, loop in enumerate(loops) if _extent(schedule, loop) > 1]
    spatial, summed = ([index for index in long if reduces[index] == side] for side in (False, True))
    if not any(reduces):
        if spatial:
            _vectorize(schedule, loops[spatial[-1]])
        return
    operands = [_axes_of(read, axes) for read in schedule.get(block).reads]
    innermost = [[index for index in used if index in long][-1:] for used in operands]
    if spatial and any(spatial[-1] in last for last in innermost):
        shared = {index for used in operands if spatial[-1] in used for index in used}
        rows = next((index for index in reversed(spatial) if index not in shared), None)
        _tile(schedule, block, spatial[-1], rows)
    elif summed and _extent(schedule, loops[summed[-1]]) % LANES == 0:
        _sum_in_lanes(schedule, block, summed[-1])


def _axes_of(region: Any, axes: Any) -> list[int]:
    """The block's axes that index a buffer, from its outermost dimension in."""
    used = [variable for span in region.region for variable in tirx.analysis.undefined_vars(span.min)]
    return [index for variable in used for index, axis in enumerate(axes) if axis.var.same_as(variable)]


def _width(extent: int, widths: tuple[int, ...]) -> int:
    return next((width for width in widths if extent % width == 0), 1)


def _vectorize(schedule: s_tir.Schedule, loop: Any) -> None:
    if (width := _width(_extent(schedule, loop), (LANES, LANES // 2))) > 1:
        schedule.vectorize(schedule.split(loop, [None, width])[1])


def _tile(schedule: s_tir.Schedule, block: Any, across: int, down: int | None) -> None:
    """Keeps a tile of sums in registers. One operand is a vector `across` it, and the other is the same in a row."""
    loops, reduces = schedule.get_loops(block), _reduces(schedule, block)
    outer = [loop for index, loop in enumerate(loops) if not reduces[index] and index not in (across, down)]
    width = _width(_extent(schedule, loops[across]), (2 * LANES, LANES, 4, 3, 2))
    columns, lanes = schedule.split(loops[across], [None, width])
    inner = [lanes]
    if down is not None:
        rows, row = schedule.split(loops[down], [None, _width(_extent(schedule, loops[down]), _ROWS)])
        outer, inner = [*outer, rows], [row, lanes]
    summed = [loop for index, loop in enumerate(loops) if reduces[index]]
    schedule.reorder(*outer, columns, *summed, *inner)
    store = schedule.cache_write(block, 0, "local")
    schedule.reverse_compute_at(store, columns)
    start = schedule.decompose_reduction(block, summed[0])
    for each in (start, block, store):
        tile = [loop for loop in schedule.get_loops(each)[len(outer) + 1 :] if _extent(schedule, loop) > 1]
        tile = inner if each is block else tile
        for loop in tile:
            schedule.vectorize(loop) if loop is tile[-1] and width > 1 else schedule.unroll(loop)


def _sum_in_lanes(schedule: s_tir.Schedule, block: Any, along: int) -> None:
    """For a reduction along memory: a partial result in each lane, and then one of those."""
    loop = schedule.get_loops(block)[along]
    _, lanes = schedule.split(loop, [None, _width(_extent(schedule, loop), (5 * LANES, 4 * LANES, 2 * LANES, LANES))])
    partial = schedule.rfactor(lanes, -1)
    schedule.vectorize(schedule.get_loops(partial)[along + 1])


def use_vector_exp() -> None:
    """LLVM would call the C library for each lane. Sigmoid, tanh and softmax all come down to this."""
    tirx.op.register_intrin_lowering("tirx.exp", target="llvm", f=_exp, level=99)


_LN2_HIGH, _LN2_LOW, _LOG2_E = 0.693359375, -2.12194440e-4, 1.4426950408889634
_ROUNDER = 1.5 * 2**23
"""Adding it leaves the nearest integer in a float's low bits."""


def _exp(call: Any) -> Any:
    """2^n e^r, with the Taylor series of e^r to 1e-8. As two factors, so that it overflows and underflows rightly."""
    dtype = call.ty.dtype if hasattr(call.ty, "dtype") else call.dtype
    if not str(dtype).startswith("float32"):
        return tirx.call_llvm_pure_intrin(dtype, "llvm.exp", call.args[0])
    integers = str(dtype).replace("float", "int")
    lanes = tvm.DataType(str(dtype)).lanes
    bindings: list[tuple[tirx.Var, Any]] = []

    def number(value: float, scalar: str = "float32") -> Any:
        return tirx.const(value, scalar) if lanes == 1 else tirx.Broadcast(tirx.const(value, scalar), lanes)

    def let(value: Any, kind: str = str(dtype)) -> tirx.Var:
        bindings.append((tirx.Var(f"exp{len(bindings)}", kind), value))
        return bindings[-1][0]

    def multiply_add(a: Any, b: Any, c: Any) -> Any:
        return tirx.call_llvm_pure_intrin(dtype, "llvm.fma", a, b, c)

    def power_of_two(exponent: Any) -> Any:
        return tirx.reinterpret(str(dtype), (exponent + number(127, "int32")) << number(23, "int32"))

    x = let(tirx.Max(number(-110.0), tirx.Min(number(89.0), call.args[0])))  # In this order, NaN passes through.
    shifted = let(multiply_add(x, number(_LOG2_E), number(_ROUNDER)))
    whole = let(tirx.reinterpret(integers, shifted) - number(0x4B400000, "int32"), integers)
    n = let(tirx.Cast(str(dtype), whole))
    r = let(multiply_add(n, number(-_LN2_LOW), multiply_add(n, number(-_LN2_HIGH), x)))
    result = number(1 / 5040)
    for factorial in (720, 120, 24, 6, 2, 1, 1):
        result = multiply_add(result, r, number(1 / factorial))
    half = let(whole >> number(1, "int32"), integers)
    result = result * power_of_two(half) * power_of_two(whole - half)
    for variable, value in reversed(bindings):
        result = tirx.Let(variable, value, result)
    return result
