"""Puts a build in its folder whole, or not at all. The folder stays in place, and so do the user's files in it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from graphfix.artifact.manifest import FILE_NAME, Manifest, checksum
from graphfix.artifact.swap import settled, swap
from graphfix.data.scratch import clear_abandoned, scratch_folder
from graphfix.errors import GraphfixError, attempt_to

UNCOMPILED = "uncompiled"
"""The subfolder for a build that the vendor's compiler failed on."""
_COMPILED_FROM = {".tar": ".tflite", "_vela.tflite": ".tflite", ".engine": ".onnx"}
COMPILED_SUFFIXES = tuple(_COMPILED_FROM)


def check_destination(folder: Path, inputs: Sequence[Path]) -> None:
    """Refuses a place where something could be lost."""
    if folder.exists() and not folder.is_dir():
        raise GraphfixError(f"{folder} is a file; the output must be a folder")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise GraphfixError(f"{folder} holds the current folder; name one of its own for the build")
    with settled(folder):
        _earlier_files(folder, inputs)


@dataclass(frozen=True)
class Staging:
    files: Path
    """An empty folder to build in, hidden inside the destination, so that both are on one file system."""
    destination: Path
    inputs: Sequence[Path]

    def publish(self, manifest: Manifest, only_over: Manifest | None = None) -> None:
        """Replace the earlier build, which must be `only_over` if that is given."""
        with settled(self.destination):
            if only_over is not None and Manifest.read(self.destination) != only_over:
                raise GraphfixError(f"another run has replaced the build in {self.destination} meanwhile")
            self._move_to(self.destination, manifest)
            with suppress(GraphfixError, OSError):  # It is out of date now, but in nobody's way.
                _remove_build(self.destination / UNCOMPILED, self.inputs)

    def set_aside(self, manifest: Manifest) -> Path:
        """Keep the files in a subfolder, and the earlier build as it is."""
        folder = self.destination / UNCOMPILED
        with settled(self.destination):
            folder.mkdir(exist_ok=True)
            with settled(folder):
                self._move_to(folder, manifest)
        return folder

    def _move_to(self, folder: Path, manifest: Manifest) -> None:
        names = sorted({FILE_NAME, *(path.name for path in self.files.iterdir())})
        checksums = {name: checksum(self.files / name) for name in names if name != FILE_NAME}
        replace(manifest, files=names, sha256=checksums).write(self.files)
        earlier = _earlier_files(folder, self.inputs)
        others = [path.name for path in folder.iterdir() if path.name not in earlier]
        # One compiled by hand from the earlier model must not pass for the new one's.
        rename = {name: _free_name(folder, f"{name}.previous") for name in others if _is_hand_compiled(name, earlier)}
        if clashes := [name for name in others if name in names and name not in rename]:
            raise GraphfixError(
                f"{folder / clashes[0]} is not from an earlier build; move it, or choose another folder"
            )
        swap(folder, self.files, [name for name in earlier if name not in names], rename)


@contextmanager
def staged(folder: Path, inputs: Sequence[Path]) -> Iterator[Staging]:
    """Unless it is published or set aside, nothing is left of it."""
    check_destination(folder, inputs)
    clear_abandoned()
    with attempt_to(f"write the build to {folder}"), ExitStack() as stack:
        if not folder.exists():
            stack.callback(_remove_if_empty, folder)
        files = None
        while files is None:  # Another run that made the folder may fail just now, and remove it.
            folder.resolve().mkdir(parents=True, exist_ok=True)
            with settled(folder) as exists:
                files = stack.enter_context(scratch_folder(folder.resolve())) if exists else None
        yield Staging(files, folder, inputs)


def _earlier_files(folder: Path, inputs: Sequence[Path]) -> list[str]:
    if not (folder / FILE_NAME).exists():
        return []
    listed = [FILE_NAME, *Manifest.read(folder).files]
    for path in inputs:
        if path.resolve().parent == folder.resolve() and path.resolve().name in listed:
            raise GraphfixError(f"{path} is an input, and the build would replace it; choose another output folder")
    return [name for name in dict.fromkeys(listed) if not (folder / name).is_dir()]


def _remove_build(folder: Path, inputs: Sequence[Path]) -> None:
    if folder.is_symlink():
        return
    with settled(folder):
        if names := _earlier_files(folder, inputs):
            for name in reversed(names):  # The manifest last, so that the next run can go on after a kill.
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError, GraphfixError), settled(folder):
        folder.rmdir()


def _is_hand_compiled(name: str, earlier: Sequence[str]) -> bool:
    return any(
        name.endswith(end) and name.removesuffix(end) + source in earlier for end, source in _COMPILED_FROM.items()
    )


def _free_name(folder: Path, name: str) -> str:
    while os.path.lexists(folder / name):
        name += "~"
    return name
