"""`graphfix targets`: lists the NPUs."""

from __future__ import annotations

import argparse
from typing import Any

from graphfix.cli.printing import say
from graphfix.errors import GraphfixError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "targets",
        help="list the NPUs",
        description="List the NPUs, with those that plug-ins add, each as its default options make it.",
        epilog="example: graphfix targets",
    )
    parser.set_defaults(handler=run)


def run(args: argparse.Namespace) -> int:
    from graphfix.targets import base_target, target_names

    for name in target_names():
        try:
            description = base_target(name).description
        except GraphfixError as error:  # One broken plug-in must not hide the rest.
            description = f"unusable: {error}"
        say(f"{name:<16} {description}")
    return 0
