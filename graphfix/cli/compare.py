"""Check what a board returned.

Check what rtvm returned for a build's sample input against the simulated output, then run the CPU head on it. For a kit
from `graphfix selftest`, name the first form or source layer that differs. Exits 0 if it is within the tolerances, 1 if
it is not, and 2 if it cannot be checked.

    graphfix compare build board_output.npz
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.cli import option_flags
from graphfix.cli.printing import say
from graphfix.errors import GraphfixError

if TYPE_CHECKING:
    from graphfix.artifact.compare import Comparison, PortCheck
    from graphfix.artifact.selftest.check import TestResult
    from graphfix.artifact.tolerance import GivenSteps

DIFFERS = 1
_HEADING = "Differences from the simulation in int8 steps, each with its tolerance in brackets:"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", type=Path, help="a folder that `graphfix run` or `graphfix selftest` wrote")
    parser.add_argument(
        "files",
        type=Path,
        nargs="+",
        metavar="NPZ",
        help="rtvm's output: one file for each NPU stage, or a kit's folder of results",
    )
    for flag, what, instead in (("--mean-steps", "mean", "means"), ("--max-steps", "largest", "99th percentile")):
        meaning = (
            f"the {what} difference allowed, in int8 steps (default: a limit on each output's {instead}, as measured)"
        )
        parser.add_argument(flag, type=float, metavar="N", help=meaning)
    option_flags.add_output_flag(parser, "FILE", "save the model's outputs as .npz")


def run(args: argparse.Namespace) -> int:
    from graphfix.artifact.selftest.kit import is_kit
    from graphfix.artifact.tolerance import GivenSteps

    given = GivenSteps(args.mean_steps, args.max_steps)
    return _compare_kit(args, given) if is_kit(args.build) else _compare_build(args, given)


def _compare_build(args: argparse.Namespace, given: GivenSteps) -> int:
    from graphfix.artifact.compare import compare
    from graphfix.artifact.npz import check_npz_name, save_arrays
    from graphfix.artifact.reader import files_of
    from graphfix.ir.files import refuse_overwriting

    if args.output:
        refuse_overwriting(args.output, *args.files, *files_of(args.build))
        check_npz_name(args.output)
    result = compare(args.build, args.files, given)
    say(_HEADING)
    for line in _lines(result):
        say(line)
    if args.output and result.outputs:
        save_arrays(args.output, result.outputs)
    elif args.output:
        say(f"Note: {args.output} was not written, because the CPU head did not run")
    if failed := sum(not check.passed for check in result.ports):
        say(f"DIFFERS: {failed} of {len(result.ports)} outputs checked are outside the tolerance")
        return DIFFERS
    if result.missing:
        raise GraphfixError("the check is incomplete: some outputs are missing")
    print("Matches: every output checked is within the tolerance")
    return 0


def _lines(result: Comparison) -> Iterator[str]:
    yield from map(_port_line, result.ports)
    if result.outputs:
        yield "The model's outputs, finished on this CPU (agreement with the expected ones; 1 is equal):"
    for name, values in result.outputs.items():
        score = f"{result.agreement[name]:.3f}" if name in result.agreement else "not comparable"
        yield f"  {name} {list(values.shape)}: {score}"
    yield from _blank_notes(result.ports)
    yield from (f"Note: {note}" for note in [*result.notes, *result.missing])
    yield from (f"Warning: {warning}" for warning in result.warnings)


def _port_line(check: PortCheck) -> str:
    found, most = check.difference, check.tolerance
    largest = f"most {found.most:g}" + (f" ({most.most:g})" if math.isfinite(most.most) else "")
    return (
        f"  {'ok  ' if check.passed else 'FAIL'} {check.stage} {check.port.port} {check.port.shape}: "
        f"mean {found.mean:.2f} ({most.mean:g}), signed mean {found.signed_mean:+.2f} ({most.signed_mean:g}), "
        f"99th percentile {found.percentile:g} ({most.percentile:g}), {largest}, {check.equal_share:.1%} equal"
    )


def _blank_notes(checks: Sequence[PortCheck]) -> Iterator[str]:
    if blank := [f"{check.stage} {check.port.port}" for check in checks if check.is_blank]:
        others = f", as are {len(blank) - 1} more" if len(blank) > 1 else ""
        yield (
            f"Note: {blank[0]} is one value throughout{others}; a TVM runtime built without USE_ETHOSN_HW "
            "skips the NPU and reports no error"
        )


def _compare_kit(args: argparse.Namespace, given: GivenSteps) -> int:
    from graphfix.artifact.selftest.check import check_kit

    if args.output:
        raise GraphfixError("-o saves a model's outputs, and a self-test kit has none")
    outcomes = check_kit(args.build, args.files, given)
    say(_HEADING)
    for line in _kit_lines(outcomes):
        say(line)
    if any(each.differs for each in outcomes):
        return DIFFERS
    if missing := [each.test.name for each in outcomes if not each.ports]:
        raise GraphfixError(f"the check is incomplete: {len(missing)} tests have no result, first {missing[0]}")
    print("Matches: every test is within the tolerance")
    return 0


def _kit_lines(outcomes: Sequence[TestResult]) -> Iterator[str]:
    from graphfix.artifact.selftest.check import first_difference, suspects
    from graphfix.backends.child_process import command_line

    for each in outcomes:
        if each.ports:
            worst = max(each.ports, key=lambda check: (not check.passed, check.difference.most))
            yield f"{_port_line(worst)}; {each.test.subject}"
        else:
            yield f"  none {each.test.name}: no result; {each.test.subject}"
    yield from _blank_notes([check for each in outcomes for check in each.ports])
    if form := first_difference(outcomes, "form"):
        yield f"DIFFERS: the first form is {form.test.subject} ({form.test.name})"
    if prefix := first_difference(outcomes, "prefix"):
        layers = suspects(outcomes, prefix)
        if len(layers) == 1:
            yield f"DIFFERS: the first source layer is {layers[0]} ({prefix.test.name})"
        else:
            yield f"DIFFERS: first at or before source layer {layers[-1]} ({prefix.test.name})"
            yield f"It is one of {len(layers)} layers. To narrow it down:"
            yield "  graphfix selftest BUILD -o KIT " + command_line(["--between", layers[0], layers[-1]])
