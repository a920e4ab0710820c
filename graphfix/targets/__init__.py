"""The chips that graphfix compiles for. Each is data, made from the user's options."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from graphfix.backends.ethos_n import EthosNBackend
from graphfix.config import plugins
from graphfix.config.options import Options, ResolvedOptions, flag
from graphfix.errors import GraphfixError
from graphfix.passes.base import is_graphfixs
from graphfix.targets.base import Rule, Target
from graphfix.targets.ethos_n import ethos_n78
from graphfix.targets.ethos_n.toolchain import for_the_toolchain
from graphfix.targets.ethos_u import MACS, ethos_u
from graphfix.targets.jetson import jetson_tx2
from graphfix.targets.pass_list import with_chosen_passes

if TYPE_CHECKING:
    from graphfix.targets.ethos_n.doctor import Examination

TargetFactory = Callable[[ResolvedOptions], Target]
BUILT_IN: dict[str, TargetFactory] = {
    "ethos-n78": ethos_n78,
    **{name: partial(ethos_u, name) for name in MACS},
    "jetson-tx2": jetson_tx2,
}


def target_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *(entry.name for entry in plugins.offered("targets"))]))


def get_target(options: Options, *, for_a_build: bool = False) -> Target:
    """The target that the options name, with the rules of plug-ins and the passes that the options choose."""
    options = resolve(options)
    target = options.target if isinstance(options.target, Target) else _named_target(options.target, options)
    for code, count in Counter(rule.code for rule in target.rules).items():
        if count > 1:
            raise GraphfixError(f"the target {target} has {count} rules with the code {code}")
    return with_chosen_passes(target, options, for_a_build=for_a_build)


def resolve(options: Options) -> ResolvedOptions:
    """Settles what the user left open. On an Ethos-N, its toolchain has a say."""
    if isinstance(options, ResolvedOptions):
        return options
    usual, name = ResolvedOptions.usual(options), options.target
    if isinstance(name, Target) or name in BUILT_IN:
        return for_the_toolchain(usual) if name == "ethos-n78" else usual
    return for_the_toolchain(usual) if isinstance(_plug_in_target(name, usual).backend, EthosNBackend) else usual


def base_target(name: str, options: Options | None = None) -> Target:
    """A target with its own passes, whatever `options.passes` and `options.skip` say: a start for another."""
    asked = options.as_asked() if isinstance(options, ResolvedOptions) else options or Options()
    plain = replace(asked, target=name, passes=Options.passes, skip=(), dump_after=())
    return replace(get_target(plain), ignored_options=())  # The other may have a use for any of them.


def examine_toolchain(options: Options, progress: Callable[[str, float], None]) -> Examination | None:
    """Of the one target whose forms depend on its compiler."""
    from graphfix.targets.ethos_n.doctor import examine

    return examine(options, progress)


def is_built_in(options: Options, target: Target) -> bool:
    """Whether none of it is the user's or a plug-in's code."""
    has_own_passes = all(map(is_graphfixs, [*target.prepare, *target.passes]))
    return isinstance(name := options.target, str) and name in BUILT_IN and has_own_passes and not _plug_in_rules(name)


def ignored_flags(target: Target, options: ResolvedOptions) -> list[str]:
    """A warning for each option that is set, but does nothing for the target."""
    usual = vars(ResolvedOptions()) | dict(options.filled)
    ignored = [name for name in target.ignored_options if getattr(options, name) != usual[name]]
    return [f"{flag(name)} does nothing for the target {target}" for name in ignored]


def _named_target(name: str, options: ResolvedOptions) -> Target:
    target = BUILT_IN[name](options) if name in BUILT_IN else _plug_in_target(name, options)
    return replace(target, rules=[*target.rules, *_plug_in_rules(name)])


def _plug_in_target(name: str, options: Options) -> Target:
    entry = plugins.named("targets", name)
    if entry is None:
        raise GraphfixError(f"unknown target {name!r}; choose from {', '.join(target_names())}")
    offer = plugins.load(entry)
    target = offer(ResolvedOptions.usual(options)) if callable(offer) else offer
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
