"""Describes the public names and flags of the graphfix that is imported, as plain values."""

import argparse
import dataclasses
import inspect
import pkgutil

import graphfix
from graphfix.cli import make_parser


def parameters(function):
    """For each: its name, its kind, and its default where that is a plain value."""
    return [[each.name, each.kind.name, _default(each)] for each in inspect.signature(function).parameters.values()]


def _default(parameter):
    if parameter.default is parameter.empty:
        return "required"
    is_plain = isinstance(parameter.default, int | float | str | tuple | None)
    return repr(parameter.default) if is_plain else "optional"


def describe(path):
    """Of the object at "module:name": how it is called, and the same for each public member of a class."""
    thing = pkgutil.resolve_name(path)
    if not getattr(thing, "__module__", "").startswith("graphfix"):
        return {}
    if inspect.isfunction(thing):
        return {"()": parameters(thing)}
    members = {}
    if dataclasses.is_dataclass(thing):
        members = {field.name: None for field in dataclasses.fields(thing) if not field.name.startswith("_")}
    for name, member in inspect.getmembers(thing, lambda member: not inspect.isroutine(member) or _is_ours(member)):
        if not name.startswith("_") and name not in dir(BaseException):
            members[name] = parameters(member) if _is_ours(member) else None
    if inspect.isfunction(thing.__init__):
        members["()"] = parameters(thing.__init__)
    return members


def _is_ours(member):
    return inspect.isroutine(member) and (getattr(member, "__module__", None) or "").startswith("graphfix")


def exported_paths():
    modules = {"graphfix": graphfix, "graphfix.passes": graphfix.passes, "graphfix.testing": graphfix.testing}
    return [f"{stem}:{name}" for stem, module in modules.items() for name in getattr(module, "__all__", dir(module))]


def flags():
    """By command, then by flag or positional: how many words it takes, and the words that it is limited to."""
    return {
        command: {name: _flag(action) for action in parser._actions for name in action.option_strings or [action.dest]}
        for command, parser in make_parser()[1].items()
    }


def _flag(action):
    return {
        "nargs": action.nargs,
        "repeats": isinstance(action, argparse._AppendAction),
        "required": action.required,
        "choices": None if action.choices is None else list(action.choices),
    }
