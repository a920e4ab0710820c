"""Builds the most accurate plan of those that the search orders that fits a number of cycles, and scores it.

    python benchmarks/cycle_budget.py yolo11n.onnx --calib images/ --data val/ --cycles 3.6e6 [--sdk FOLDER] [FLAG...]

The budget is in graphfix's own estimate for driver 25.03. The labels in --data only score the result. With --sdk it
prints Arm's estimate too; see arm_estimator.py. Other flags, such as --recover, go to `graphfix run`.
"""

import argparse
import sys
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path

from arm_estimator import arm_cycles

import graphfix
from graphfix import cli
from graphfix.driver.search.upgrades import Upgrades
from graphfix.driver.source import Source
from graphfix.partition.rewriting import into_stages
from graphfix.targets import get_target


def plan_within(cycles: float, model: Path, calib: Path) -> str:
    options = graphfix.Options(driver="25.03")
    source = Source(model, options, calib)

    def estimate(plan: object) -> float:
        target = get_target(replace(options, plan=plan))
        staged = into_stages(source.rewrite(target), target)
        return sum(map(target.cost, staged.npu_stages.values()))

    plans = Upgrades(source, options, lambda done: None).plans
    on_npu = [plan for plan in plans if plan.cut == "late" and "cpu" not in plan.attention.values()]
    return on_npu[max(bisect_right(on_npu, cycles, key=estimate) - 1, 0)].to_json()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("model", type=Path)
    parser.add_argument("--calib", required=True, type=Path)
    parser.add_argument("--cycles", required=True, type=float)
    parser.add_argument("--sdk", type=Path, metavar="FOLDER")
    parser.add_argument("-o", "--output", type=Path, default=Path("build/cycle-budget"))
    args, flags = parser.parse_known_args()
    args.output.parent.mkdir(parents=True, exist_ok=True)
    (plan := args.output.with_suffix(".json")).write_text(plan_within(args.cycles, args.model, args.calib), "utf-8")
    paths = [args.model, "--calib", args.calib, "--plan", plan, "-o", args.output]
    status = cli.main(["run", *map(str, paths), "--driver", "25.03", *flags])
    if args.sdk and status != cli.ERROR:
        print(f"Arm's estimate: {arm_cycles(args.sdk, args.output):,} cycles")
    return status


if __name__ == "__main__":
    sys.exit(main())
