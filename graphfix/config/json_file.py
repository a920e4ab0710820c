"""Reads a JSON file that a user names, with errors that name it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from graphfix.errors import GraphfixError

_Parsed = TypeVar("_Parsed")


def read_json(path: str | os.PathLike[str], noun: str, parse: Callable[[Any], _Parsed]) -> _Parsed:
    try:
        return parse(json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats))
    except OSError as error:
        raise GraphfixError(f"cannot read the {noun} {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise GraphfixError(f"{path} is not valid JSON: {error}") from error
    except GraphfixError as error:
        raise GraphfixError(f"{path}: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) != value:
            raise GraphfixError(f"{key!r} is given twice, with different values")
    return content
