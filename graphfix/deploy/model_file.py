"""The .gfm file: a header, and parts that hold nothing but arrays."""

import struct
import zlib

import numpy as np

from graphfix.backends.cpu.objects import ALIGNMENT, aligned_size
from graphfix.deploy.definition import Part

FORMAT_VERSION = 1
_HEADER = (b"GRAPHFIX" + struct.pack("<I", FORMAT_VERSION)).ljust(ALIGNMENT, b"\0")


class Arrays:
    """One part. Equal arrays are stored once."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._size = 0

    def add(self, values: np.ndarray | bytes) -> int:
        """Its offset in the part."""
        content = values if isinstance(values, bytes) else values.tobytes()
        if content not in self._offsets:
            self._offsets[content] = self._size
            self._size += aligned_size(len(content))
        return self._offsets[content]

    def __bytes__(self) -> bytes:
        return b"".join(content.ljust(aligned_size(len(content)), b"\0") for content in self._offsets)


def join(*parts: Arrays) -> tuple[bytes, list[Part]]:
    contents, places, offset = list(map(bytes, parts)), [], len(_HEADER)
    for content in contents:
        places.append(Part(offset, len(content), zlib.crc32(content)))
        offset += len(content)
    return b"".join([_HEADER, *contents]), places
