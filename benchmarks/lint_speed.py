"""Times `graphfix lint` against a process that only imports onnx and loads the same file.

    python benchmarks/lint_speed.py yolo11n.onnx

The two run in turn, and CPU time is compared within each pair, so a busy machine slows both alike.
"""

import argparse
import compileall
import resource
import statistics
import subprocess
import sys
from pathlib import Path

import graphfix


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("--pairs", type=int, default=9)
    args = parser.parse_args()
    # pip compiles what it installs, as it did onnx. An editable install may have no bytecode yet.
    compileall.compile_dir(Path(graphfix.__file__).parent, quiet=1)
    load = [sys.executable, "-c", "import onnx, sys; onnx.load(sys.argv[1])", args.model]
    lint = [sys.executable, "-m", "graphfix", "lint", args.model, "--no-config", "--fail-on", "never"]
    pairs = [(cpu_seconds(load), cpu_seconds(lint)) for _ in range(args.pairs)]
    ratios = sorted(linting / loading for loading, linting in pairs)
    loading, linting = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"import onnx and load: {loading:.2f} s; lint: {linting:.2f} s (CPU time, medians of {args.pairs})")
    print(f"ratio: {statistics.median(ratios):.2f} (from {ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
