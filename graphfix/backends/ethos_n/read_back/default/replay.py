"""Replays the command stream of driver 23.02's default compiler, which is a row of plain C structs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.kernels import SIGMOID_REACH
from graphfix.backends.ethos_n.read_back.default.memory import Access, Memory
from graphfix.backends.ethos_n.read_back.errors import Miscompiled, Unreadable
from graphfix.backends.ethos_n.read_back.filters import Filters, Kernel
from graphfix.backends.ethos_n.read_back.labels import Shape, deinterleaved, groups
from graphfix.backends.ethos_n.read_back.meaning import Meaning
from graphfix.backends.ethos_n.read_back.steps import FULL_RANGE, Mce, ple_step
from graphfix.backends.ethos_n.shapes import BLOCK_SIDE, WIDEST_DIRECT
from graphfix.backends.ethos_n.variant import Variant

_LAYOUTS = ("NHWCB_COMPRESSED", "NHWCB", "NHWC", "NCHW", "WEIGHT_STREAM", "FCAF_DEEP", "FCAF_WIDE")
_UPSAMPLING = ("OFF", "BILINEAR", "NEAREST_NEIGHBOUR", "TRANSPOSE")
_KERNELS = (
    *("ADDITION", "ADDITION_RESCALE", "AVGPOOL_3X3_1_1_UDMA", "FAULT", "INTERLEAVE_2X2_2_2", "MAXPOOL_2X2_2_2"),
    *("MAXPOOL_3X3_2_2_EVEN", "MAXPOOL_3X3_2_2_ODD", "MEAN_XY_7X7", "MEAN_XY_8X8", "PASSTHROUGH", "SIGMOID"),
    *("TRANSPOSE_XY", "LEAKY_RELU", "DOWNSAMPLE_2X2"),
)


def _struct(**members: Any) -> np.dtype:
    return np.dtype(list(members.items()), align=True)


_SHAPE = "(4,)<u4"
_TENSOR = _struct(
    is_signed="u1", layout="u1", shape=_SHAPE, whole=_SHAPE, offset=_SHAPE, stripe=_SHAPE, tile="<u4", buffer="<u4",
    sram_offset="<u4", zero_point="<i2", in_sram="u1",
)  # fmt: skip
_MCE = _struct(
    stride_xy="(2,)<u4", pad="(2,)<u4", input_shape=_SHAPE, shape=_SHAPE, stripe=_SHAPE, zero_point="<i2",
    upsample="u1", edges="(2,)u1", operation="u1", is_winograd="u1", bounds="(2,)<i2",
)  # fmt: skip
_PLE = _struct(code="(2,)<u4", kernel="u1", rescales="(2,2)<u2")
_MCE_PLE, _PLE_ONLY, _CONVERT, _FENCE, _SECTION = 0, 1, 3, 7, 8
_COMMANDS = {
    _MCE_PLE: _struct(
        opcode="u1", input=_TENSOR, weights=_TENSOR, metadata="<u4", output=_TENSOR, strategy="u1", block="(2,)<u4",
        mce=_MCE, ple=_PLE,
    ),
    _PLE_ONLY: _struct(opcode="u1", count="<i4", inputs=(_TENSOR, 2), output=_TENSOR, strategy="u1", ple=_PLE),
    _CONVERT: _struct(opcode="u1", input=_TENSOR, output=_TENSOR),
    _FENCE: _struct(opcode="<u4"),
    _SECTION: _struct(opcode="<u4"),
}  # fmt: skip
_HEADER_BYTES = 16


def replay(
    meaning: Meaning,
    network: CompiledNetwork,
    input_ports: Sequence[int],
    output_ports: Sequence[int],
    variant: Variant,
) -> None:
    memory, banks = Memory(network, [meaning.inputs[port] for port in input_ports]), variant.sram_banks
    for opcode, command in _commands(network.command_stream):
        if opcode == _MCE_PLE:
            labels = _convolve(command, memory.load(_access(command["input"])), network, meaning, variant)
            labels = _run_ple(command, [labels], [command["mce"]["zero_point"]], meaning, banks)
        elif opcode == _PLE_ONLY:
            inputs = command["inputs"][: command["count"]]
            operands = [memory.load(_access(each)) for each in inputs]
            labels = _run_ple(command, operands, inputs["zero_point"], meaning, banks)
        elif opcode == _CONVERT:
            labels = memory.load(_access(command["input"]))
            if command["input"]["in_sram"]:  # There, it is how the compiler reshapes.
                labels = labels.reshape(command["output"]["shape"])
        else:
            continue
        memory.store(_access(command["output"]), labels)
    meaning.check_outputs(output_ports, memory.output)


def _commands(stream: bytes) -> Iterator[tuple[int, np.void]]:
    position = _HEADER_BYTES
    while position < len(stream):
        if (layout := _COMMANDS.get(stream[position])) is None:  # Such as a cascade, of the experimental compiler.
            raise Unreadable
        yield stream[position], np.frombuffer(stream, layout, 1, position)[0]
        position += layout.itemsize


def _ints(values: Iterable[int]) -> Shape:
    return tuple(map(int, values))


def _access(tensor: np.void) -> Access:
    layout, key = _LAYOUTS[tensor["layout"]], None
    if tensor["in_sram"]:
        key = f"SRAM at {tensor['sram_offset']}"
    elif layout.startswith("FCAF"):
        key = f"zero point {tensor['zero_point']}"
    whole, offset, shape = (_ints(tensor[name]) for name in ("whole", "offset", "shape"))
    return Access(int(tensor["buffer"]), layout, whole, offset, shape, key)


def _convolve(
    command: np.void, labels: np.ndarray, network: CompiledNetwork, meaning: Meaning, variant: Variant
) -> np.ndarray:
    mce, step = command["mce"], _step(command, network, variant)
    if (step.output_zero_point != mce["zero_point"]).any():
        raise Miscompiled("a pass and its filters have different zero points")
    if step.stride == 2:
        labels = deinterleaved(labels, _ints(mce["input_shape"][1:3]), variant.sram_banks)
    return meaning.run_mce(step, _bounds(command), labels, _ints(mce["shape"]))


def _step(command: np.void, network: CompiledNetwork, variant: Variant) -> Mce:
    weights, kernel, count = command["weights"], _kernel(command), int(command["mce"]["shape"][3])
    inputs, (_, _, deep, many) = int(weights["shape"][2]), _ints(weights["stripe"])
    deep, lanes = deep // kernel.stride**2, min(many, variant.output_groups)
    if kernel.operation == "depthwise":
        deep, many, lanes = inputs, deep * many, min(deep * many, variant.sram_banks)
    filters, content = Filters(kernel, variant.sram_banks), network.constants[weights["buffer"]]
    extents = np.frombuffer(network.for_firmware[command["metadata"]], "<u4").reshape(-1, 2).tolist()
    stripes = product(range(0, count, many), range(0, inputs, deep))
    for (offset, size), (first, channel) in zip(extents, stripes, strict=True):
        starts = [lane // variant.sram_banks * (size // lanes) for lane in range(lanes)]
        own = range(first, min(first + many, count)), range(channel, min(channel + deep, inputs))
        filters.read_stripe(content[offset : offset + size], starts, *own)
    return filters.step(_UPSAMPLING[command["mce"]["upsample"]], int(command["input"]["zero_point"]))


def _kernel(command: np.void) -> Kernel:
    """As the firmware works it out."""
    mce, sides = command["mce"], _ints(command["weights"]["shape"][:2])
    operation, pads, is_winograd = ("dense", "depthwise")[mce["operation"]], _ints(mce["pad"]), bool(mce["is_winograd"])
    if _ints(mce["stride_xy"]) == (1, 1):
        is_wide = max(sides) > (BLOCK_SIDE if is_winograd else WIDEST_DIRECT)
        sides = tuple(groups(side, BLOCK_SIDE) * BLOCK_SIDE if is_wide and side > 1 else side for side in sides)
        return Kernel(operation, is_winograd, is_wide, (sides,), (pads,))
    firsts = [[(phase[axis] + pads[axis]) % 2 for axis in (0, 1)] for phase in product((0, 1), (0, 1))]
    parts = [tuple(groups(sides[axis] - first[axis], 2) for axis in (0, 1)) for first in firsts]
    before = [tuple(groups(max(pads[axis] - first[axis], 0), 2) for axis in (0, 1)) for first in firsts]
    return Kernel(operation, is_winograd, False, tuple(part if all(part) else (1, 1) for part in parts), tuple(before))


def _bounds(command: np.void) -> Shape:
    """Before a sigmoid, the compiler also clamps what would overflow it. The curve is long flat there."""
    lowest, highest = _ints(command["mce"]["bounds"])
    if _KERNELS[command["ple"]["kernel"]] != "SIGMOID":
        return lowest, highest
    zero_point, reach = int(command["mce"]["zero_point"]), math.ceil(SIGMOID_REACH / _multipliers(command)[0]) - 1
    return (
        FULL_RANGE[0] if lowest == zero_point - reach else lowest,
        FULL_RANGE[1] if highest == zero_point + reach else highest,
    )


def _multipliers(command: np.void) -> list[float]:
    return [multiplier / 2**shift for multiplier, shift in command["ple"]["rescales"].tolist()]


def _run_ple(
    command: np.void, inputs: Sequence[np.ndarray], zero_points: Iterable[int], meaning: Meaning, banks: int
) -> np.ndarray:
    result = command["output"]
    kernel = _KERNELS[command["ple"]["kernel"]]
    step = ple_step(kernel, _ints(zero_points), int(result["zero_point"]), _multipliers(command))
    return meaning.run_ple(step, inputs, _ints(result["shape"]), banks)
