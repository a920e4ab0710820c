"""The command line: one module a command, and the only code that prints or changes the whole process."""

import argparse
import shlex
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from graphfix.cli.defaults import Commands, add_settings_flags, parse_with_settings
from graphfix.cli.printing import NobodyReads, checked_output, tell
from graphfix.cli.process import native_chatter_dropped, quick_onnxsim_import, stop_signals_as_ctrl_c
from graphfix.config.messages import printable
from graphfix.errors import GraphfixError, OldCheckpoint, TooMuchLost

_COMMANDS = (
    "run predict compile board deploy lint profile sensitivity rewrite infer compare selftest doctor eval rule passes "
    "targets"
)
"""Each is a module with `add_flags` and `run`. Its docstring has a summary, a description and an example."""
FAILED = 1
ERROR = 2
INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"graphfix {version('graphfix')}")
        parser.exit()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It may quote a file's name.


def make_parser() -> tuple[argparse.ArgumentParser, Commands]:
    parser = _Parser(
        prog="graphfix",
        description="Rewrite, quantize and compile an ONNX vision model for a small NPU.",
        epilog="example: graphfix run model.onnx --target ethos-n78 --calib images/ -o build",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS.split():
        command = import_module(f"{__name__}.{name}")
        summary, _, rest = (command.__doc__ or "").partition("\n\n")
        text, _, example = rest.partition("\n\n")
        # With abbreviations, a new flag could break a script that shortened an old one.
        subparser = subparsers.add_parser(name, help=summary, description=text, allow_abbrev=False)
        subparser.epilog = f"example: {example.strip()}"
        subparser.set_defaults(handler=command.run)
        command.add_flags(subparser)
        add_settings_flags(subparser)
    return parser, subparsers.choices


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    try:
        with checked_output(), stop_signals_as_ctrl_c():
            args = parse_with_settings(*make_parser(), argv)
            args.words = list(argv)
            with native_chatter_dropped(), quick_onnxsim_import():
                return args.handler(args)
    except OldCheckpoint as error:
        tell(f"error: {error} {shlex.join(argv[1:])}")
        return ERROR
    except GraphfixError as error:
        tell(f"error: {error}")
        return FAILED if isinstance(error, TooMuchLost) else ERROR
    except KeyboardInterrupt:
        tell("interrupted")
        return INTERRUPTED
    except NobodyReads:
        return ERROR
    except Exception:  # Python's own status would be 1, which means findings.
        traceback.print_exc()
        return ERROR
