"""Replaces a build folder whole, or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from graphfix.artifact.manifest import FILE_NAME, Manifest
from graphfix.errors import GraphfixError

_COMPILED_FROM = {".tar": ".tflite", "_vela.tflite": ".tflite", ".engine": ".onnx"}


def check_destination(folder: Path, inputs: Sequence[Path]) -> list[str]:
    """The files of the earlier build there, if any. Refuses a place where something could be lost."""
    if folder.exists() and not folder.is_dir():
        raise GraphfixError(f"{folder} is a file; the output must be a folder")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise GraphfixError(f"{folder} holds the current folder; name one of its own for the build")
    if not (folder / FILE_NAME).exists():
        return []
    earlier = Manifest.read(folder).files
    for path in inputs:
        if path.resolve().parent == folder.resolve() and path.resolve().name in earlier:
            raise GraphfixError(f"{path} is an input, and the build would replace it; choose another output folder")
    return earlier


@contextmanager
def staged(folder: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """An empty folder to build in. On success it takes `folder`'s place, with the user's own files moved over."""
    check_destination(folder, inputs)
    folder = folder.resolve()
    staging, retired = (folder.with_name(f".{folder.name}.{os.getpid()}.{role}") for role in ("partial", "old"))
    try:
        staging.mkdir(parents=True)
        yield staging
        earlier = check_destination(folder, inputs)
        kept = [path.name for path in folder.iterdir() if path.name not in earlier] if folder.exists() else []
        if clashes := [name for name in kept if (staging / name).exists() and not _is_hand_compiled(name, earlier)]:
            raise GraphfixError(
                f"{folder / clashes[0]} is not from an earlier build; move it, or choose another folder"
            )
        if folder.exists():
            folder.rename(retired)
        staging.rename(folder)
        for name in kept:  # One compiled by hand from the earlier model must not pass for the new one's.
            new_name = _free_name(folder, retired, f"{name}.previous") if _is_hand_compiled(name, earlier) else name
            (retired / name).rename(folder / new_name)
        shutil.rmtree(retired, ignore_errors=True)
    except OSError as error:
        raise GraphfixError(f"cannot write the build to {folder}: {error.strerror}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _is_hand_compiled(name: str, earlier: Sequence[str]) -> bool:
    return any(
        name.endswith(end) and name.removesuffix(end) + source in earlier for end, source in _COMPILED_FROM.items()
    )


def _free_name(folder: Path, retired: Path, name: str) -> str:
    while (folder / name).exists() or (retired / name).exists():
        name += "~"
    return name
