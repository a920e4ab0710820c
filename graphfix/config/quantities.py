"""Numbers as people write them."""

import math
import re

from graphfix.errors import GraphfixError

_FACTORS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}


def quantity(given: str | float, flag: str, example: str, *, unit: str = "", least: float = 0) -> float:
    """Such as 3.4M or 800MHz. A number under `least` must lack its prefix."""
    found = re.fullmatch(rf"([\d_]*\.?\d+(?:e\+?\d+)?)\s*([kmg]?)(?:{unit})?", str(given).strip().lower())
    value = float(found[1].replace("_", "")) * _FACTORS[found[2]] if found else math.nan
    if not least < value < math.inf:
        raise GraphfixError(f"{flag} takes a number such as {example}, not {given!r}")
    return value
