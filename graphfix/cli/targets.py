"""List the NPUs.

List the NPUs, with those that plug-ins add, each as its default options make it.

    graphfix targets
"""

import argparse

from graphfix.cli.printing import say
from graphfix.errors import GraphfixError


def add_flags(parser: argparse.ArgumentParser) -> None:
    """It has only those of the settings file."""


def run(args: argparse.Namespace) -> int:
    from graphfix.targets import base_target, target_names

    for name in target_names():
        try:
            description = base_target(name).description
        except GraphfixError as error:  # One broken plug-in must not hide the rest.
            description = f"unusable: {error}"
        say(f"{name:<16} {description}")
    return 0
