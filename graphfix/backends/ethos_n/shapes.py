"""Shapes that Arm's support queries accept, and its cascading compiler then mishandles."""

from collections.abc import Sequence

from graphfix.ir.windows import Window

BLOCK_SIDE = 3
"""Winograd's method, and any wide kernel, work in blocks of this side, to which the kernel is rounded up."""
WIDEST_DIRECT = 7
_BRICK_DEPTH, _CELL_DEPTH = 16, 32


def may_be_winograd(window: Window, *, is_depthwise: bool) -> bool:
    return window.strides == (1, 1) and not is_depthwise


def outgrows_a_wide_kernel(window: Window, *, is_depthwise: bool) -> bool:
    """MceRegisters.cpp puts the input's size less the output's in an unsigned register, if the kernel is wide."""
    is_wide = max(window.kernel) > (BLOCK_SIDE if may_be_winograd(window, is_depthwise=is_depthwise) else WIDEST_DIRECT)
    inputs = (-(-size // stride) for size, stride in zip(window.size, window.strides, strict=True))
    return is_wide and any(after > before for after, before in zip(window.output, inputs, strict=True))


def strides_a_wide_kernel(window: Window) -> bool:
    """The MAC engine is put in wide mode, and given the four narrow kernels of a stride."""
    return max(window.kernel) > WIDEST_DIRECT and window.strides != (1, 1)


def ends_in_a_part_of_a_cell(counts: Sequence[int]) -> bool:
    """For the channels of a concatenation's or a split's parts, which the compiler pads to whole bricks.

    A compressed cell must be read with the depth with which it was written. CommandStreamGeneratorUtils.hpp rounds the
    last part up to a whole cell, but not the padded tensor that it lies in.
    """
    are_cells = all(-count % _CELL_DEPTH < _BRICK_DEPTH for count in counts[:-1])
    return len(counts) > 1 and are_cells and 0 < counts[-1] % _CELL_DEPTH < _BRICK_DEPTH


def needs_a_stripe_too_many(window: Window) -> bool:
    """Whether the schedule waits for a neighbouring stripe that has no room in SRAM, which is a dependency cycle.

    The plan makes room for the stripes that the kernel reads, and for none if its side is 1. At stride 1,
    CommandStreamGeneratorUtils.hpp waits for the next stripe whether the kernel reads it or not.
    """
    sides = zip(window.kernel, window.pads, strict=False)
    return any(pad > 0 and (side == 1 or (pad >= side - 1 and window.strides == (1, 1))) for side, pad in sides)
