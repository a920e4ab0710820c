"""`graphfix compare`: checks what a board returned."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphfix.errors import GraphfixError

if TYPE_CHECKING:
    from graphfix.board import Comparison

DIFFERS = 1


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "compare",
        help="check what a board returned",
        description="Check what rtvm returned for a build's sample input against the simulated output, then run the "
        "CPU head on it. Exits 0 if it is within the tolerances, 1 if it is not, and 2 if it cannot be checked.",
        epilog="example: graphfix compare build board_output.npz",
    )
    parser.add_argument("build", type=Path, help="a folder that `graphfix run` wrote")
    parser.add_argument("files", type=Path, nargs="+", metavar="NPZ", help="rtvm's output: one file for each NPU stage")
    for flag, default, what in (("--mean-steps", 6, "mean"), ("--max-steps", 32, "largest")):
        meaning = f"the {what} difference allowed in an output, in int8 steps (default: {default})"
        parser.add_argument(flag, type=float, default=default, metavar="N", help=meaning)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the model's outputs as .npz")
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> int:
    from graphfix.board import Tolerance, compare
    from graphfix.build_folder.manifest import Manifest
    from graphfix.build_folder.npz import save_arrays
    from graphfix.ir.files import refuse_overwriting
    from graphfix.report.lint_text import printable

    if args.output:
        refuse_overwriting(args.output, *args.files, *(args.build / name for name in Manifest.read(args.build).files))
    result = compare(args.build, args.files, Tolerance(args.mean_steps, args.max_steps))
    print(f"Tolerance for each output, in int8 steps: {args.mean_steps:g} on average, {args.max_steps:g} at most")
    for line in _lines(result):
        print(printable(line))
    if args.output and result.outputs:
        save_arrays(args.output, result.outputs)
    elif args.output:
        print(f"Note: {args.output} was not written, because the CPU head did not run")
    if failed := sum(not check.passed for check in result.ports):
        print(f"DIFFERS: {failed} of {len(result.ports)} outputs checked are outside the tolerance")
        return DIFFERS
    if result.missing:
        raise GraphfixError("the check is incomplete: some outputs are missing")
    print("Matches: every output checked is within the tolerance")
    return 0


def _lines(result: Comparison) -> Iterator[str]:
    for check in result.ports:
        yield (
            f"  {'ok  ' if check.passed else 'FAIL'} {check.stage} {check.port.port} {check.port.shape}: "
            f"mean {check.mean_steps:.2f}, most {check.max_steps}, {check.equal_share:.1%} equal"
        )
    if result.outputs:
        yield "The model's outputs, finished on this CPU (agreement with the expected ones; 1 is equal):"
    for name, values in result.outputs.items():
        score = f"{result.agreement[name]:.3f}" if name in result.agreement else "not comparable"
        yield f"  {name} {list(values.shape)}: {score}"
    yield from (f"Note: {note}" for note in [*result.notes, *result.missing])
