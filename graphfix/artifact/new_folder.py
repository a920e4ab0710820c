"""A folder of results that appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphfix.data.scratch import clear_abandoned, scratch_folder
from graphfix.errors import GraphfixError, attempt_to


@contextmanager
def new_folder(output: Path, noun: str, last: str, first: str = "") -> Iterator[Path]:
    """Refuses one that holds anything. In an empty one that exists, the files `first` and `last` appear as such."""
    clear_abandoned(output)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise GraphfixError(f"{output} exists and is not an empty folder; choose another for the {noun}")
    is_new = not output.exists()
    with attempt_to(f"write the {noun} to {output}"):
        output.resolve().parent.mkdir(parents=True, exist_ok=True)
        # A folder that exists stays in place: it may be a mount point, or have a mode of its own.
        with scratch_folder(output.resolve().parent if is_new else output.resolve()) as staging:
            yield staging
            if is_new:
                staging.rename(output.resolve())
            else:
                for path in sorted(staging.iterdir(), key=lambda path: (path.name == last, path.name != first)):
                    path.rename(output / path.name)
