"""Finds passes by name, and applies `--passes` and `--skip` to a target's list."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin, get_type_hints

from graphfix import passes
from graphfix.config import plugins
from graphfix.config.messages import suggestion
from graphfix.config.options import ALL_PASSES, DEFAULT_PASSES, Options
from graphfix.errors import GraphfixError
from graphfix.ir.pattern import Pattern
from graphfix.passes.base import Fidelity, Pass, Rewrite
from graphfix.passes.optimize.fold_stem import FoldStem, FoldStemIfFaster
from graphfix.targets.base import Target

BUILT_IN_PASSES: dict[str, type[Pass]] = {
    k.name: k for k in vars(passes).values() if isinstance(k, type) and issubclass(k, Pass)
}


def pass_names() -> list[str]:
    return sorted({*BUILT_IN_PASSES, *(entry.name for entry in plugins.offered("passes"))})


def pass_class(name: str) -> type[Pass]:
    if name in BUILT_IN_PASSES:
        return BUILT_IN_PASSES[name]
    entry = plugins.named("passes", name)
    if entry is None:
        raise _unknown(name)
    kind = plugins.load(entry)
    if not (isinstance(kind, type) and issubclass(kind, Pass) and getattr(kind, "name", None) == name):
        raise GraphfixError(f"the plug-in {entry.value} must be a subclass of graphfix.Pass whose name is {name!r}")
    return kind


def make_pass(wanted: str | Pass | type[Pass], target: Target) -> Pass:
    """Text is `name` or `name(option=value, ...)`. Options that it leaves out are as the target sets them."""
    if isinstance(wanted, str):
        name, given = _parse(wanted)
        configured = next((step for step in [*target.prepare, *target.passes] if step.name == name), None)
        wanted = _with_options(type(configured) if configured else pass_class(name), configured, given)
    elif isinstance(wanted, type) and issubclass(wanted, Pass):
        wanted = _with_options(wanted, None, {})
    if not isinstance(wanted, Pass):
        raise GraphfixError(f"{wanted!r} is neither a pass nor the name of one")
    if not isinstance(getattr(wanted, "name", None), str) or not isinstance(getattr(wanted, "fidelity", 0), Fidelity):
        raise GraphfixError(f"the pass {type(wanted).__name__} must set `name`, and `fidelity` to a graphfix.Fidelity")
    if isinstance(wanted, Rewrite) and not isinstance(getattr(wanted, "pattern", None), Pattern):
        raise GraphfixError(f"the pass {wanted.name} must set `pattern`, made with graphfix.op")
    return wanted


def with_chosen_passes(target: Target, options: Options, *, for_a_build: bool = False) -> Target:
    """Any of the target's preparing passes that are chosen run first, since the CPU head is found after them."""
    own = [*target.prepare, *target.passes]
    prepare, body = list(target.prepare), list(target.passes)
    if tuple(options.passes) != (DEFAULT_PASSES,):
        lists = (own if wanted == DEFAULT_PASSES else [make_pass(wanted, target)] for wanted in options.passes)
        chosen, preparing = [step for steps in lists for step in steps], {step.name for step in prepare}
        prepare = [step for step in chosen if step.name in preparing]
        body = [step for step in chosen if step.name not in preparing]
    speedups = {step.name: step for step in target.speedups}
    for name in options.choices.rewrites:
        if name not in speedups:
            raise GraphfixError(
                f"the plan's rewrite {name!r} is not one of {target}'s: {', '.join(speedups) or 'none'}"
            )
    body += [step for name, step in speedups.items() if name in options.choices.rewrites]
    # Not for a model that is saved in float: the passes of a later build would undo the folding, at a cost.
    if for_a_build and options.plan is None and DEFAULT_PASSES in options.passes:
        body += [FoldStemIfFaster(step.lanes) for step in target.speedups if isinstance(step, FoldStem)]
    _check_known(options.skip, [*own, *prepare, *body])
    prepare, body = ([step for step in steps if step.name not in options.skip] for steps in (prepare, body))
    dumps = [name for name in options.dump_after if name != ALL_PASSES]
    _check_known(dumps, [*own, *prepare, *body])
    for name in dumps:
        if all(step.name != name for step in [*prepare, *body]):
            raise GraphfixError(f"--dump-after: the pass {name} does not run with these options")
    return replace(target, prepare=prepare, passes=body)


def _check_known(names: Iterable[str], steps: Sequence[Pass]) -> None:
    for name in names:
        if all(step.name != name for step in steps) and name not in pass_names():
            raise _unknown(name)


def _unknown(name: str) -> GraphfixError:
    return GraphfixError(f"unknown pass {name!r}; {suggestion(name, pass_names(), '`graphfix passes` lists them')}")


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    problem = GraphfixError(f"{text!r} is not a pass such as fold-pad or align-channels(multiple=32)")
    match = re.fullmatch(r"\s*([^\s()]+)\s*(\(.*\))?\s*", text, re.DOTALL)
    if match is None:
        raise problem
    try:
        call = ast.parse(f"f{match[2] or '()'}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise problem
        return match[1], {str(option.arg): _literal(option.value) for option in call.keywords}
    except (SyntaxError, ValueError):
        raise problem from None


def _literal(node: ast.expr) -> Any:
    """A bare word is text, which spares the user a second layer of quotes."""
    if isinstance(node, ast.Name):
        return {"true": True, "false": False}.get(node.id, node.id)
    value = ast.literal_eval(node)
    return tuple(value) if isinstance(value, list) else value


def _with_options(kind: type[Any], configured: Any, given: dict[str, Any]) -> Pass:
    names = {option.name: option for option in fields(kind)} if is_dataclass(kind) else {}
    for name, value in given.items():
        if name not in names:
            known = f"its options are {', '.join(names)}" if names else "it has none"
            raise GraphfixError(f"the pass {kind.name} has no option {name!r}; {known}")
        if needed := _misfit(value, get_type_hints(kind)[name], names[name].metadata.get("choices", ())):
            raise GraphfixError(f"the option {name} of the pass {kind.name} takes {needed}, not {value!r}")
    try:
        if configured is None:
            return kind(**given)
        return replace(configured, **given) if given else configured
    except (TypeError, ValueError) as error:
        raise GraphfixError(f"cannot make the pass {getattr(kind, 'name', kind.__name__)}: {error}") from error


def _misfit(value: object, hint: Any, choices: Iterable[str]) -> str | None:
    """What the option takes, if this value is something else."""
    if allowed := get_args(hint) if get_origin(hint) is Literal else tuple(choices):
        return None if value in allowed else " or ".join(map(str, allowed))
    accepted: dict[object, tuple[tuple[type, ...], str]] = {
        bool: ((bool,), "true or false"),
        int: ((int,), "a whole number"),
        float: ((int, float), "a number"),
        str: ((str,), "text"),
        tuple: ((tuple,), "a list such as [1, 3]"),
    }
    types, words = accepted.get(get_origin(hint) or hint, ((type(value),), ""))
    return None if type(value) in types else words
