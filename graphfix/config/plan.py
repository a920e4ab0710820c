"""The plan file: choices made site by site, which a user can edit and replay."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, get_args

from graphfix.config.json_file import Format
from graphfix.config.messages import suggestion
from graphfix.config.modes import ACTIVATION_MODES, AttentionMode, ResizeMode
from graphfix.errors import GraphfixError

FILE_NAME = "plan.json"
_FORMAT = Format("graphfix-plan", "a plan")

_MODES: dict[str, Collection[str]] = {
    "activations": ACTIVATION_MODES,
    "resizes": get_args(ResizeMode),
    "attention": get_args(AttentionMode),
}


@dataclass(frozen=True)
class Plan:
    """Sites go by the name of a source node. One that is not listed follows the flags."""

    cut: str | Sequence[str] | None = None
    rewrites: Sequence[str] = ()
    """The target's passes for speed that are switched on."""
    attention: Mapping[str, str] = field(default_factory=dict)
    resizes: Mapping[str, str] = field(default_factory=dict)
    activations: Mapping[str, str] = field(default_factory=dict)
    prune: Mapping[str, float] = field(default_factory=dict)
    """The share of each layer's channels to remove."""

    def choosing(self, table: str, site: str, mode: str) -> Plan:
        """A rewrite's modes are "on" and "off"."""
        own = getattr(self, table)
        changed: Any = [*own, *[site] * (mode == "on")] if table == "rewrites" else {**own, site: mode}
        return replace(self, **{table: changed})

    def to_json(self) -> str:
        return _FORMAT.text(asdict(self))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Plan:
        return _FORMAT.read(path, cls._parse)

    @classmethod
    def _parse(cls, content: Any) -> Plan:
        names = [each.name for each in fields(cls)]
        for key, value in content.items():
            if key not in names:
                raise GraphfixError(f"unknown key {key!r}; {suggestion(key, names, 'choose from ' + ', '.join(names))}")
            is_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
            if key == "cut" and not is_names and value not in (None, "late", "neck"):
                raise GraphfixError(f"cut takes late, neck or a list of names, not {value!r}")
            if key == "rewrites" and not is_names:
                raise GraphfixError(f"rewrites takes a list of names, not {value!r}")
            if key not in ("cut", "rewrites"):
                _check_sites(key, value)
        return cls(**content)


def _check_sites(key: str, sites: Any) -> None:
    if not isinstance(sites, dict):
        raise GraphfixError(f"{key} takes an object with one entry for each node, not {sites!r}")
    for name, choice in sites.items():
        if key in _MODES and choice not in list(_MODES[key]):
            raise GraphfixError(f"{key}: {name!r} is {choice!r}; choose from {', '.join(_MODES[key])}")
        if key not in _MODES and not (type(choice) in (int, float) and 0 <= choice < 1):
            raise GraphfixError(f"{key}: {name!r} is {choice!r}; give a share from 0 to below 1")
