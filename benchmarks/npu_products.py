"""Scores a build with the arithmetic of Arm's product kernel, in place of TFLite's MUL.

    python benchmarks/npu_products.py BUILD --data coco_val [FLAG...]

The stages are as `--sdk` compiles them, with the biases that make up for the kernel's rounding down; `--no-offset`
leaves those out. Other flags go to `graphfix eval`.
"""

import argparse
import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.npu_products import WithNpuProducts

from graphfix import cli
from graphfix.backends.ethos_n.direct import as_compiled
from graphfix.backends.tflite.graph import Graph


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("build")
    parser.add_argument("--no-offset", action="store_true")
    args, flags = parser.parse_known_args()

    def simulator(content: bytes, file: str) -> WithNpuProducts:
        return WithNpuProducts(Graph.read(content) if args.no_offset else as_compiled(Path(file)))

    with mock.patch("graphfix.backends.tflite.stage_file.Simulator", simulator):
        return cli.main(["eval", args.build, *flags])


if __name__ == "__main__":
    sys.exit(main())
