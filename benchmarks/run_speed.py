"""Times the default `graphfix run` against onnxruntime's `quantize_static`, on the same model and images.

    python benchmarks/run_speed.py yolo11n.onnx --calib images/ [--count 32] [--rounds 3]

Each is a fresh process, and they take turns. Both read and prepare the images with graphfix's code.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

QUANTIZE_STATIC = """
import sys
from pathlib import Path
from graphfix.data.preprocess import Preprocess
from graphfix.data.samples import read_samples
from graphfix.ir.runtime import input_specs
import onnx
from onnxruntime.quantization import CalibrationDataReader, quantize_static

model, images, output = sys.argv[1:]
samples = iter(read_samples(Path(images), input_specs(onnx.load(model)), Preprocess(), None)[0])
reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda self: next(samples, None)})()
quantize_static(model, output, reader, per_channel=True)
"""


def seconds(*arguments: object) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "GRAPHFIX_TVMC"}
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("--calib", required=True, type=Path, help="a folder of JPEG files")
    parser.add_argument("--count", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        for path in sorted(args.calib.rglob("*.jpg"))[: args.count]:
            shutil.copy(path, images)
        rounds = [
            (
                seconds("-c", QUANTIZE_STATIC, args.model, images, Path(scratch, "quantized.onnx")),
                seconds("-m", "graphfix", "run", args.model, "--calib", images, "-o", Path(scratch, "build")),
            )
            for _ in range(args.rounds)
        ]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"quantize_static {theirs:.1f} s, graphfix run {ours:.1f} s: {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    main()
