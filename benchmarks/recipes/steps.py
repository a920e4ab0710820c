"""What the recipes share: their flags, and steps that a second run skips."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path[1:1] = [str(ROOT), str(ROOT / "benchmarks")]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Recipe:
    """One run of a recipe, in its folder."""

    def __init__(self, description: str, *, needs_zoo: bool = False) -> None:
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="run again to resume")
        parser.add_argument("--effort", type=float, default=1.0, help="a factor on the length of all training")
        parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="threads")
        if needs_zoo:
            parser.add_argument("--zoo", type=Path, default=ROOT.parent / "shared/zoo", help="the benchmark data")
        args = parser.parse_args()
        if not (args.effort > 0 and args.jobs > 0):
            parser.error("--effort and --jobs must be above 0")
        if needs_zoo and not (args.zoo / "models").is_dir():
            parser.error(f"--zoo: {args.zoo} has no folder `models`; see benchmarks/README.md")
        self.folder, self.jobs, self._effort = args.output.resolve(), args.jobs, args.effort
        self.zoo: Path = args.zoo.resolve() if needs_zoo else Path()
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = {"recipe": Path(parser.prog).stem, "effort": args.effort}
        stored = self.once("recipe.json", lambda path: path.write_text(json.dumps(settings))).read_text()
        if json.loads(stored) != settings:
            parser.error(f"{self.folder} was begun with {stored}; give the same, or another folder")

    def steps(self, usual: int) -> int:
        return max(round(usual * self._effort), 2)

    def once(self, name: str, write: Callable[[Path], object]) -> Path:
        """A file or folder, which gets its name only when it is whole."""
        path, unfinished = self.folder / name, self.folder / f"unfinished-{name}"
        if not path.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            write(unfinished)
            unfinished.rename(path)
        return path

    def build(self, name: str, *words: object) -> dict[str, Any]:
        """Gives its report. `graphfix run` resumes its own training, and writes a build whole or not at all."""
        if not (report := self.folder / name / "report.json").exists():
            graphfix("run", *words, "--no-config", "--jobs", self.jobs, "-o", report.parent)
        return json.loads(report.read_bytes())

    def finish(self, scores: dict[str, Any]) -> None:
        text = json.dumps(scores, indent=2)
        (self.folder / "scores.json").write_text(text + "\n")
        print(text)


def graphfix(*words: object) -> None:
    run(sys.executable, "-m", "graphfix", *words)


def run(*words: object, **options: Any) -> subprocess.CompletedProcess:
    print("$", shlex.join(map(str, words)), flush=True)
    result = subprocess.run(list(map(str, words)), check=False, **options)
    if result.returncode:
        sys.exit(f"that command ended with status {result.returncode}")
    return result


def metrics(report: dict[str, Any], side: str) -> dict[str, float]:
    """Of the "source" or the "build"."""
    accuracy = report["accuracy"]
    others = {name: pair[side == "build"] for name, pair in accuracy["others"].items()}
    return {name: round(value, 4) for name, value in ({accuracy["metric"]: accuracy[side]} | others).items()}


def size_of(report: dict[str, Any]) -> float:
    """The bytes of the weights, as a share of the float source's."""
    size = report["size"]
    return round((size["packed_bytes"] or size["parameters"]) / (4 * size["source_parameters"]), 4)
