"""`graphfix selftest`: writes a kit that checks a board's NPU."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import Any

from graphfix.cli.option_flags import add_sdk_flag
from graphfix.cli.printing import say
from graphfix.config.options import Options, choices

COMPILE_FAILED = 1


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "selftest",
        help="write a kit that finds where a board goes wrong",
        description="Write a tiny network for each form of operator in an Ethos-N78 build, and prefixes of its real "
        "network, with inputs, expected outputs and a script that runs them all with rtvm. `graphfix compare` then "
        "names the first form or source layer that differs.",
        epilog="example: graphfix selftest build -o kit --tvmc /path/to/tvmc",
    )
    parser.add_argument("build", type=Path, help="a folder that `graphfix run` wrote")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("kit"), metavar="FOLDER", help="a new folder (default: kit)"
    )
    parser.add_argument(
        "--prefixes",
        type=int,
        default=16,
        metavar="N",
        help="how many to spread over the layers, besides one for each output (default: 16)",
    )
    parser.add_argument(
        "--between", nargs=2, metavar="LAYER", help="write only prefixes, ending from the one layer to the other"
    )
    add_sdk_flag(parser)
    parser.add_argument("--tvmc", metavar="COMMAND", help="your Ethos-N tvmc (default: $GRAPHFIX_TVMC)")
    parser.add_argument(
        "--tvmc-timeout", type=float, default=Options.tvmc_timeout, metavar="SECONDS", help="for each compile"
    )
    parser.add_argument("--host", choices=choices("host"), help="the board's CPU (default: the build's)")
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> int:
    from graphfix.artifact.selftest.write import KitOptions, write_kit
    from graphfix.backends.child_process import command_line
    from graphfix.cli.progress import progress_bar

    options = KitOptions(args.prefixes, args.between, args.tvmc, args.tvmc_timeout, args.host, args.sdk)
    with progress_bar() as progress:
        results = write_kit(args.build, args.output, options, progress)
    kinds, steps = [test.kind for test, _ in results], [step for _, step in results]
    failed = [(test, step) for test, step in results if step.status == "failed"]
    lines = [f"Wrote {args.output}: {kinds.count('form')} forms and {kinds.count('prefix')} prefixes"]
    if steps[0].status == "skipped":
        script = shlex.quote(str(args.output / "compile.sh"))
        lines.append(f"Compiling was SKIPPED: no --tvmc or GRAPHFIX_TVMC. To do it: TVMC=/path/to/tvmc sh {script}")
    else:
        lines.append(f"Compiled {len(steps) - len(failed)} of {len(steps)}, each to {steps[0].detail}")
    lines += [f"FAILED {test.name} ({test.subject}): {step.detail}" for test, step in failed]
    lines.append("On the board: sh run.sh. Then copy results/ back into the kit, and run:")
    lines.append("  " + command_line(["graphfix", "compare", str(args.output), str(args.output / "results")]))
    for line in lines:
        say(line)
    return COMPILE_FAILED if failed else 0
