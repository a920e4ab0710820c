"""How long a recovery may train."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from graphfix.errors import GraphfixError

_SECONDS = {"s": 1, "m": 60, "h": 3600}
_PART = r"(\d+(?:\.\d+)?)\s*(s|m|h)(?:ec|in)?\s*"


@dataclass(frozen=True)
class Budget:
    amount: float
    counts_steps: bool
    """Otherwise it counts seconds."""

    @classmethod
    def parse(cls, given: str | int) -> Budget:
        text = str(given).strip().lower()
        amount = 0.0
        if text.isdecimal():
            amount = float(text)
        elif re.fullmatch(f"(?:{_PART})+", text):
            amount = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
        if not 0 < amount < math.inf:
            raise GraphfixError(
                f"--recover takes a time such as 90s, 30m or 1h30m, or a number of steps, not {given!r}"
            )
        return cls(amount, text.isdecimal())

    def part(self, share: float) -> Budget:
        return Budget(math.ceil(share * self.amount), self.counts_steps)

    def less(self, steps: int, seconds: float) -> Budget:
        """What is left after these, and at least one step."""
        return Budget(max(self.amount - (steps if self.counts_steps else seconds), 1), self.counts_steps)

    def share_spent(self, steps: int, seconds: float) -> float:
        return min((steps if self.counts_steps else seconds) / self.amount, 1.0)
