"""The chips that graphfix compiles for. Each is data, made from the user's options."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from graphfix.backends.ethos_n import EthosNBackend
from graphfix.config import plugins
from graphfix.config.options import Options, flag
from graphfix.errors import GraphfixError
from graphfix.targets.base import Rule, Target
from graphfix.targets.ethos_n import ethos_n78
from graphfix.targets.ethos_n.toolchain import settled
from graphfix.targets.ethos_u import MACS, ethos_u
from graphfix.targets.jetson import jetson_tx2
from graphfix.targets.pass_list import with_chosen_passes

TargetFactory = Callable[[Options], Target]
BUILT_IN: dict[str, TargetFactory] = {
    "ethos-n78": ethos_n78,
    **{name: partial(ethos_u, name) for name in MACS},
    "jetson-tx2": jetson_tx2,
}


def target_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *(entry.name for entry in plugins.offered("targets"))]))


def get_target(options: Options, *, for_a_build: bool = False) -> Target:
    """The target that the options name, with the rules of plug-ins and the passes that the options choose."""
    target = options.target if isinstance(options.target, Target) else _named_target(options.target, options)
    for code, count in Counter(rule.code for rule in target.rules).items():
        if count > 1:
            raise GraphfixError(f"the target {target} has {count} rules with the code {code}")
    return with_chosen_passes(target, options, for_a_build=for_a_build)


def settled_options(options: Options) -> Options:
    """As the target reads them, once an Ethos-N's toolchain has had its say."""
    if isinstance(options.target, Target) or not isinstance(
        get_target(options, for_a_build=True).backend, EthosNBackend
    ):
        return options
    return settled(options)


def base_target(name: str, options: Options | None = None) -> Target:
    """A target with its own passes, whatever `options.passes` and `options.skip` say: a start for another."""
    plain = replace(options or Options(), target=name, passes=Options.passes, skip=(), dump_after=())
    return replace(get_target(plain), ignored_options=())  # The other may have a use for any of them.


def ignored_flags(target: Target, options: Options) -> list[str]:
    """A warning for each option that is set, but does nothing for the target."""
    ignored = [name for name in target.ignored_options if getattr(options, name) != getattr(Options(), name)]
    return [f"{flag(name)} does nothing for the target {target}" for name in ignored]


def _named_target(name: str, options: Options) -> Target:
    target = BUILT_IN[name](options) if name in BUILT_IN else _plug_in_target(name, options)
    return replace(target, rules=[*target.rules, *_plug_in_rules(name)])


def _plug_in_target(name: str, options: Options) -> Target:
    entry = plugins.named("targets", name)
    if entry is None:
        raise GraphfixError(f"unknown target {name!r}; choose from {', '.join(target_names())}")
    offer = plugins.load(entry)
    target = offer(options) if callable(offer) else offer
    if not isinstance(target, Target):
        raise GraphfixError(f"the plug-in {entry.value} must be a graphfix.Target, or a function that returns one")
    return target


def _plug_in_rules(target_name: str) -> list[Rule]:
    rules: list[Rule] = []
    for entry in plugins.offered("rules"):
        if entry.name == target_name:
            offer = plugins.load(entry)
            rules += offer if isinstance(offer, Sequence) else [offer]
            if not all(isinstance(rule, Rule) for rule in rules):
                raise GraphfixError(f"the plug-in {entry.value} must be a graphfix.Rule, or a list of them")
    return rules
