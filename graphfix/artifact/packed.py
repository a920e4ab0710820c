"""`weights.packed`: every convolution's weights, at the bits that they really have."""

import io
import json
import lzma
import math
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphfix.backends.base import StoredWeights
from graphfix.errors import GraphfixError
from graphfix.ir.files import MAX_MODEL_BYTES, write_whole

FILE_NAME = "weights.packed"
FORMAT = "graphfix-weights"
FORMAT_VERSION = 1


def write_packed(path: Path, weights: Sequence[StoredWeights]) -> None:
    layers = [[each.name, each.bits, len(each.scales), *each.steps.shape] for each in weights]
    scales = np.concatenate([each.scales for each in weights]).astype("<f4")
    members = {
        "index.json": json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, "layers": layers}).encode(),
        "steps": b"".join(_pack(each.steps, each.bits) for each in weights),
        "scales": scales.view(np.uint8).reshape(-1, 4).T.tobytes(),  # Byte by byte, which compresses far better.
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_LZMA)
    write_whole(path, content.getvalue())


def load_weights(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Exactly the weights of a build's TFLite files, in their order, as float32 [outputs, inputs, height, width]."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MAX_MODEL_BYTES:
                raise GraphfixError(f"{path} unpacks to {size:,} bytes; the limit is {MAX_MODEL_BYTES:,}")
            index = json.loads(archive.read("index.json"))
            if (index["format"], version := index["format_version"]) != (FORMAT, FORMAT_VERSION):
                raise GraphfixError(f"{path} has format version {version}; this graphfix reads {FORMAT_VERSION}")
            steps, planes = io.BytesIO(archive.read("steps")), np.frombuffer(archive.read("scales"), np.uint8)
        scales, weights = io.BytesIO(planes.reshape(4, -1).T.tobytes()), {}
        for name, bits, scale_count, *shape in index["layers"]:
            own = np.frombuffer(scales.read(4 * scale_count), "<f4").reshape(scale_count, 1, 1, 1)
            weights[name] = _unpack(steps, bits, math.prod(shape)).reshape(shape) * own
    except OSError as error:
        raise GraphfixError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, lzma.LZMAError, EOFError, KeyError, TypeError, ValueError) as error:
        raise GraphfixError(f"{path} is not a file of packed weights, or is damaged") from error
    return weights


def _pack(steps: np.ndarray, bits: int) -> bytes:
    """Two's complement, the highest bit first, and zeros up to a whole byte."""
    return np.packbits(np.unpackbits(steps.reshape(-1, 1).view(np.uint8), axis=1)[:, 8 - bits :]).tobytes()


def _unpack(stream: io.BytesIO, bits: int, count: int) -> np.ndarray:
    digits = np.unpackbits(np.frombuffer(stream.read(-(-count * bits // 8)), np.uint8))[: count * bits]
    return np.packbits(digits.reshape(count, bits), axis=1).view(np.int8) >> (8 - bits)
