"""Times the default `graphfix run` against onnxruntime's `quantize_static`, on the same model and images.

    python benchmarks/run_speed.py yolo11n.onnx --calib images/ [--count 32] [--rounds 3] [--budgets 5M 6M]

Each is a fresh process, and they take turns. Both read and prepare the images with graphfix's code. Each round starts
with an empty cache, and then times what reuses it: another --host, and the second of two budgets.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import graphfix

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


def seconds(*arguments: object, cache: Path | None = None) -> float:
    environment = {name: value for name, value in os.environ.items() if name not in ("GRAPHFIX_TVMC", "GRAPHFIX_SDK")}
    environment |= {"XDG_CACHE_HOME": str(cache)} if cache else {}
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("--calib", required=True, type=Path, help="a folder of JPEG files")
    parser.add_argument("--count", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budgets", nargs=2, metavar="CYCLES")
    args, flags = parser.parse_known_args()
    compileall.compile_dir(Path(graphfix.__file__).parent, quiet=1)  # As pip does, and did for onnxruntime.
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        for path in sorted(args.calib.rglob("*.jpg"))[: args.count]:
            shutil.copy(path, images)
        run = ["-m", "graphfix", "run", args.model, "--calib", images, "-o", Path(scratch, "build"), *flags]
        rounds = []
        for number in range(args.rounds):
            first, second = (Path(scratch, f"cache_{number}_{each}") for each in "ab")
            times = [seconds("-c", QUANTIZE_STATIC, args.model, images, Path(scratch, "quantized.onnx"))]
            times += [seconds(*run, cache=first), seconds(*run, "--host", "aarch64", cache=first)]
            rounds.append(times + [seconds(*run, "--max-cycles", each, cache=second) for each in args.budgets or ()])
    theirs, ours, host, *budgets = map(statistics.median, zip(*rounds, strict=True))
    print(f"quantize_static {theirs:.1f} s, graphfix run {ours:.1f} s: {ours / theirs:.2f} times as long")
    print(f"another --host {host:.1f} s: {host / ours:.2f} of that")
    if budgets:
        print(f"one budget {budgets[0]:.1f} s, a second {budgets[1]:.1f} s: {budgets[1] / budgets[0]:.2f} of that")


if __name__ == "__main__":
    main()
