"""Builds a model with several recovery budgets, scores each build on labels, and plots accuracy against time.

    python benchmarks/recovery_curve.py yolo11n.onnx --calib images/ --data val/ --budgets 2m 8m 30m

Other flags go to `graphfix run`. Each budget is a run of its own, since the rate falls over the whole budget.
Builds stay in --builds, under the names `0` and each budget's, and one that is there already is only scored.
"""

import argparse
import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

import graphfix
from graphfix import cli
from graphfix.evaluate.scoring import Score, evaluate
from graphfix.ir.runtime import open_model


def minutes_trained(folder: Path) -> float:
    recovery = json.loads((folder / "report.json").read_text("utf-8"))["recovery"]
    return recovery["seconds"] / 60 if recovery else 0.0


def plot(path: Path, title: str, source: Score, minutes: list[float], scores: list[Score]) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(source.points, color="grey", linestyle="--", label=f"float source, {source.points:.1f}")
    axes.plot(minutes, [score.points for score in scores], marker="o", label="int8 build, simulated")
    for time, score in zip(minutes, scores, strict=True):
        axes.annotate(f"{score.points:.1f}", (time, score.points), xytext=(4, -12), textcoords="offset points")
    axes.set(title=title, xlabel="minutes of recovery", ylabel=f"{source.headline} on {source.images} images")
    axes.margins(0.08, 0.15)
    axes.legend(loc="best")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("model", type=Path)
    parser.add_argument("--calib", required=True, help="unlabelled images, none of them in --data")
    parser.add_argument("--data", required=True, type=Path, help="labelled images")
    parser.add_argument("--budgets", nargs="+", default=["2m", "8m", "30m"])
    parser.add_argument("--builds", type=Path, help="default: build/MODEL-recovery")
    parser.add_argument("--plot", type=Path, default=Path("recovery.png"))
    args, run_flags = parser.parse_known_args()

    folders = []
    for budget in ["0", *args.budgets]:
        folder = (args.builds or Path("build", f"{args.model.stem}-recovery")) / budget
        if folder.exists():
            print(f"using the build that is already in {folder}")
        else:
            recover = [] if budget == "0" else ["--recover", budget]
            status = cli.main(["run", str(args.model), "--calib", args.calib, "-o", str(folder), *recover, *run_flags])
            if not folder.exists():
                sys.exit(status)
        folders.append(folder)
    folders.sort(key=minutes_trained)

    builds = [graphfix.open_build(folder) for folder in folders]
    source, *scores = evaluate([open_model(args.model), *builds], args.data, builds[0].preprocess)
    if source.labels is None:
        sys.exit(f"there are no labels in {args.data}")
    minutes = [minutes_trained(folder) for folder in folders]
    for label, score in zip(["float", *(f"{time:.1f} min" for time in minutes)], [source, *scores], strict=True):
        print(f"{label:>9}  " + "  ".join(f"{name} {value:.1f}" for name, value in score.metrics.items()))
    plot(args.plot, args.model.name, source, minutes, scores)


if __name__ == "__main__":
    main()
