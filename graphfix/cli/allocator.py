"""Tunes the C allocator for work that makes and frees the same large arrays thousands of times."""

from __future__ import annotations

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_TOP_PAD = -1, -3, -2


def keep_freed_memory() -> None:
    """glibc gives each large block back to the kernel, and faulting it in again takes a third of a training step.

    This holds for the whole process, so only the command line calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((_M_TRIM_THRESHOLD, 2**30), (_M_MMAP_THRESHOLD, 2**25), (_M_TOP_PAD, 2**26)):
            ctypes.CDLL(None).mallopt(setting, value)
