"""Temporary files and folders that the next run removes if this one is killed.

Each is locked while in use. The system drops a lock when its process ends, so one that is free is abandoned.
"""

import glob
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphfix.data.full_disk import named_if_full

_PREFIX = ".graphfix"
_TOKEN_BYTES = 4

if sys.platform == "win32":  # It cannot lock a folder. So nothing waits, and nothing counts as abandoned.

    @contextmanager
    def lock(path: Path, *, wait: bool = True) -> Iterator[bool]:
        yield wait and path.exists()

else:
    import fcntl

    @contextmanager
    def lock(path: Path, *, wait: bool = True) -> Iterator[bool]:
        """Locks a file or a folder itself. False if it is gone, or is in use and `wait` is off."""
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            descriptor = None
        if descriptor is None:
            yield False
            return
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_held = os.path.samestat(os.fstat(descriptor), path.stat())
            except (BlockingIOError, FileNotFoundError):
                is_held = False
            except OSError:  # Some network file systems have no locks.
                is_held = wait
            yield is_held
        finally:
            os.close(descriptor)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """In `parent`, or else in the system's temporary folder, where only this user can open it."""
    if parent:
        with _scratch(parent, _PREFIX, Path.mkdir) as folder:
            yield folder
        return
    temporary = Path(tempfile.gettempdir())
    # The inner check sees the disk before the folder is removed, and the outer one a failure to make it.
    with (
        named_if_full(temporary),
        _scratch(temporary, _PREFIX, lambda path: path.mkdir(0o700)) as folder,
        named_if_full(temporary),
    ):
        yield folder


@contextmanager
def scratch_file(beside: Path) -> Iterator[Path]:
    with _scratch(beside.parent, f".{beside.name[:50]}", lambda path: path.touch(exist_ok=False)) as file:
        yield file


def clear_abandoned(parent: Path | None = None, prefix: str = _PREFIX) -> None:
    pattern = f"{glob.escape(prefix)}.{'[0-9a-f]' * 2 * _TOKEN_BYTES}.partial"
    for path in (parent or Path(tempfile.gettempdir())).glob(pattern):
        with suppress(OSError), lock(path, wait=False) as is_abandoned:  # It may be another user's.
            if is_abandoned:
                _remove(path)


@contextmanager
def _scratch(parent: Path, prefix: str, create: Callable[[Path], None]) -> Iterator[Path]:
    clear_abandoned(parent, prefix)
    while True:  # Another run can clear it in the moment before it is locked.
        path = parent / f"{prefix}.{secrets.token_hex(_TOKEN_BYTES)}.partial"
        try:
            create(path)
            with lock(path) as is_held:
                if is_held:
                    yield path
                    return
        finally:
            _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
