"""Read ready input tensors from a .npy or .npz file, one sample at a time."""

import shutil
import threading
import weakref
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from graphfix.data.full_disk import named_if_full
from graphfix.data.inputs import Feeds, InputSpec
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError

NPY_READING = threading.Lock()
"""NumPy reads a header with `ast`, which fails before Python 3.11.8 if two threads are in it (CPython gh-106905)."""


class ArrayFile:
    """Samples along axis 0. Arrays are mapped afresh for each read, so none stays in memory."""

    def __init__(self, path: Path, inputs: Sequence[InputSpec]) -> None:
        self._path = path
        self._inputs = inputs
        try:
            self._files = self._unpack() if path.suffix.lower() == ".npz" else self._single_array()
            counts = {spec.name: len(self._samples(spec)) for spec in inputs}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise GraphfixError(f"Cannot read {path} as NumPy arrays of numbers: {error}") from error
        if len(set(counts.values())) > 1:
            raise GraphfixError(f"The arrays in {path} hold different numbers of samples: {counts}.")
        self.count = min(counts.values(), default=0)
        if not self.count:
            raise GraphfixError(f"{path} holds no samples.")

    def read(self, index: int) -> Feeds:
        return {spec.name: self._tensor(spec, index) for spec in self._inputs}

    def warnings(self) -> list[str]:
        return [
            f"{self._path} holds uint8 values for the float input {spec.name!r}. They are used as they are: "
            "--scale, --mean and --std apply only to images."
            for spec in self._inputs
            if self._samples(spec).dtype == np.uint8 and np.dtype(spec.dtype).kind == "f"
        ]

    def _single_array(self) -> dict[str, Path]:
        if len(self._inputs) != 1:
            raise GraphfixError(
                f"{self._path} holds one array, but the model has {len(self._inputs)} inputs. "
                f"Use a .npz file with the keys {[spec.name for spec in self._inputs]}."
            )
        return {self._inputs[0].name: self._path}

    def _unpack(self) -> dict[str, Path]:
        """An array inside a zip cannot be mapped, so each is streamed to a temporary file."""
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        folder = cleanup.enter_context(scratch_folder())
        names = [spec.name for spec in self._inputs]
        files = {name: folder / f"{number}.npy" for number, name in enumerate(names)}
        with zipfile.ZipFile(self._path) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            if len(members) == len(names) == 1:
                members = dict(zip(names, members.values(), strict=True))
            if missing := [name for name in names if name not in members]:
                raise GraphfixError(
                    f"{self._path} has no array for the inputs {missing}. Its keys are {list(members)}."
                )
            for name, file in files.items():
                with named_if_full(folder), archive.open(members[name]) as packed, file.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
        return files

    def _samples(self, spec: InputSpec) -> np.ndarray:
        with NPY_READING:
            array = open_memmap(self._files[spec.name], mode="r")
        if array.dtype.kind not in "biuf":
            raise GraphfixError(f"{self._path} holds {array.dtype} values for {spec.name!r}, not real numbers.")
        has_batch = bool(spec.layout) or spec.shape[:1] == (1,)
        accepted = [spec.shape, spec.shape[1:], (1, *spec.shape[1:])] if has_batch else [spec.shape]
        if array.ndim and array.shape[1:] in accepted:
            return array
        if array.shape in accepted:
            return array[None]
        if array.ndim and array.shape[1:] == spec.shape[1:] and spec.shape and not len(array) % (spec.shape[0] or 1):
            return array.reshape(-1, *spec.shape)  # Batches, one after another.
        wanted = ", ".join(map(str, ["N", *(spec.shape[1:] if has_batch else spec.shape)]))
        raise GraphfixError(
            f"{self._path} has shape {list(array.shape)}, but input {spec.describe()} "
            f"needs [{wanted}], with samples along the first axis."
        )

    def _tensor(self, spec: InputSpec, index: int) -> np.ndarray:
        stored = np.broadcast_to(self._samples(spec)[index], spec.shape)
        where = f"Sample {index} of {self._path}"
        if not np.isfinite(stored).all():
            raise GraphfixError(f"{where} has NaN or infinite values for input {spec.name!r}.")
        with np.errstate(over="ignore", invalid="ignore"):
            tensor = np.array(stored, spec.dtype, order="C")
        if not (np.isfinite(tensor).all() if tensor.dtype.kind == "f" else np.array_equal(tensor, stored)):
            raise GraphfixError(f"{where} has values that do not fit input {spec.describe()}.")
        return tensor


def names_in(path: Path) -> list[str]:
    """The keys of a .npz file. Empty for any other."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist()]


def middle(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The edges of a letterboxed image are blank."""
    starts = [(whole - size) // 2 for whole, size in zip(values.shape, shape, strict=True)]
    return values[tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]
