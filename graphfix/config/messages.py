"""Pieces of messages for the user."""

import difflib
from collections.abc import Iterable
from decimal import Decimal


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """The end of a message about a name that does not exist."""
    close = difflib.get_close_matches(name, list(known), 1)
    return f"did you mean {close[0]!r}?" if close else otherwise


def printable(text: str) -> str:
    """Names come from the model. A line break or an escape code in one must not act on the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def rounded(value: float, digits: int) -> str:
    """To so many significant digits, and with no exponent."""
    return format(Decimal(f"{value:.{digits}g}"), "f")
