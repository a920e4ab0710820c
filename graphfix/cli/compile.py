"""`graphfix compile`: only the vendor's compiler, on a build that exists."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from graphfix.cli.option_flags import add_sdk_flag
from graphfix.cli.printing import say, warn
from graphfix.config.options import Options


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "compile",
        help="run only the vendor's compiler on a build",
        description="Compile the NPU stages of a build whose compile was skipped or failed, and update its reports.",
        epilog="example: graphfix compile build --tvmc /path/to/tvmc",
    )
    parser.add_argument("build", type=Path, help="a folder that `graphfix run` wrote")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="where to put it (default: in place)")
    add_sdk_flag(parser)
    parser.add_argument("--tvmc", metavar="COMMAND", help="your Ethos-N tvmc (default: $GRAPHFIX_TVMC)")
    parser.add_argument(
        "--tvmc-timeout", type=float, default=Options.tvmc_timeout, metavar="SECONDS", help="for each compile"
    )
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> int:
    from graphfix.driver.compiling import compile_again

    output = args.output or args.build
    steps, warnings = compile_again(args.build, output, args.tvmc, args.tvmc_timeout, args.sdk)
    for step in steps:
        say(f"{step.file}: {step.detail}")
    for warning in warnings:
        warn(warning)
    say(f"Compiled {output}")
    return 0
