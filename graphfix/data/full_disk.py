"""Names the folder that is full, since a failed write says only that some disk is."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from graphfix.errors import GraphfixError

_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT)))
_NEXT_TO_NOTHING = 2**16


class DiskFull(GraphfixError):
    def __init__(self, *written_to: Path) -> None:
        """Of several folders, the one with the least room is blamed."""
        folder, temporary, cache = min(written_to, key=_free), Path(tempfile.gettempdir()), cache_folder()
        if folder.is_relative_to(cache):
            text = f"the cache {cache} is full; make room, or set XDG_CACHE_HOME to another folder"
        elif folder.is_relative_to(temporary) and folder.stat().st_dev == temporary.stat().st_dev:
            text = f"the temporary folder {temporary} is full; make room, or set TMPDIR to another folder"
        else:
            text = f"the disk that holds {folder} is full"
        super().__init__(text)


def cache_folder() -> Path:
    return platformdirs.user_cache_path("graphfix", appauthor=False)


def tells_of_no_room(message: str) -> bool:
    return any(words in message for words in _NO_ROOM)


@contextmanager
def named_if_full(folder: Path) -> Iterator[None]:
    """For work that writes to `folder`. Some writers fail with no cause, or leave a file that is cut short."""
    try:
        yield
    except DiskFull:
        raise
    except Exception as error:
        if (isinstance(error, OSError) and tells_of_no_room(str(error))) or _free(folder) < _NEXT_TO_NOTHING:
            raise DiskFull(folder) from error
        raise


def _free(folder: Path) -> int:
    return shutil.disk_usage(folder).free
