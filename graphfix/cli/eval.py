"""Score models and builds side by side.

Score models and builds side by side, on labels or against the first model.

    graphfix eval models/shapes_detector.onnx build --data models/shapes/val
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.cli.compared import add_model_flags, open_models, settings_of, titles
from graphfix.cli.decoder_flags import add_confidence_flag, add_decoder_flags, scoring_from
from graphfix.cli.printing import say, warn
from graphfix.data.preprocess import Preprocess
from graphfix.evaluate.options import EvalOptions

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds
    from graphfix.driver.opening import Opened
    from graphfix.evaluate.scoring import Score


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL_OR_BUILD", help="the source model first")
    parser.add_argument(
        "--data", required=True, type=Path, metavar="PATH", help="a label file, or a folder with or without labels"
    )
    parser.add_argument("--limit", type=int, metavar="N", help="use only N images, from across the set")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_confidence_flag(parser, "give precision and recall for the objects that score above this")
    add_model_flags(parser, "score")
    add_decoder_flags(parser)


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from graphfix.data.samples import holds_arrays
    from graphfix.driver.opening import predictors_of, with_the_builds_classes
    from graphfix.evaluate.scoring import check_data, scores_of, some_samples

    options = scoring_from(args, with_classes=True)
    models = open_models(args)
    options = with_the_builds_classes(options, models)
    settings = [None] * len(models) if holds_arrays(args.data) else settings_of(args, models)
    check_data(args.data, settings)
    predictors, problems = predictors_of(models, settings, options, partial(some_samples, args.data)), list[str]()

    def look(samples: Sequence[Feeds]) -> None:
        problems.extend(_problems(models[0], samples, settings[0] or Preprocess(), options))
        for text in problems:
            warn(text)

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Scoring", total=None)
        scores = scores_of(
            predictors, args.data, options, lambda done, total: bar.update(task, completed=done, total=total), look
        )
    if scores[0].doubt:
        problems.append(f"{args.models[0]} fails on these labels, so they can judge no build of it: {scores[0].doubt}")
        warn(problems[-1])
    if args.json:
        results = [
            {"model": str(path), "headline": score.headline, **asdict(score), "preprocess": setting and asdict(setting)}
            for path, score, setting in zip(args.models, scores, settings, strict=True)
        ]
        print(
            json.dumps(
                {"version": 1, "results": results, "confidence": options.confidence, "warnings": problems}, indent=2
            )
        )
    else:
        _print_table(args.models, scores, settings, options.confidence)
    return 0


def _problems(first: Opened, samples: Sequence[Feeds], preprocess: Preprocess, options: EvalOptions) -> list[str]:
    """A build is not tried with other preprocessing: its int8 ranges hold only for its own."""
    from graphfix.data.quality import sample_problems
    from graphfix.evaluate.suitability import data_problems

    if not samples:
        return []
    problems = data_problems(first.model, samples, preprocess, options) if first.model else sample_problems(samples)
    return [problem.text for problem in problems]


def _print_table(
    models: Sequence[Path], scores: Sequence[Score], settings: Sequence[Preprocess | None], confidence: float
) -> None:
    from graphfix.cli.score_table import print_scores
    from graphfix.evaluate.predictions import TASK_TITLES

    first = scores[0]
    against = f"the {first.labels}" if first.labels else f"the predictions of {models[0]}"
    decoders = ", ".join(dict.fromkeys(score.decoder for score in scores))
    images = "; ".join(dict.fromkeys(setting.describe() if setting else "ready arrays" for setting in settings))
    say(f"{TASK_TITLES[first.task]} on {first.images} images, against {against}")
    say(f"Decoder: {decoders}. Images: {images}.")
    print_scores(titles(models), scores, confidence)
