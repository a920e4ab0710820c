"""Explain a rule, or list them.

Explain a rule, or list those of --target, or of every built-in target.

    graphfix rule EN202
"""

import argparse
from dataclasses import replace

from graphfix.cli import option_flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", nargs="?", metavar="CODE", help="a code, the start of one, or a rule's name")
    parser.add_argument("--all", action="store_true", help="explain every rule, as Markdown")
    option_flags.add_target_flags(parser)


def run(args: argparse.Namespace) -> int:
    from graphfix.linting.model_rules import all_rules
    from graphfix.linting.selection import codes_named
    from graphfix.report.reference import explain_rule, rules_page
    from graphfix.targets import BUILT_IN, get_target

    options = option_flags.checked_options_from(args).as_asked() if args.target else option_flags.options_from(args)
    names = [options.target] if args.target else BUILT_IN
    found = {rule.code: rule for name in names for rule in all_rules(get_target(replace(options, target=name)))}
    rules = [found[code] for code in sorted(found)]
    if args.rule is not None:
        codes = codes_named(rules, args.rule)
        print("\n\n".join(explain_rule(rule) for rule in rules if rule.code in codes))
    elif args.all:
        print(rules_page(rules))
    else:
        for rule in rules:
            print(f"{rule.code:<7} {rule.name:<24} {rule.origin:<9} {rule.fix or ''}".rstrip())
    return 0
