"""Replays the command stream of driver 23.02's default compiler, which is a row of plain C structs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.read_back.meaning import Meaning, parsing
from graphfix.backends.ethos_n.read_back.memory import Access, Memory
from graphfix.backends.ethos_n.read_back.steps import FULL_RANGE, Mce, Shape, ple_step, weight_header
from graphfix.backends.ethos_n.support_library import Compiled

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


def replay(meaning: Meaning, compiled: Compiled) -> None:
    with parsing():
        network = CompiledNetwork.read(compiled.content)
    memory = Memory(network, meaning, compiled.input_ports)
    for opcode, command in _commands(network.command_stream):
        if opcode == _MCE_PLE:
            labels = _convolve(command, memory.load(_access(command["input"])), network, meaning)
            labels = _run_ple(command, [labels], [command["mce"]["zero_point"]], meaning)
        elif opcode == _PLE_ONLY:
            inputs = command["inputs"][: command["count"]]
            labels = _run_ple(command, [memory.load(_access(each)) for each in inputs], inputs["zero_point"], meaning)
        elif opcode == _CONVERT:
            labels = memory.load(_access(command["input"]))
            if command["input"]["in_sram"]:  # There, it is how the compiler reshapes.
                labels = labels.reshape(command["output"]["shape"])
        else:
            continue
        memory.store(_access(command["output"]), labels)
    memory.check_outputs(compiled.output_ports)


def _commands(stream: bytes) -> Iterator[tuple[int, np.void]]:
    position = _HEADER_BYTES
    while position < len(stream):
        layout = _COMMANDS[stream[position]]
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


def _convolve(command: np.void, labels: np.ndarray, network: CompiledNetwork, meaning: Meaning) -> np.ndarray:
    mce, weights = command["mce"], command["weights"]
    step = Mce(
        operation=("dense", "depthwise")[mce["operation"]],
        weights=("uint8", "int8")[weights["is_signed"]],
        kernel=_ints(weights["shape"][:2]),
        stride=_ints(mce["stride_xy"][::-1]),
        pad=_ints(mce["pad"]),
        upsample=_UPSAMPLING[mce["upsample"]],
        input_zero_point=int(command["input"]["zero_point"]),
        **weight_header(network.constants[weights["buffer"]]),
    )
    if step.weights == "uint8" and step.upsample == "OFF":  # This compiler's plain copy has weights of 128, not 2.
        step = replace(step, multiplier=64 * step.multiplier)
    return meaning.run_mce(step, _bounds(command), labels, _ints(mce["shape"]), is_winograd=mce["is_winograd"])


def _bounds(command: np.void) -> Shape:
    """Before a sigmoid, the compiler also clamps what would overflow it. The curve is long flat there."""
    lowest, highest = _ints(command["mce"]["bounds"])
    if _KERNELS[command["ple"]["kernel"]] != "SIGMOID":
        return lowest, highest
    zero_point, reach = int(command["mce"]["zero_point"]), math.ceil(2**15 / _multipliers(command)[0]) - 1
    return (
        FULL_RANGE[0] if lowest == zero_point - reach else lowest,
        FULL_RANGE[1] if highest == zero_point + reach else highest,
    )


def _multipliers(command: np.void) -> list[float]:
    return [multiplier / 2**shift for multiplier, shift in command["ple"]["rescales"].tolist()]


def _run_ple(
    command: np.void, inputs: Sequence[np.ndarray], zero_points: Iterable[int], meaning: Meaning
) -> np.ndarray:
    result = command["output"]
    kernel = _KERNELS[command["ple"]["kernel"]]
    step = ple_step(kernel, _ints(zero_points), int(result["zero_point"]), _multipliers(command))
    return meaning.run_ple(step, inputs, _ints(result["shape"]))
