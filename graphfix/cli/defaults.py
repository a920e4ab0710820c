"""Lays the settings file under the flags. Each key is a flag's name, and goes through that flag's own checks."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphfix.config.messages import suggestion
from graphfix.config.settings import Settings, find_settings, read_settings
from graphfix.errors import GraphfixError

Commands = Mapping[str, argparse.ArgumentParser]

# Left in a file, these would act on every call.
_ONLY_FLAGS = ("help", "config", "no-config", "update-baseline", "between", "force", "bundle", "results")
# These mean something else to each command.
_ONLY_IN_TABLES = ("output", "json", "all")
_PATHS = ("PATH", "FILE", "FOLDER", "DIR")


def add_settings_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings").add_mutually_exclusive_group()
    group.add_argument("--config", type=Path, metavar="FILE", help="read this file, not the nearest graphfix.toml")
    group.add_argument("--no-config", action="store_true", help="read no settings file")


def parse_with_settings(parser: argparse.ArgumentParser, commands: Commands, argv: Sequence[str]) -> argparse.Namespace:
    if not argv or argv[0] not in commands or {"-h", "--help"} & set(argv):
        return parser.parse_args(argv)
    early = argparse.ArgumentParser(prog=commands[argv[0]].prog, add_help=False, allow_abbrev=False)
    add_settings_flags(early)
    choice = early.parse_known_args(argv[1:])[0]
    settings = (
        read_settings(choice.config) if choice.config else None if choice.no_config else find_settings(Path.cwd())
    )
    values = _values(settings, commands)[argv[0]] if settings else {}
    for action in _flags(commands[argv[0]]).values():
        if action.dest in values:
            action.required, action.default = False, None  # None then means that the flag was not given.
    args = parser.parse_args(argv)
    if getattr(args, "select", None) is not None:
        values.pop("ignore", None)  # Or the file could overrule the flag.
    for one, other in (("sdk", "tvmc"), ("tvmc", "sdk")):
        if getattr(args, one, None) is not None:
            values.pop(other, None)
    vars(args).update({dest: value for dest, value in values.items() if getattr(args, dest) is None})
    return args


def _flags(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    names = ((next((s for s in a.option_strings if s.startswith("--")), "")[2:], a) for a in parser._actions)
    return {name: action for name, action in names if name and name not in _ONLY_FLAGS}


def _values(settings: Settings, commands: Commands) -> dict[str, dict[str, Any]]:
    """For every command, so that a mistake shows whichever one runs. A command's table wins over the top level."""
    flags = {command: _flags(parser) for command, parser in commands.items()}
    tables = {key: value for key, value in settings.values.items() if key in commands and isinstance(value, dict)}
    shared = _by_flag(settings, {key: value for key, value in settings.values.items() if key not in tables})
    every_key = {name for names in flags.values() for name in names}
    for name, (key, _) in shared.items():
        if name in ("tool", "graphfix"):
            raise GraphfixError(f"{settings.path}: unknown table [{key}]; this file takes its keys with no heading")
        if name not in every_key:
            hint = suggestion(name.lower(), [*every_key, *commands], "each key is the name of a flag")
            raise GraphfixError(f"{settings.path}: unknown key {key!r}; {hint}")
        if name in _ONLY_IN_TABLES:
            raise GraphfixError(f"{settings.path}: {key!r} differs by command; put it in a table such as [run]")
    values = {}
    for command, known in flags.items():
        own = _by_flag(settings, tables.get(command, {}))
        for name, (key, _) in own.items():
            if name not in known:
                hint = f"`graphfix {command}` has no such flag"
                hint = hint if name in every_key else suggestion(name.lower(), known, hint)
                raise GraphfixError(f"{settings.path}: unknown key {key!r} in [{command}]; {hint}")
        namespace = argparse.Namespace()
        for name, (key, value) in (shared | own).items():
            if name in known:
                try:
                    _store(known[name], commands[command], namespace, value, settings.path.parent)
                except argparse.ArgumentTypeError as error:
                    raise GraphfixError(f"{settings.path}: {key}: {error}") from None
        values[command] = vars(namespace)
    return values


def _by_flag(settings: Settings, table: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """Each key as it was written, and its value, by the name of its flag."""
    found: dict[str, tuple[str, Any]] = {}
    for key, value in table.items():
        name = key.replace("_", "-")
        if name in found:
            raise GraphfixError(f"{settings.path}: {found[name][0]!r} and {key!r} are the same key; keep one")
        found[name] = key, value
    return found


def _store(
    action: argparse.Action, parser: argparse.ArgumentParser, into: argparse.Namespace, value: Any, folder: Path
) -> None:
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise argparse.ArgumentTypeError(f"takes true or false without quotes, not {value!r}")
        setattr(into, action.dest, value)
        return
    words = list(_words(value))
    if action.type is Path or action.metavar in _PATHS:
        words = [str(folder / Path(word).expanduser()) for word in words]
    if isinstance(action, argparse._AppendAction):
        setattr(into, action.dest, [])
        for word in words:
            action(parser, into, _converted(action, word))
    elif action.nargs in ("+", "*"):
        setattr(into, action.dest, [_converted(action, word) for word in words])
    else:
        setattr(into, action.dest, _converted(action, ",".join(words)))


def _words(value: Any) -> Iterator[str]:
    """A value as it would be typed. A list of numbers is one word, and a table gives KEY=VALUE."""
    if isinstance(value, bool):
        raise argparse.ArgumentTypeError("takes a value, not true or false")
    if isinstance(value, dict):
        yield from (f"{key}={word}" for key, inner in value.items() for word in _words(inner))
    elif not isinstance(value, list):
        yield str(value)
    elif value and all(type(item) in (int, float) for item in value):
        yield ",".join(map(str, value))
    else:
        yield from (word for item in value for word in _words(item))


def _converted(action: argparse.Action, word: str) -> Any:
    try:
        value = action.type(word) if callable(action.type) else word
    except ValueError:
        kind = {"int": "a whole number", "float": "a number"}.get(getattr(action.type, "__name__", ""), "valid here")
        raise argparse.ArgumentTypeError(f"{word!r} is not {kind}") from None
    if action.choices is not None and value not in action.choices:
        raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(map(str, action.choices))}")
    return value
