"""Run a build on this machine.

Run a build's own files on one input, with the NPU stages simulated on this CPU. It gives the raw
outputs; `graphfix predict` shows what they mean.

    graphfix infer build photo.jpg -o outputs.npz
"""

import argparse
from pathlib import Path

from graphfix.cli import option_flags
from graphfix.cli.image_flags import add_image_flags, preprocess_from, warn_if_overruled
from graphfix.cli.printing import say


def add_flags(parser: argparse.ArgumentParser) -> None:
    option_flags.add_build_argument(parser)
    parser.add_argument(
        "input", type=Path, nargs="?", help="an image, or a .npy or .npz of ready inputs (default: the build's sample)"
    )
    option_flags.add_output_flag(parser, "FILE", "save the outputs as .npz")
    add_image_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.artifact import open_build
    from graphfix.artifact.image_flags import preprocess_for
    from graphfix.artifact.npz import check_npz_name, save_arrays
    from graphfix.artifact.reader import files_of, opened
    from graphfix.artifact.sample import FILE_NAME, read_input
    from graphfix.data.samples import holds_arrays
    from graphfix.ir.files import refuse_overwriting

    build, source = open_build(args.build), args.input or args.build / FILE_NAME
    if args.output:
        refuse_overwriting(args.output, source, *files_of(args.build))
        check_npz_name(args.output)
    preprocess = None
    if not holds_arrays(source):
        warn_if_overruled(args, build.preprocess)
        with opened(args.build) as manifest:
            preprocess = preprocess_for(args.build, manifest, preprocess_from(args))
    outputs = build.run(read_input(source, build.inputs, preprocess))
    if args.output:
        save_arrays(args.output, outputs)
    for name, values in outputs.items():
        extremes = f", {values.min():.4g} to {values.max():.4g}" if values.size else ""
        say(f"{name}: {'x'.join(map(str, values.shape))} {values.dtype}{extremes} (simulated)")
    return 0
