"""Spells a definition as C++ initializers."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from graphfix.deploy.definition import Code

_PLAIN = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 _-.:/")


def string_literal(text: str) -> str:
    """In UTF-8. Every other byte is three octal digits, so nothing can end the literal or join the next byte."""
    content = text.replace("\0", "\ufffd").encode("utf-8", "replace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in content) + '"'


def float_literal(value: float) -> str:
    if math.isfinite(value):
        return f"{np.float32(value)!s}f"
    return "NAN" if math.isnan(value) else f"{'-' if value < 0 else ''}INFINITY"


class Initializers:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}

    @property
    def arrays(self) -> list[str]:
        """The declarations of the lists that `spell` has met, each after those that it refers to."""
        return [f"const {kind} {name}[] = {{{items}}};" for (kind, items), name in self._names.items()]

    def spell(self, value: Any) -> str:
        if isinstance(value, str):
            return value if isinstance(value, Code) else string_literal(value)
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float):
            return float_literal(value)
        if is_dataclass(value):
            return "{" + ", ".join(self.spell(getattr(value, each.name)) for each in fields(value)) + "}"
        return self._list(value) if isinstance(value, list) else str(int(value))

    def _list(self, values: list[Any]) -> str:
        if not values:
            return "{nullptr, 0}"
        items = list(map(self.spell, values))
        if is_dataclass(values[0]):
            key = type(values[0]).__name__, "".join(f"\n    {item}," for item in items) + "\n"
        else:
            key = "float" if isinstance(values[0], float) else "int64_t", ", ".join(items)
        return f"{{{self._names.setdefault(key, f'list{len(self._names)}')}, {len(values)}}}"
