"""Puts a project in its folder. An earlier one is replaced, unless someone has changed it."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from graphfix.artifact.manifest import check_file_name
from graphfix.artifact.new_folder import new_folder
from graphfix.data.scratch import lock, scratch_folder
from graphfix.errors import GraphfixError

INDEX = "graphfix-library.json"
_FORMAT, _FORMAT_VERSION = "graphfix-library", 1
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
    try:
        with lock(output), scratch_folder(output) as staging, scratch_folder(output) as earlier:
            _unchanged_entries(output)
            _write(staging, make_files(), origin or {})
            _replace(output, _unchanged_entries(output), staging, earlier)
    except OSError as error:
        raise GraphfixError(f"cannot write the project to {output}: {error.strerror}") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(folder: Path, files: Mapping[str, bytes], origin: Mapping[str, str | None]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    digests = {name: _digest(content) for name, content in files.items()}
    index = {"format": _FORMAT, "format_version": _FORMAT_VERSION, **origin, "sha256": digests}
    (folder / INDEX).write_text(json.dumps(index, indent=1) + "\n", "utf-8")


def _unchanged_entries(folder: Path) -> list[str]:
    """The files and folders at the top of the earlier project."""
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if (version := index["format_version"]) != _FORMAT_VERSION:
            raise GraphfixError(f"{folder / INDEX} has format version {version}; this graphfix reads {_FORMAT_VERSION}")
        digests = dict(index["sha256"])
        entries = list(dict.fromkeys(name.partition("/")[0] for name in digests))
        for name in entries:
            check_file_name(name)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise GraphfixError(f"{folder / INDEX} is damaged: {error}") from error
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
