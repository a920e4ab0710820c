"""Rewrite, quantize and compile a model.

Rewrite, quantize and compile a model into a build folder.

    graphfix run yolo11n.onnx --target ethos-n78 --calib images/ -o build
"""

import argparse
from collections.abc import Callable
from functools import partial

from graphfix.cli import option_flags
from graphfix.cli.decoder_flags import add_decoder_flags, scoring_from
from graphfix.cli.printing import say, warn

COLLAPSED = 1


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file, or an Ultralytics .pt file")
    option_flags.add_output_flag(parser, "FOLDER", "where to build", "build")
    option_flags.add_dump_flag(parser)
    option_flags.add_target_flags(parser)
    option_flags.add_rewrite_flags(parser)
    option_flags.add_compression_flags(parser, bits=True)
    option_flags.add_time_flags(parser, budgets=True)
    option_flags.add_calibration_flags(parser)
    option_flags.add_build_flags(parser)
    option_flags.add_accuracy_flags(parser)
    add_decoder_flags(parser)


def _show(progress: Callable[[str, float], None], label: str, done: float) -> None:
    from graphfix.driver.draft import WARNING

    if label.startswith(WARNING):
        warn(label.removeprefix(WARNING))
    else:
        progress(label, done)


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from graphfix.cli.process import tuned_for_fitting
    from graphfix.cli.progress import progress_bar
    from graphfix.driver import pipeline
    from graphfix.report.terminal import summary
    from graphfix.train import is_first_process

    options = option_flags.options_from(args)
    with tuned_for_fitting(options.jobs), progress_bar() as progress:
        report = pipeline.compile(
            args.model,
            args.output,
            options,
            calib=args.calib,
            data=args.data,
            labels=args.labels,
            sample=args.sample,
            scoring=scoring_from(args),
            progress=partial(_show, progress),
        )
    if not is_first_process():
        return 0
    console = Console(width=None if Console().is_terminal else 120)
    with console.capture() as captured:
        console.print(summary(report, str(args.output)))
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")
    commands = [step.command for step in report.compiles if step.command]
    if commands:
        is_native = "--target-ethos-n" in commands[0] and "--cross-compiler" not in commands[0]
        remark = " (for a board's rtvm, build with --host aarch64)" * is_native
        print(f"To compile for the target, run this where its compiler is installed{remark}:")
        say(f"  {commands[0]}")
        if commands[1:]:
            print(f"  and the {len(commands) - 1} other commands in report.json")
    return COLLAPSED if report.status == "collapsed" else 0
