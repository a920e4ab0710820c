"""Fits the time of an NPU's output byte to Telechips' YOLOv8 times, and checks the frame's estimate on all its times.

    python benchmarks/d5_times.py --sdk SDK_25_03

The times are from telechips-ai/TCC807x-Model-Zoo: table A at commit 282417a, and table B at 2d46873. They are by
`rtvm --profile`, from an input tensor to output tensors. No clock is stated; the slopes give 700 MHz and 1 GHz.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import graphfix

# isort: split
import numpy as np
import onnx

from benchmarks.d5_networks import efficientnet_lite0, mobilenet_v2, yolov5, yolov8, yolox_nano
from graphfix.driver.profiling import estimate
from graphfix.targets.host import NS_PER_NPU_BYTE

CLOCKS = {"A": "700MHz", "B": "1GHz"}
TOLERANCE = 0.12


def timed() -> Iterator[tuple[str, str, Callable[[], onnx.ModelProto], float]]:
    """The table, the name, the network and its milliseconds."""
    for table, name, make, times in [
        ("B", "YOLOv8", partial(yolov8, is_leaky=True), (18.44, 21.73, 28.00, 36.92, 46.21)),
        ("A", "YOLOv8", yolov8, (23.93, 34.01, 52.57, 78.75, 102.03)),
        ("A", "YOLOv5", yolov5, (30.99, 39.28, 56.70, 81.37, 115.67)),
    ]:
        yield from ((table, name + size, partial(make, size), ms) for size, ms in zip("nsmlx", times, strict=True))
    yield "A", "YOLOX-nano", yolox_nano, 11.29
    yield "A", "EfficientNet-Lite0", efficientnet_lite0, 1.75
    yield "A", "MobileNetV2", mobilenet_v2, 1.52


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    toolchain = parser.add_mutually_exclusive_group(required=True)
    toolchain.add_argument("--sdk", help="Arm's Support Library of stack 25.03")
    toolchain.add_argument("--toolchain", help="what `graphfix doctor` wrote of it")
    tools, errors, for_the_fit = vars(parser.parse_args()), [], []
    print("| Table | Network | Cycles, M | Output bytes | Estimated ms | Measured ms | Error |\n" + "|---" * 7 + "|")
    for table, name, make, measured in timed():
        found = estimate(
            make(), graphfix.Options(**tools, silu="exact", resize="keep", runner="tvm", clock=CLOCKS[table])
        )
        estimated = sum(step.milliseconds for step in found.frame.steps if step.name not in ("input", "head"))
        count = sum(stage.output_bytes for stage in found.stages if stage.device == "npu")
        errors.append(estimated / measured - 1)
        cycles = found.profile.estimated_cycles / 1e6
        print(
            f"| {table} | {name} | {cycles:.2f} | {count:,} | {estimated:.3g} | {measured} | {errors[-1]:+.1%} |",
            flush=True,
        )
        if name.startswith("YOLOv8"):
            for_the_fit.append((count / 1e6 / measured, errors[-1]))
    slopes, misses = np.transpose(for_the_fit)
    rate = NS_PER_NPU_BYTE - slopes @ misses / (slopes @ slopes)
    print(f"\nOn YOLOv8 alone, {rate:.2f} ns a byte fits best, by relative error; graphfix has {NS_PER_NPU_BYTE}.")
    print(f"The largest error is {np.abs(errors).max():.1%}.")
    return int(np.abs(errors).max() > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
