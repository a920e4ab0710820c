"""Find how much each layer can be pruned.

Prune each layer alone by 0.1 to 0.9, and write a table, a plot, and a plan with the ratio of each layer that reaches
--prune (default: 0.3), and --max-cycles.

    graphfix sensitivity model.onnx --calib images/ --prune 0.4 -o sweep
"""

import argparse
from dataclasses import replace
from pathlib import Path

from graphfix.cli import option_flags
from graphfix.cli.printing import say, warn
from graphfix.cli.process import tuned_for_fitting
from graphfix.errors import attempt_to

_USUAL_RATIO = 0.3


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    option_flags.add_output_flag(parser, "FOLDER", "where to put it", "sensitivity")
    option_flags.add_target_flags(parser)
    option_flags.add_rewrite_flags(parser)
    option_flags.add_compression_flags(parser)
    text = "prune further, until the build takes no more NPU cycles than this, such as 1.8M"
    parser.add_argument("--max-cycles", dest="cycles", metavar="N", help=text)
    option_flags.add_calibration_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.cli.progress import progress_bar
    from graphfix.config import plan
    from graphfix.config.quantities import quantity
    from graphfix.driver.search.sensitivity import sweep
    from graphfix.driver.source import Source
    from graphfix.ir.files import refuse_overwriting, write_whole
    from graphfix.report.sensitivity import as_csv, as_svg

    options = option_flags.checked_options_from(args)
    options = replace(options, prune=options.prune or _USUAL_RATIO, plan=replace(options.choices, prune={}))
    cycles = None if args.cycles is None else quantity(args.cycles, "--max-cycles", "1.8M", least=1e3)
    paths = [args.output / name for name in ("sensitivity.csv", "sensitivity.svg", plan.FILE_NAME)]
    for path in paths:
        refuse_overwriting(path, args.model, *([Path(args.plan)] if args.plan else []))
    source = Source(args.model, options, args.calib)
    warnings = source.samples.warnings
    with attempt_to(f"make the folder {args.output}"):
        args.output.mkdir(parents=True, exist_ok=True)
    for warning in warnings:
        warn(warning)
    with tuned_for_fitting(options.jobs), progress_bar() as progress:
        layers = sweep(source, options, progress, cycles)
    chosen = replace(options.choices, prune={layer.name: layer.chosen_ratio for layer in layers})
    for path, text in zip(paths, (as_csv(layers), as_svg(layers), chosen.to_json()), strict=True):
        write_whole(path, text.encode())
    print("Ratio  Channels  Layer")
    for layer in layers:
        say(f"{layer.chosen_ratio:5.2f}  {layer.channels:8}  {layer.name}")
    say(f"Wrote {', '.join(map(str, paths))}. Build it with --plan and --recover.")
    return 0
