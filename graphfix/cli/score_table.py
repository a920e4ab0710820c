"""Prints scores side by side, each with its change from the first."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from graphfix.cli.printing import say
from graphfix.config.messages import printable
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.evaluate.scoring import Score
from graphfix.evaluate.tallies import DEPTH_ERRORS

_BY_CLASS = {"mIoU": "IoU"}


def print_scores(
    titles: Sequence[str], scores: Sequence[Score], confidence: float = MIN_CONFIDENCE, *, by_class: bool = True
) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    first = scores[0]
    table = Table("", box=box.SIMPLE_HEAD)
    for title in titles:
        table.add_column(title, justify="right", overflow="fold")

    def add_row(name: str, baseline: float, values: Sequence[float | None]) -> None:
        digits = 3 if name in DEPTH_ERRORS else 2 if name == "PSNR" else 1
        changes = ("" if each is None else f"{each:.{digits}f} ({each - baseline:+z.{digits}f})" for each in values)
        table.add_row(printable(name), f"{baseline:.{digits}f}", *changes)

    for metric, baseline in first.metrics.items():
        name = f"{metric} at {confidence:g}" if metric in ("precision", "recall") else metric
        add_row(name, baseline, [score.metrics.get(metric) for score in scores[1:]])
    table.add_section()
    for name, baseline in first.by_class.items() if by_class and len(first.by_class) > 1 else ():
        metric = _BY_CLASS.get(first.headline, first.headline)
        add_row(f"{metric} of {name}", baseline, [score.by_class.get(name) for score in scores[1:]])

    console.print(table)
    if not first.labels:
        say("No labels were found: this is agreement with the first model, not accuracy.")
    for note in dict.fromkeys(note for score in scores for note in score.notes):
        say(f"Note: {note}")
