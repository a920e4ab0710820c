"""Write a build as a C library.

Write a CMake project with a C header, a library that runs the whole model from a camera frame, and the example
run_model.

    graphfix deploy build -o library
"""

import argparse

from graphfix.cli import option_flags
from graphfix.cli.decoder_flags import add_decoder_flags, scoring_from
from graphfix.cli.image_flags import add_image_flags, preprocess_from, warn_if_overruled
from graphfix.cli.option_flags import add_sample_flag
from graphfix.cli.printing import say, warn


def add_flags(parser: argparse.ArgumentParser) -> None:
    option_flags.add_build_argument(parser)
    option_flags.add_output_flag(parser, "FOLDER", "where to put it", "library")
    parser.add_argument("--name", help="for its header, target and symbols (default: from the model's file name)")
    parser.add_argument("--force", action="store_true", help="deploy a build that has collapsed")
    add_sample_flag(parser)
    add_decoder_flags(parser)
    add_image_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.backends.child_process import command_line
    from graphfix.deploy.project import deploy
    from graphfix.deploy.stored_build import DeployOptions

    options = DeployOptions(scoring_from(args), preprocess_from(args), args.sample, args.force)
    deployed, built = deploy(args.build, args.output, args.name, options), str(args.output / "build")
    warn_if_overruled(args, deployed.own_preprocess)
    for warning in deployed.warnings:
        warn(warning)
    for subject, text in deployed.notes.items():
        say(f"{subject:<8} {text}")
    say(f"Wrote {args.output}, with the header gf_{deployed.name}.h. To build it for this computer:")
    configure = command_line(["cmake", "-S", str(args.output), "-B", built])
    say(f"  {configure} && {command_line(['cmake', '--build', built])}")
    return 0
