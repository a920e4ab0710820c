"""A progress bar on standard error."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from graphfix.cli.printing import tell
from graphfix.config.messages import printable


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yields a function of a label and the share done. Off a terminal it prints a line for each step."""
    console = Console(stderr=True)
    if not sys.stderr.isatty():
        yield _line_for_each_step()
        return
    columns = (TextColumn("{task.description:<24}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda label, done: bar.update(task, description=printable(label), completed=done)


def _line_for_each_step() -> Callable[[str, float], None]:
    latest = None

    def on_progress(label: str, done: float) -> None:
        nonlocal latest
        step = re.sub(r"[\d.,]+", "", label)  # A label may count as it goes.
        if done and step != latest:  # While nothing is done, a refusal may still be all there is to say.
            latest = step
            tell(label)

    return on_progress
