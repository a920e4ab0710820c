"""Run the passes, and write a float ONNX model.

Run the target's passes and write one float ONNX model, with no quantization.

    graphfix rewrite model.onnx --calib images/ -o rewritten.onnx
"""

import argparse
from pathlib import Path

from graphfix.cli import option_flags
from graphfix.cli.printing import say, warn
from graphfix.cli.process import tuned_for_fitting
from graphfix.cli.run import COLLAPSED


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    option_flags.add_output_flag(parser, "FILE", "default: NAME.rewritten.onnx")
    option_flags.add_dump_flag(parser)
    option_flags.add_target_flags(parser)
    option_flags.add_rewrite_flags(parser)
    option_flags.add_compression_flags(parser)
    option_flags.add_calibration_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.driver.rewriting import rewrite_file
    from graphfix.evaluate import agreement

    output = args.output or args.model.parent / f"{args.model.stem}.rewritten.onnx"
    options = option_flags.checked_options_from(args)
    with tuned_for_fitting(options.jobs):
        result = rewrite_file(args.model, output, options, args.calib and Path(args.calib))
    for step in result.passes:
        if step.error is not None:
            say(f"{step.name} x{len(step.rewritten)}: exact, checked to {step.error:.0e}")
        elif step.rewritten:
            score = "" if step.agreement is None else f", agreement {step.agreement:.3f} with the source after it"
            say(f"{step.name} x{len(step.rewritten)}: approximate{score}")
        for node, reason in step.declined.items():
            say(f"{step.name} declined {node}: {reason}")
    for warning in result.warnings:
        warn(warning)
    scores = [step.agreement for step in result.passes if step.agreement is not None]
    if scores and scores[-1] < agreement.COLLAPSED:
        say(f"Wrote {output}, but it has COLLAPSED: its outputs no longer follow the source")
        return COLLAPSED
    say(f"Wrote {output}")
    return 0
