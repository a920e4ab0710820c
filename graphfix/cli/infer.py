"""`graphfix infer`: runs a build on this machine."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfix.cli.printing import say
from graphfix.errors import GraphfixError

if TYPE_CHECKING:
    from graphfix.artifact import Build
    from graphfix.data.inputs import Feeds


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "infer",
        help="run a build on this machine",
        description="Run a build's own files on one input, with the NPU stages simulated on this CPU.",
        epilog="example: graphfix infer build photo.jpg -o outputs.npz",
    )
    parser.add_argument("build", type=Path, help="a folder that `graphfix run` wrote")
    parser.add_argument(
        "input",
        type=Path,
        nargs="?",
        help="an image, or a .npy or .npz of ready inputs (default: the build's sample)",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the outputs as .npz")
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> int:
    from graphfix.artifact import open_build
    from graphfix.artifact.npz import check_npz_name, save_arrays
    from graphfix.artifact.reader import files_of
    from graphfix.ir.files import refuse_overwriting

    build, source = open_build(args.build), args.input or args.build / "sample_input.npz"
    if args.output:
        refuse_overwriting(args.output, source, *files_of(args.build))
        check_npz_name(args.output)
    outputs = build.run(_feeds(build, source))
    if args.output:
        save_arrays(args.output, outputs)
    for name, values in outputs.items():
        extremes = f", {values.min():.4g} to {values.max():.4g}" if values.size else ""
        say(f"{name}: {'x'.join(map(str, values.shape))} {values.dtype}{extremes} (simulated)")
    return 0


def _feeds(build: Build, source: Path) -> Feeds:
    from graphfix.artifact.npz import load_arrays
    from graphfix.data.images import prepare, read_image

    if source.suffix.lower() in (".npy", ".npz"):
        arrays = load_arrays(source)
        if len(arrays) == len(build.inputs) == 1:
            return {build.inputs[0].name: next(iter(arrays.values()))}
        return arrays
    if len(build.inputs) != 1:
        raise GraphfixError(f"the model has {len(build.inputs)} inputs; give them as an .npz file")
    return {build.inputs[0].name: prepare(read_image(source), build.inputs[0], build.preprocess)[0]}
