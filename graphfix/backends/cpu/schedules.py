"""Orders, tiles and vectorises the loops of one TVM function, for one thread. Only `object_worker` imports it."""

from contextlib import suppress
from typing import Any

import tvm
from tvm import s_tir, tirx

LANES = 8
"""On NEON too, as two registers, so that sums are added in the same order on every processor."""
_ROWS = (6, 5, 4, 3, 2)
"""Of two vectors each: at most 12 sums, of AVX2's 16 registers."""


_LONGEST_ROW = 8192
"""That goes on the stack."""


def scheduled(function: tirx.PrimFunc) -> tirx.PrimFunc:
    schedule = s_tir.Schedule(function)
    blocks = [block for block in _blocks(schedule) if not _inline(schedule, block)]
    while blocks:
        attempt = schedule.copy()
        with suppress(s_tir.ScheduleError):  # Its loops then stay as they are, for LLVM to do what it can.
            if _schedule(attempt, blocks.pop(0), blocks[0] if len(blocks) == 1 else None):
                blocks.clear()
            schedule = attempt
    if all(_name(schedule, block).startswith("T_softmax") for block in _blocks(schedule)):
        _one_row_at_a_time(schedule)
    return schedule.mod["main"]


def _one_row_at_a_time(schedule: s_tir.Schedule) -> None:
    """A softmax along memory makes four passes. Over one row, they stay in the nearest cache."""
    blocks = _blocks(schedule)
    if not blocks or _name(schedule, blocks[-1]) != "T_softmax_norm":
        return
    last = schedule.get(blocks[-1])
    rank = len(last.iter_vars)
    if rank < 2 or int(last.annotations["axis"]) != rank - 1 or int(last.iter_vars[-1].dom.extent) > _LONGEST_ROW:
        return
    for block in blocks[:-1]:
        schedule.set_scope(block, 0, "local")
    rows = [schedule.get_loops(block)[rank - 2] for block in blocks if not _name(schedule, block).endswith("_init")]
    schedule.merge(*rows)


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


def _schedule(schedule: s_tir.Schedule, block: Any, last: Any | None) -> bool:
    """Returns whether it took in `last`, the only block that follows."""
    loops, reduces, axes = schedule.get_loops(block), _reduces(schedule, block), schedule.get(block).iter_vars
    if len(loops) != len(reduces):
        return False
    long = [index for index, loop in enumerate(loops) if _extent(schedule, loop) > 1]
    spatial, summed = ([index for index in long if reduces[index] == side] for side in (False, True))
    if not any(reduces):
        if spatial:
            _vectorize(schedule, loops[spatial[-1]])
        return False
    operands = [_axes_of(read, axes) for read in schedule.get(block).reads]
    innermost = [[index for index in used if index in long][-1:] for used in operands]
    if spatial and [spatial[-1]] in innermost:
        shared = {index for used in operands if spatial[-1] in used for index in used}
        rows = next((index for index in reversed(spatial) if index not in shared), None)
        return _tile(schedule, block, spatial[-1], rows, last)
    if summed and _extent(schedule, loops[summed[-1]]) % LANES == 0:
        _sum_in_lanes(schedule, block, summed[-1])
    return False


def _axes_of(region: Any, axes: Any) -> list[int]:
    """The block's axes that index a buffer, from its outermost dimension in."""
    used = [variable for span in region.region for variable in tirx.analysis.undefined_vars(span.min)]
    return [index for variable in used for index, axis in enumerate(axes) if axis.var.same_as(variable)]


def _width(extent: int, widths: tuple[int, ...]) -> int:
    return next((width for width in widths if extent % width == 0), 1)


def _vectorize(schedule: s_tir.Schedule, loop: Any) -> None:
    if (width := _width(_extent(schedule, loop), (LANES, LANES // 2))) > 1:
        schedule.vectorize(schedule.split(loop, [None, width])[1])


def _tile(schedule: s_tir.Schedule, block: Any, across: int, down: int | None, last: Any | None) -> bool:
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
    is_fused = last is not None and _fuse_into_producer(schedule, last, store)
    schedule.reverse_compute_at(store, columns)
    for tile in (inner, schedule.get_loops(store)[len(outer) + 1 :]):
        long = [loop for loop in tile if _extent(schedule, loop) > 1]
        for loop in long:
            if loop is long[-1] and width > 1:
                schedule.vectorize(loop)
            else:
                schedule.unroll(loop)
    schedule.decompose_reduction(block, summed[0])
    return is_fused


def _fuse_into_producer(schedule: s_tir.Schedule, block: Any, producer: Any) -> bool:
    """So that a bias or a scale is applied while a tile is stored."""
    shapes = [[_extent(schedule, loop) for loop in schedule.get_loops(each)] for each in (block, producer)]
    if any(_reduces(schedule, block)) or shapes[0] != shapes[1]:
        return False
    try:
        schedule.reverse_compute_inline(block)
    except s_tir.ScheduleError:
        return False
    return True


def _sum_in_lanes(schedule: s_tir.Schedule, block: Any, along: int) -> None:
    """For a reduction along memory: a partial result in each lane, and then one of those."""
    loop = schedule.get_loops(block)[along]
    _, lanes = schedule.split(loop, [None, _width(_extent(schedule, loop), (2 * LANES, LANES))])
    partial = schedule.rfactor(lanes, -1)
    steps, lanes = schedule.get_loops(partial)[along : along + 2]
    schedule.vectorize(lanes)
    if sum(_reduces(schedule, partial)) == 1:
        schedule.decompose_reduction(partial, steps)


def use_vector_functions() -> None:
    """TVM would round lane by lane, and LLVM call the C library for each exp, which sigmoid and softmax need."""
    for name in ("tirx.round", "tirx.nearbyint"):
        tvm.ir.register_op_attr(name, "TVectorizable", True, level=99)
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
