"""Works around TVM 0.18's `rtvm`, the program that runs a compiled stage on a board."""

import io
import json
import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphfix.errors import GraphfixError
from graphfix.ir.files import MAX_MODEL_BYTES, write_whole


def read_outputs(path: Path) -> tuple[dict[str, np.ndarray], int]:
    """The newest array under each name, and how many runs the file holds: rtvm appends to one that exists."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            members = [archive.getinfo(name) for name in dict.fromkeys(names)]  # It gives the last of a name.
            if (size := sum(member.file_size for member in members)) > MAX_MODEL_BYTES:
                raise GraphfixError(f"{path} unpacks to {size:,} bytes; the limit is {MAX_MODEL_BYTES:,}")
            arrays = {member.filename.removesuffix(".npy"): _array(archive.read(member)) for member in members}
    except OSError as error:
        raise GraphfixError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise GraphfixError(f"{path} is not an .npz file of plain arrays, or is cut short") from error
    if not arrays:
        raise GraphfixError(f"{path} holds no arrays")
    return arrays, names.count(names[-1])


def _array(content: bytes) -> np.ndarray:
    # rtvm's writer has no letter for int8, and puts a question mark that NumPy refuses.
    return np.lib.format.read_array(io.BytesIO(content.replace(b"{'descr': '<?1'", b"{'descr': '|i1'", 1)))


def finish_archive(archive: Path, stamp: Mapping[str, Any]) -> None:
    """Edit tvmc's .tar so that its graph ends with `stamp`, and rtvm saves all its outputs, as output_0, output_1...

    rtvm finds outputs by the name of their node, so of an NPU function's several it would save only the last.
    """
    with tarfile.open(archive) as tar:
        files = {member.name: (member, stream.read()) for member in tar if (stream := tar.extractfile(member))}
    graph = json.loads(files["mod.json"][1])
    if len(graph.get("heads", ())) > 1:
        add_output_names(graph)
    files["mod.json"] = files["mod.json"][0], json.dumps({**graph, **stamp}, indent=2).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for member, content in files.values():
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    write_whole(archive, packed.getvalue())


def add_output_names(graph: dict[str, Any]) -> None:
    graph["heads"] = [_add_alias(graph, head, f"output_{index}") for index, head in enumerate(graph["heads"])]


def _add_alias(graph: dict[str, Any], output: list[int], name: str) -> list[int]:
    """A `__nop` node on the same storage, which is how TVM itself writes a reshape. It runs and copies nothing."""
    rows = graph["node_row_ptr"]
    for _, by_tensor in graph["attrs"].values():
        by_tensor.append(by_tensor[rows[output[0]] + output[1]])
    rows.append(rows[-1] + 1)
    attributes = {"func_name": "__nop", "num_inputs": "1", "num_outputs": "1", "flatten_data": "0"}
    graph["nodes"].append({"op": "tvm_op", "name": name, "attrs": attributes, "inputs": [output]})
    return [len(graph["nodes"]) - 1, 0, 0]
