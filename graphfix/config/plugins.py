"""What other installed packages add, by entry points."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, Literal, get_args

from graphfix.errors import GraphfixError

Kind = Literal["passes", "rules", "targets", "backends"]


@cache
def _installed() -> EntryPoints:
    """Scanned once, since it reads a file of every installed package."""
    found = entry_points()
    return EntryPoints(entry for kind in get_args(Kind) for entry in found.select(group=_group(kind)))


def _group(kind: str) -> str:
    return f"graphfix.{kind}"


def offered(kind: Kind) -> list[EntryPoint]:
    """Nothing is imported yet, so a broken plug-in harms only those who ask for it."""
    return sorted(_installed().select(group=_group(kind)), key=lambda entry: (entry.name, entry.value))


def named(kind: Kind, name: str) -> EntryPoint | None:
    entries = [entry for entry in offered(kind) if entry.name == name]
    if len(entries) > 1:
        raise GraphfixError(f"two plug-ins offer {name!r}: {entries[0].value} and {entries[1].value}; uninstall one")
    return next(iter(entries), None)


def load(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:  # Importing runs the plug-in's own code.
        raise GraphfixError(f"the plug-in {entry.value} cannot be loaded: {type(error).__name__}: {error}") from error
