"""The command line: one module a command, and the only code that prints or changes the whole process."""

from __future__ import annotations

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence

from graphfix.cli import compare, infer, lint, passes, profile, rewrite, rule, run, selftest, sensitivity, targets
from graphfix.cli import eval as eval_command
from graphfix.cli.defaults import Commands, add_settings_flags, parse_with_settings
from graphfix.cli.process import native_chatter_dropped, quick_onnxsim_import
from graphfix.config.messages import printable
from graphfix.errors import GraphfixError, TooMuchLost

_COMMANDS = (run, lint, profile, sensitivity, rewrite, infer, compare, selftest, eval_command, rule, passes, targets)
FAILED = 1
ERROR = 2
INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"graphfix {version('graphfix')}")
        parser.exit()


def make_parser() -> tuple[argparse.ArgumentParser, Commands]:
    parser = argparse.ArgumentParser(
        prog="graphfix",
        description="Rewrite, quantize and compile an ONNX vision model for a small NPU.",
        epilog="example: graphfix run model.onnx --target ethos-n78 --calib images/ -o build",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    for subparser in subparsers.choices.values():
        subparser.allow_abbrev = False  # Or a new flag could break a script that shortened an old one.
        add_settings_flags(subparser)
    return parser, subparsers.choices


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Node names can be in any script, and pipes cannot.
    try:
        args = parse_with_settings(*make_parser(), sys.argv[1:] if argv is None else argv)
        with native_chatter_dropped(), quick_onnxsim_import():
            status = args.handler(args)
        sys.stdout.flush()
        return status
    except GraphfixError as error:
        print("graphfix: error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return FAILED if isinstance(error, TooMuchLost) else ERROR
    except KeyboardInterrupt:
        print("graphfix: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # As with `| head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ERROR
    except Exception:  # Python's own status would be 1, which means findings.
        traceback.print_exc()
        return ERROR
