"""Write a kit that finds where a board goes wrong.

Write a tiny network for each form of operator in an Ethos-N78 build, and prefixes of its real network, with inputs,
expected outputs and a script that runs them all with rtvm. `graphfix compare` then names the first form or source layer
that differs.

    graphfix selftest build -o kit --tvmc /path/to/tvmc
"""

import argparse
import shlex

from graphfix.cli import option_flags
from graphfix.cli.option_flags import add_sdk_flag
from graphfix.cli.printing import say
from graphfix.config.options import choices

COMPILE_FAILED = 1


def add_flags(parser: argparse.ArgumentParser) -> None:
    option_flags.add_build_argument(parser)
    option_flags.add_output_flag(parser, "FOLDER", "a new folder", "kit")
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
    option_flags.add_tvmc_flags(parser)
    parser.add_argument("--host", choices=choices("host"), help="the board's CPU (default: aarch64)")


def run(args: argparse.Namespace) -> int:
    from graphfix.artifact.selftest.write import KitOptions, write_kit
    from graphfix.backends.child_process import command_line
    from graphfix.cli.progress import progress_bar

    options = KitOptions(
        args.prefixes, args.between, args.tvmc, option_flags.options_from(args).tvmc_timeout, args.host, args.sdk
    )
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
