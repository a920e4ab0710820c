"""Builds a model with several recovery budgets, scores each build on labels, and plots accuracy against time.

    python benchmarks/recovery_curve.py yolo11n.onnx --calib images/ --data val/ --budgets 2m 8m 30m

Other flags go to `graphfix run`. Each budget is a run of its own, since the rate falls over the whole budget.
Builds stay in --builds, under the names `0` and each budget's, and one that is there already is not made again.
"""

import argparse
import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from graphfix import cli
from graphfix.driver.accuracy import WITHOUT_LABELS


def minutes_trained(report: dict) -> float:
    return report["recovery"]["seconds"] / 60 if report["recovery"] else 0.0


def metrics(report: dict) -> dict[str, list[float]]:
    """Each one's value for the source and for the build."""
    accuracy = report["accuracy"]
    return {accuracy["metric"]: [accuracy["source"], accuracy["build"]], **accuracy["others"]}


def plot(path: Path, title: str, metric: str, reports: list[dict]) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    source = metrics(reports[0])[metric][0]
    minutes, scores = list(map(minutes_trained, reports)), [metrics(report)[metric][1] for report in reports]
    axes.axhline(source, color="grey", linestyle="--", label=f"float source, {source:.1f}")
    axes.plot(minutes, scores, marker="o", label="int8 build, simulated")
    for time, score in zip(minutes, scores, strict=True):
        axes.annotate(f"{score:.1f}", (time, score), xytext=(4, -12), textcoords="offset points")
    axes.set(title=title, xlabel="minutes of recovery", ylabel=f"{metric} on {reports[0]['accuracy']['images']} images")
    axes.margins(0.08, 0.15)
    axes.legend(loc="best")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("model", type=Path)
    parser.add_argument("--calib", required=True, help="unlabelled images, none of them in --data")
    parser.add_argument("--data", required=True, help="labelled images")
    parser.add_argument("--budgets", nargs="+", default=["2m", "8m", "30m"])
    parser.add_argument("--builds", type=Path, help="default: build/MODEL-recovery")
    parser.add_argument("--plot", type=Path, default=Path("recovery.png"))
    parser.add_argument("--metric", help="default: the task's first")
    parser.add_argument("--title", help="default: the model's name")
    args, run_flags = parser.parse_known_args()

    reports = []
    for budget in ["0", *args.budgets]:
        folder = (args.builds or Path("build", f"{args.model.stem}-recovery")) / budget
        written = folder / "report.json"  # A run that was killed leaves the folder without it.
        if written.exists():
            print(f"using the build that is already in {folder}")
        else:
            flags = ["--calib", args.calib, "--data", args.data, *run_flags]
            flags += [] if budget == "0" else ["--recover", budget]
            status = cli.main(["run", str(args.model), "-o", str(folder), *flags])
            if not written.exists():
                sys.exit(status)
        reports.append(json.loads(written.read_bytes()))
        if not reports[-1]["accuracy"] or reports[-1]["accuracy"]["against"] in WITHOUT_LABELS:
            sys.exit(f"the build in {folder} was not scored on labels; --data must have some")
        known = list(metrics(reports[-1]))
        if (metric := args.metric or known[0]) not in known:
            sys.exit(f"--metric must be one of {known}")
    reports.sort(key=minutes_trained)
    for report in reports:
        scores = "  ".join(f"{name} {build:.1f}" for name, (_, build) in metrics(report).items())
        print(f"{minutes_trained(report):5.1f} min  {scores}")
    plot(args.plot, args.title or args.model.name, metric, reports)


if __name__ == "__main__":
    main()
