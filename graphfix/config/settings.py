"""Finds and reads `graphfix.toml`, or `[tool.graphfix]` in `pyproject.toml`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphfix.errors import GraphfixError, read_file

SETTINGS_VERSION = 1


@dataclass(frozen=True)
class Settings:
    path: Path
    values: dict[str, Any]


def find_settings(folder: Path) -> Settings | None:
    """The nearest, in this folder or one above it. Files are never merged."""
    for parent in (folder, *folder.parents):
        for path in (parent / "graphfix.toml", parent / "pyproject.toml"):
            if path.is_file() and (settings := _read(path)):
                return settings
    return None


def read_settings(path: Path) -> Settings:
    settings = _read(path)
    if settings is None:
        raise GraphfixError(f"{path} has no [tool.graphfix] table")
    return settings


def _read(path: Path) -> Settings | None:
    try:
        document = tomllib.loads(read_file(path).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise GraphfixError(f"{path} is not UTF-8, which TOML requires; save it again as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise GraphfixError(f"{path} is not valid TOML: {error}") from error
    tool = document.get("tool")
    values = tool.get("graphfix") if isinstance(tool, dict) else None
    if path.name != "pyproject.toml" and (values is None or len(document) > 1):
        values = document  # Only a table pasted whole from pyproject.toml keeps its heading.
    if values is None:
        return None
    if not isinstance(values, dict):
        raise GraphfixError(f"{path}: tool.graphfix must be a table, written [tool.graphfix]")
    if (version := values.pop("version", SETTINGS_VERSION)) != SETTINGS_VERSION:
        raise GraphfixError(f"{path} has settings of version {version!r}; this graphfix reads {SETTINGS_VERSION}")
    return Settings(path, values)
