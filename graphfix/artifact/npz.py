"""NPZ files of named arrays."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.ir.files import write_whole


def check_npz_name(path: Path) -> None:
    if path.suffix.lower() not in ("", ".npz"):
        raise GraphfixError(f"the outputs are saved as NumPy arrays, so -o takes an .npz file, not {path}")


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Uncompressed, which `rtvm` needs. Unlike `np.savez`, it takes an array named "file"."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, values in arrays.items():
            member = io.BytesIO()
            np.save(member, values, allow_pickle=False)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getvalue())
    write_whole(path, content.getvalue())


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by name, or that of an .npy file under the empty name."""
    try:
        stored = np.load(path)
        if isinstance(stored, np.ndarray):
            return {"": stored}
        with stored:
            return dict(stored)
    except OSError as error:
        raise GraphfixError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise GraphfixError(f"{path} is not a NumPy file of plain arrays, or is cut short") from error
