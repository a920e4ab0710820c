"""Swaps one set of files in a folder for another, in a way that the next command can finish after a kill.

The new files wait in a hidden folder with a journal of what else to do. One rename of that folder commits the
swap. Each step after it can be repeated, and the manifest goes first and comes back last.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from graphfix.artifact.manifest import FILE_NAME, check_file_name
from graphfix.data.scratch import lock
from graphfix.errors import GraphfixError

_COMMITTED = ".graphfix.committed"
_JOURNAL = ".journal.json"
_JOURNAL_VERSION = 1


@contextmanager
def settled(folder: Path) -> Iterator[bool]:
    """Holds the folder's lock, with any swap that was cut short finished. False if there is no such folder."""
    with ExitStack() as stack:
        try:
            exists = folder.is_dir() and stack.enter_context(lock(folder))
            if exists:
                _finish(folder)
        except OSError as error:
            raise GraphfixError(f"cannot open the build in {folder}: {error.strerror} ({error.filename})") from error
        yield exists


def swap(folder: Path, new: Path, remove: Sequence[str], rename: Mapping[str, str]) -> None:
    """Moves the files of `new` into `folder`, whose lock the caller holds."""
    journal = {"format_version": _JOURNAL_VERSION, "remove": list(remove), "rename": dict(rename)}
    (new / _JOURNAL).write_text(json.dumps(journal), "utf-8")
    try:
        new.rename(folder / _COMMITTED)
        _finish(folder)
    except KeyboardInterrupt:
        _finish(folder)
        raise


def _finish(folder: Path) -> None:
    new = folder / _COMMITTED
    if new.is_symlink() or not new.is_dir():
        return
    if (new / FILE_NAME).exists():
        remove, rename = _read_journal(new / _JOURNAL)
        (folder / FILE_NAME).unlink(missing_ok=True)
        for name, new_name in rename.items():
            if (folder / name).exists() and not (folder / new_name).exists():
                (folder / name).rename(folder / new_name)
        for name in remove:
            (folder / name).unlink(missing_ok=True)
        for path in sorted(new.iterdir(), key=lambda path: path.name == FILE_NAME):
            if path.name != _JOURNAL:
                path.replace(folder / path.name)
    (new / _JOURNAL).unlink(missing_ok=True)
    new.rmdir()


def _read_journal(path: Path) -> tuple[list[str], dict[str, str]]:
    try:
        journal = json.loads(path.read_bytes())
        if journal["format_version"] != _JOURNAL_VERSION:
            raise GraphfixError(f"{path} is from a later graphfix, which must finish writing this build")
        remove, rename = list(journal["remove"]), dict(journal["rename"])
        for name in [*remove, *rename, *rename.values()]:
            check_file_name(name)
    except (KeyError, TypeError, ValueError) as error:
        raise GraphfixError(f"{path} is damaged: {error}") from error
    return remove, rename
