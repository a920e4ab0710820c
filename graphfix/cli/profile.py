"""Estimate cycles and memory.

Estimate the cycles, DRAM traffic and memory of a model as it would be built, and the time of a whole frame. With
--calib, or of a build, the figures are the build's own.

    graphfix profile yolo11n.onnx --target ethos-n78 --tops 4 --silu clip
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from graphfix.cli import option_flags
from graphfix.cli.decoder_flags import add_decoder_flags, scoring_from
from graphfix.cli.process import tuned_for_fitting

_SLOWEST = 15


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file, or a build folder")
    parser.add_argument("--all", action="store_true", help=f"list every layer in order, not the {_SLOWEST} slowest")
    parser.add_argument("--json", action="store_true", help="print everything as JSON")
    option_flags.add_target_flags(parser)
    option_flags.add_rewrite_flags(parser)
    option_flags.add_compression_flags(parser)
    option_flags.add_time_flags(parser)
    option_flags.add_calibration_flags(parser)
    add_decoder_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.config.messages import printable
    from graphfix.driver.profiling import estimate, stored_estimate

    if args.model.is_dir():
        found = stored_estimate(args.model, option_flags.options_from(args))
    else:
        with tuned_for_fitting(args.jobs):
            found = estimate(args.model, option_flags.checked_options_from(args), args.calib, scoring_from(args))
    result, stages = found.profile, found.stages
    if args.json:
        described = {"target": found.target, "stages": list(map(asdict, stages)), **asdict(result)}
        print(json.dumps(described | {"frame": found.frame and asdict(found.frame)}, indent=1))
        return 0
    slowest = sorted(result.layers, key=lambda layer: (layer.estimated_cycles or 0, layer.macs), reverse=True)
    print(f"{'Est. cycles':>12} {'DRAM bytes':>11} {'Live bytes':>11} {'MACs':>13}  Layer")
    for layer in result.layers if args.all else slowest[:_SLOWEST]:
        cycles, traffic = ("-" if n is None else f"{n:,}" for n in (layer.estimated_cycles, layer.dram_bytes))
        label = f"{layer.op} {printable(layer.source)}"
        print(f"{cycles:>12} {traffic:>11} {layer.live_bytes:>11,} {layer.macs:>13,}  {label}")
    print()
    for stage in stages:
        print(
            f"Stage {stage.name}: {stage.macs:,} MACs, reads {stage.input_bytes:,} bytes, writes {stage.output_bytes:,}"
        )
    print(f"Estimated for {found.target}: {result.describe()}")
    if frame := found.frame:
        print(f"Estimated: {frame.describe()}")
        print(f"Steps, in ms: {', '.join(f'{step.name} {step.shown} ({step.basis})' for step in frame.steps)}")
        print(f"Assuming {frame.assumptions}")
    return 0
