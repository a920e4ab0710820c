"""Asks Arm's Support Library for its own estimate of a build's NPU cycles, from the delivered TFLite files.

    python benchmarks/arm_estimator.py --sdk FOLDER BUILD...

FOLDER has `include/` and `lib/` of driver stack 25.03. The estimate is its compiler's `EstimatedOpGraph::m_Metric`.
Each compiled network is read back first, so that no figure is of a network that was compiled wrongly.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.arm import Driver, stages_of


def arm_cycles(sdk: Path, build: Path) -> int:
    graphs, options = stages_of(build)
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver.build("25.03", sdk, Path(folder))
        return sum(driver.read_back(graph, **options) for graph in graphs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sdk", required=True, type=Path, metavar="FOLDER")
    parser.add_argument("builds", nargs="+", type=Path, metavar="BUILD")
    args = parser.parse_args()
    print("| Build | Arm's estimate | graphfix's | Difference |")
    for build in args.builds:
        arm, own = arm_cycles(args.sdk, build), json.loads((build / "report.json").read_bytes())["estimated_cycles"]
        print(f"| {build.name} | {arm / 1e6:.3f} M | {own / 1e6:.3f} M | {own / arm - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
