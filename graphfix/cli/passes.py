"""List the passes, or explain one.

List the passes, numbered in the order that they would run with these flags, or explain one.

    graphfix passes lower-conv
"""

import argparse

from graphfix.cli import option_flags
from graphfix.cli.printing import warn
from graphfix.errors import GraphfixError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="PASS", help="the pass to explain")
    parser.add_argument("--all", action="store_true", help="explain every pass, as Markdown")
    option_flags.add_target_flags(parser)
    option_flags.add_rewrite_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.report.reference import explain_pass, passes_page, summary_of
    from graphfix.targets import get_target
    from graphfix.targets.pass_list import pass_class, pass_names

    target = get_target(option_flags.checked_options_from(args), for_a_build=True)
    running = [type(step) for step in [*target.prepare, *target.passes]]
    by_name = {kind.name: kind for kind in running}
    if args.name is not None:
        print(explain_pass(by_name.get(args.name) or pass_class(args.name), target))
        return 0
    others = []
    for name in (name for name in pass_names() if name not in by_name):
        try:
            others.append(pass_class(name))
        except GraphfixError as error:  # One broken plug-in must not hide the rest.
            warn(str(error))
    if args.all:
        print(passes_page(sorted([*by_name.values(), *others], key=lambda kind: kind.name), target))
        return 0
    for number, kind in [*enumerate(running, 1), *(("-", kind) for kind in others)]:
        print(f"{number:>2} {kind.name:<26} {kind.fidelity:<12} {summary_of(kind)}")
    return 0
