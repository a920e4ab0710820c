"""Score models and builds side by side.

Score models and builds side by side, on labels or against the first model.

    graphfix eval models/shapes_detector.onnx build --data models/shapes/val
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.cli.image_flags import add_image_flags, preprocess_from
from graphfix.cli.option_flags import add_classes_flag
from graphfix.cli.printing import say, warn
from graphfix.config.messages import printable
from graphfix.data.preprocess import Preprocess
from graphfix.evaluate.options import EvalOptions

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds
    from graphfix.evaluate.scoring import Runner, Score


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL_OR_BUILD", help="the source model first")
    parser.add_argument(
        "--data", required=True, type=Path, metavar="PATH", help="a label file, or a folder with or without labels"
    )
    parser.add_argument("--limit", type=int, metavar="N", help="use only N images, from across the set")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_classes_flag(parser, "score only these classes of a detector (default: those of a narrowed build)")
    add_decoder_flags(parser)
    add_image_flags(parser)


def add_decoder_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading outputs and labels")
    group.add_argument(
        "--decoder",
        metavar="NAME",
        help="yolov3, yolov5, yolov8 (also YOLO11), yolo-pose, yolox, end-to-end, distances, heatmaps, classes, "
        "depth, relative-depth, inverse-depth, or your own module:function (default: from the outputs)",
    )
    group.add_argument("--anchors", type=numbers, metavar="W,H,...", help="YOLOv3 anchors, finest grid first")
    group.add_argument("--xy-scale", type=numbers, metavar="S,...", help="Darknet's scale_x_y, finest grid first")
    group.add_argument("--names", type=Path, metavar="FILE", help="the model's class names, one a line")
    group.add_argument("--depth-scale", type=float, metavar="N", help="depth label units in a metre")


def numbers(text: str) -> tuple[float, ...]:
    return tuple(float(word) for word in re.findall(r"[^\s,;]+", text))


def options_from(args: argparse.Namespace, limit: int | None = None) -> EvalOptions:
    return EvalOptions(args.decoder, args.anchors or (), args.xy_scale or (1.0,), args.names, args.depth_scale, limit)


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from graphfix.evaluate.labels.names import source_classes
    from graphfix.evaluate.scoring import evaluate

    options = options_from(args, args.limit)
    runners, stored = zip(*map(_open, args.models), strict=True)
    narrowed = next(filter(None, (source_classes(runner.metadata) for runner in runners)), ((),))
    options = replace(options, classes=tuple(args.classes or narrowed[0]))
    if options.classes:
        runners = tuple(_narrowed(*pair, options) for pair in zip(args.models, runners, strict=True))
    settings = _settings(args, stored)
    problems: list[str] = []

    def look(samples: Sequence[Feeds]) -> None:
        problems.extend(_problems(args.models[0], samples, settings[0] or Preprocess(), options))
        for text in problems:
            warn(text)

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Scoring", total=None)
        scores = evaluate(
            runners,
            args.data,
            settings,
            options,
            lambda done, total: bar.update(task, completed=done, total=total),
            look=look,
        )
    if scores[0].doubt:
        problems.append(f"{args.models[0]} fails on these labels, so they can judge no build of it: {scores[0].doubt}")
        warn(problems[-1])
    if args.json:
        results = [
            {"model": str(path), "headline": score.headline, **asdict(score), "preprocess": setting and asdict(setting)}
            for path, score, setting in zip(args.models, scores, settings, strict=True)
        ]
        print(json.dumps({"version": 1, "results": results, "warnings": problems}, indent=2))
    else:
        _print_table(args.models, scores, settings)
    return 0


def _settings(args: argparse.Namespace, stored: Sequence[Preprocess | None]) -> list[Preprocess | None]:
    """How each model takes images. An ONNX file stores nothing, so it borrows that of a build it is compared with."""
    from graphfix.artifact.image_flags import preprocess_for
    from graphfix.artifact.reader import opened
    from graphfix.data.samples import holds_arrays

    if holds_arrays(args.data):
        return [None] * len(stored)
    borrowed, settings = next(filter(None, stored), Preprocess()), list[Preprocess | None]()
    for path, own in zip(args.models, stored, strict=True):
        if own or not path.is_dir():
            settings.append(preprocess_from(args, own or borrowed))
        else:
            with opened(path) as manifest:
                settings.append(preprocess_for(path, manifest, preprocess_from(args)))
    return settings


def _problems(first: Path, samples: Sequence[Feeds], preprocess: Preprocess, options: EvalOptions) -> list[str]:
    """A build is not tried with other preprocessing: its int8 ranges hold only for its own."""
    from graphfix.data.quality import sample_problems
    from graphfix.evaluate.suitability import data_problems
    from graphfix.ir.files import load
    from graphfix.ir.runnable import with_fixed_inputs

    if not samples:
        return []
    if first.is_dir():
        return [problem.text for problem in sample_problems(samples)]
    return [problem.text for problem in data_problems(with_fixed_inputs(load(first)), samples, preprocess, options)]


def _open(path: Path) -> tuple[Runner, Preprocess | None]:
    if path.is_dir():
        from graphfix.artifact import open_build

        build = open_build(path)
        return build, build.preprocess
    from graphfix.ir.runtime import open_model

    return open_model(path), None


def _narrowed(path: Path, runner: Runner, options: EvalOptions) -> Runner:
    """An ONNX file is narrowed as a build's source is, so that the two can be compared with no labels too."""
    from graphfix.evaluate.class_choice import with_only_classes
    from graphfix.evaluate.labels.names import SOURCE_CLASSES
    from graphfix.ir.files import load
    from graphfix.ir.normalize import normalize
    from graphfix.ir.runtime import Session

    if path.is_dir() or SOURCE_CLASSES in runner.metadata:
        return runner
    return Session(with_only_classes(normalize(load(path)), options.classes, options))


def _print_table(models: Sequence[Path], scores: Sequence[Score], settings: Sequence[Preprocess | None]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from graphfix.evaluate.tallies import DEPTH_ERRORS

    console = Console(markup=False, highlight=False, emoji=False)
    first = scores[0]
    table = Table("", box=box.SIMPLE_HEAD)
    names_differ = len({path.name for path in models}) == len(models)
    for path in models:
        title = printable(path.name if names_differ and path.name else str(path))
        table.add_column(title, justify="right", overflow="fold")
    for metric, baseline in first.metrics.items():
        digits = 3 if metric in DEPTH_ERRORS else 1
        values = [score.metrics[metric] for score in scores[1:]]
        changes = (f"{value:.{digits}f} ({value - baseline:+z.{digits}f})" for value in values)
        table.add_row(printable(metric), f"{baseline:.{digits}f}", *changes)

    against = f"the {first.labels}" if first.labels else f"the predictions of {models[0]}"
    decoders = ", ".join(dict.fromkeys(score.decoder for score in scores))
    images = "; ".join(dict.fromkeys(setting.describe() if setting else "ready arrays" for setting in settings))
    say(f"{first.task.capitalize()} on {first.images} images, against {against}")
    say(f"Decoder: {decoders}. Images: {images}.")
    console.print(table)
    if not first.labels:
        say("No labels were found: this is agreement with the first model, not accuracy.")
    for note in dict.fromkeys(note for score in scores for note in score.notes):
        say(f"Note: {note}")
