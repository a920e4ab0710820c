"""graphfix's stored JSON files. Each names its format and the version of that."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from graphfix.errors import GraphfixError, read_file

_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class Format:
    name: str
    noun: str
    """What such a file is, in a message."""
    version: int = 1

    def text(self, content: Mapping[str, Any]) -> str:
        heading = {"format": self.name, "format_version": self.version}
        return json.dumps({**heading, **content}, indent=1, ensure_ascii=False) + "\n"

    def read(self, path: str | os.PathLike[str], parse: Callable[[dict[str, Any]], _Parsed]) -> _Parsed:
        """Every error names the file."""
        stored = read_file(path)
        try:
            content = json.loads(stored, object_pairs_hook=_without_repeats)
            if not isinstance(content, dict) or content.pop("format", None) != self.name:
                raise GraphfixError(f'it is not {self.noun}: it lacks "format": "{self.name}"')
            if (version := content.pop("format_version", None)) != self.version:
                raise GraphfixError(f"it has format version {version!r}; this graphfix reads {self.version}")
            return parse(content)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise GraphfixError(f"{path} is not valid JSON: {error}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise GraphfixError(f"{path} is damaged: {error}") from error
        except GraphfixError as error:
            raise GraphfixError(f"{path}: {error}") from error


def restored(kind: Any, plain: Any) -> Any:
    """Undoes `asdict`. Later releases may add fields without raising the version, so unknown ones are passed over."""
    if get_origin(kind) is UnionType:
        return None if plain is None else restored(get_args(kind)[0], plain)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{f.name: restored(hints[f.name], plain[f.name]) for f in fields(kind) if f.name in plain})
    if get_origin(kind) is list and isinstance(plain, list):
        return [restored(get_args(kind)[0], each) for each in plain]
    return kind(plain) if isinstance(kind, type) and issubclass(kind, Enum) else plain


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) != value:
            raise GraphfixError(f"{key!r} is given twice, with different values")
    return content
