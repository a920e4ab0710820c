"""Writes outputs as TVM 0.18's rtvm does."""

import io
import warnings
import zipfile

import numpy as np


def rtvm_saves(path, arrays):
    """It appends, even under a name that is there, and marks int8 with a type that NumPy cannot read."""
    with zipfile.ZipFile(path, "a") as archive, warnings.catch_warnings(action="ignore"):
        for name, values in arrays.items():
            np.save(content := io.BytesIO(), values)
            archive.writestr(f"{name}.npy", content.getvalue().replace(b"'|i1'", b"'<?1'", 1))
    return path
