"""Run only the vendor's compiler on a build.

Compile the NPU stages of a build whose compile was skipped or failed, and update its reports.

    graphfix compile build --tvmc /path/to/tvmc
"""

import argparse

from graphfix.cli import option_flags
from graphfix.cli.option_flags import add_sdk_flag
from graphfix.cli.printing import say, warn
from graphfix.config.options import choices


def add_flags(parser: argparse.ArgumentParser) -> None:
    option_flags.add_build_argument(parser)
    option_flags.add_output_flag(parser, "FOLDER", "where to put it (default: in place)")
    add_sdk_flag(parser)
    option_flags.add_tvmc_flags(parser)
    meaning = "the CPU that is to load the .tar files, as rtvm does; for a board, aarch64 (default: the build's)"
    parser.add_argument("--host", choices=choices("host"), help=meaning)


def run(args: argparse.Namespace) -> int:
    from graphfix.driver.compiling import compile_again

    output = args.output or args.build
    steps, warnings = compile_again(
        args.build, output, args.tvmc, option_flags.options_from(args).tvmc_timeout, args.sdk, args.host
    )
    for step in steps:
        say(f"{step.file}: {step.detail}")
    for warning in warnings:
        warn(warning)
    say(f"Compiled {output}")
    return 0
