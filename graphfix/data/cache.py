"""Keeps results between runs, under keys made of all that they depend on.

Nothing goes in from which a sample could be had. A value always passes through its bytes, so that a run which made it
goes on exactly as one which found it.
"""

from __future__ import annotations

import hashlib
import json
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version
from typing import Any, TypeVar

import numpy as np

from graphfix.data import full_disk
from graphfix.data.scratch import scratch_file

MOST_BYTES = 2 * 2**30
_LIBRARIES = "ai-edge-litert apache-tvm networkx numpy onnx onnx-graphsurgeon onnxruntime onnxsim pillow scipy"
_SEAL_BYTES = hashlib.sha256().digest_size
_Value = TypeVar("_Value")


def cache_folder() -> Path:
    return full_disk.cache_folder() / "phases"


def library_versions(*more: str) -> dict[str, str]:
    versions = {"python": python_version()}
    for name in [*_LIBRARIES.split(), *more]:
        with suppress(PackageNotFoundError):  # It may be installed under another name, as onnxruntime-gpu is.
            versions[name] = version(name)
    return versions


@dataclass(frozen=True)
class Cache:
    """One key. With none, results are not the same from run to run, or depend on code that is not graphfix's."""

    key: str | None = None
    is_kept: bool = False

    @classmethod
    def of_this_machine(cls, *, is_kept: bool) -> Cache:
        from threadpoolctl import threadpool_info

        # BLAS adds up in another order with other threads, and a fit carries the difference into the weights.
        threads = frozenset(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")
        return cls(_code_and_processor(), is_kept).under(threads)

    def under(self, *parts: object) -> Cache:
        """The key of what also depends on these: plain values, and dataclasses of such."""
        if self.key is None:
            return self
        return Cache(hashlib.sha256(json.dumps([self.key, parts], default=_plain).encode()).hexdigest(), self.is_kept)

    def get(self, make: Callable[[], _Value]) -> _Value:
        if self.key is None:
            return make()
        path = cache_folder() / self.key
        if not self.is_kept or (content := _read(path)) is None:
            content = pickle.dumps(make(), pickle.HIGHEST_PROTOCOL)
            if self.is_kept and len(content) < MOST_BYTES // 2:
                with suppress(OSError):  # A full or read-only disk only costs the next run its time.
                    _write(path, content)
        return pickle.loads(content)


@cache
def _code_and_processor() -> str:
    sources = b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
    machine = library_versions(), np.show_config("dicts")["SIMD Extensions"]
    return hashlib.sha256(sources + repr(machine).encode()).hexdigest()


def _plain(value: Any) -> object:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if hasattr(value, "tolist"):
        return value.tolist()
    return [type(value).__name__, vars(value)] if is_dataclass(value) else list(value)


def _seal(path: Path, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(path.name.encode())
    digest.update(content)
    return digest.digest()


def _read(path: Path) -> bytes | memoryview | None:
    try:
        stored = memoryview(path.read_bytes())
    except OSError:
        return None
    with suppress(OSError):
        path.touch()
    return stored[_SEAL_BYTES:] if stored[:_SEAL_BYTES] == _seal(path, stored[_SEAL_BYTES:]) else None


def _write(path: Path, content: bytes) -> None:
    """The entries that have gone unused the longest make room for it."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    room = MOST_BYTES - _SEAL_BYTES - len(content)
    for status, entry in sorted(((e.stat(), e) for e in path.parent.iterdir()), key=lambda e: -e[0].st_mtime_ns):
        if (room := room - status.st_size) < 0:
            entry.unlink(missing_ok=True)
    with scratch_file(path) as partial:
        with partial.open("wb") as file:
            file.writelines([_seal(path, content), content])
        partial.replace(path)
