"""The table and the plot of a pruning sweep."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from graphfix.config.messages import printable
from graphfix.report.page.render import templates

RATIOS = [tenths / 10 for tenths in range(1, 10)]


@dataclass(frozen=True)
class LayerSensitivity:
    name: str
    channels: int
    chosen_ratio: float
    errors: list[float]
    """1 less the agreement, with each of `RATIOS` of this layer alone removed."""


def as_csv(layers: Sequence[LayerSensitivity]) -> str:
    text = io.StringIO()
    rows = [
        [_as_text(each.name), each.channels, each.chosen_ratio, *(f"{e:.3g}" for e in each.errors)] for each in layers
    ]
    csv.writer(text).writerows([["layer", "channels", "chosen_ratio", *(f"error_at_{r}" for r in RATIOS)], *rows])
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and shows one that starts with a quote."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def as_svg(layers: Sequence[LayerSensitivity]) -> str:
    return templates().get_template("sensitivity.svg").render(layers=layers, ratios=RATIOS)
