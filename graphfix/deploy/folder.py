"""Puts a project in its folder. An earlier one is replaced, unless someone has changed it."""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from graphfix.artifact.manifest import check_file_name
from graphfix.artifact.new_folder import new_folder
from graphfix.config.json_file import Format
from graphfix.data.scratch import lock, scratch_folder
from graphfix.errors import GraphfixError, attempt_to

INDEX = "graphfix-library.json"
_FORMAT = Format("graphfix-library", "the index of a library")
_ENTRY_POINT = "CMakeLists.txt"
"""It goes first and comes last, so that a mix of two projects can never be built."""


def write_project(
    output: Path, make_files: Callable[[], Mapping[str, bytes]], origin: Mapping[str, str | None] | None = None
) -> None:
    """A folder that cannot take the project is refused before `make_files` is called. `origin` goes into the index."""
    if not (output / INDEX).is_file():
        with new_folder(output, "project", _ENTRY_POINT, INDEX) as staging:
            _write(staging, make_files(), origin or {})
        return
    with attempt_to(f"write the project to {output}"), lock(output), scratch_folder(output) as staging:
        _unchanged_entries(output)
        _write(staging, make_files(), origin or {})
        with scratch_folder(output) as earlier:
            _replace(output, _unchanged_entries(output), staging, earlier)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(folder: Path, files: Mapping[str, bytes], origin: Mapping[str, str | None]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    digests = {name: _digest(content) for name, content in files.items()}
    (folder / INDEX).write_text(_FORMAT.text({**origin, "sha256": digests}), "utf-8")


def _unchanged_entries(folder: Path) -> list[str]:
    """The files and folders at the top of the earlier project."""

    def parse(index: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
        entries = list(dict.fromkeys(name.partition("/")[0] for name in index["sha256"]))
        for name in entries:
            check_file_name(name)
        return dict(index["sha256"]), entries

    digests, entries = _FORMAT.read(folder / INDEX, parse)
    for path in (path for name in entries for path in (folder / name, *(folder / name).rglob("*"))):
        if path.is_file() and digests.get(path.relative_to(folder).as_posix()) != _digest(path.read_bytes()):
            raise GraphfixError(f"{path} is not as graphfix wrote it, and would be lost; move it, or choose another -o")
    return [name for name in entries if (folder / name).exists()]


def _replace(folder: Path, old: list[str], staging: Path, earlier: Path) -> None:
    """At every step the folder has an index that lists all its project's files, so a killed run can be repeated."""
    new = sorted((path.name for path in staging.iterdir() if path.name != INDEX), key=lambda name: name == _ENTRY_POINT)
    if clashes := [name for name in new if name not in old and (folder / name).exists()]:
        raise GraphfixError(f"{folder / clashes[0]} is not from the earlier project; move it, or choose another -o")
    shutil.copyfile(folder / INDEX, earlier / INDEX)
    with ExitStack() as undo:

        def move(name: str, source: Path, target: Path) -> None:
            (source / name).rename(target / name)
            undo.callback((target / name).rename, source / name)

        for name in sorted(old, key=lambda name: name != _ENTRY_POINT):
            move(name, folder, earlier)
        (staging / INDEX).replace(folder / INDEX)
        undo.callback((earlier / INDEX).replace, folder / INDEX)
        for name in new:
            move(name, staging, folder)
        undo.pop_all()
