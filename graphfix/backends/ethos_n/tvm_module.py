"""Packs a compiled network as tvmc does, for the runtime of TVM 0.18 and its `rtvm`, and unpacks one.

The formats are those of its `ethosn_runtime.cc`, `library_module.cc`, `graph_executor.h` and `file_utils.cc`.
"""

import hashlib
import io
import json
import math
import struct
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphfix.backends.board import CompiledStage
from graphfix.backends.child_process import run_child
from graphfix.backends.cpu.hosts import cxx_command
from graphfix.backends.ethos_n.read_back import was_read_back
from graphfix.backends.ethos_n.support_library import Compiled
from graphfix.backends.ethos_n.variant import Variant
from graphfix.backends.rtvm import add_output_names
from graphfix.backends.tflite.graph import Graph
from graphfix.errors import GraphfixError

_FUNCTION = "tvmgen_default_ethos_n_main_0"
_NO_PARAMETERS = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 0, 0)
_LINK_SECONDS = 300
_ASSEMBLY = """\
    .section .rodata
    .global __tvm_dev_mblob
    .type __tvm_dev_mblob, %object
    .balign 16
__tvm_dev_mblob:
    .incbin "blob.bin"
    .size __tvm_dev_mblob, . - __tvm_dev_mblob
    .section .note.GNU-stack, "", %progbits
"""


def stamp_of(source: Path, settings: Mapping[str, str]) -> dict[str, Any]:
    """For the end of mod.json, where TVM stops reading: a checksum of the stage and of the NPU's variant."""
    digest = hashlib.sha256(source.read_bytes() + json.dumps(dict(settings), sort_keys=True).encode())
    return {"metadata": {"graphfix_stage_sha256": digest.hexdigest()}}


def archive(graph: Graph, compiled: Compiled, stamp: Mapping[str, Any], host: str, folder: Path) -> bytes:
    """A .tar of mod.so, mod.json and mod.params. Works in `folder`."""
    (folder / "blob.bin").write_bytes(_blob(compiled))
    (folder / "mod.s").write_text(_ASSEMBLY, "ascii")
    command = [*cxx_command(host), "-shared", "-nostdlib", "mod.s", "-o", "mod.so"]
    run_child("the C++ compiler", command, folder, _LINK_SECONDS)
    files = {
        "mod.so": (folder / "mod.so").read_bytes(),
        "mod.json": _graph_json(graph, stamp),
        "mod.params": _NO_PARAMETERS,
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _sized(content: bytes) -> bytes:
    return struct.pack("<Q", len(content)) + content


def _blob(compiled: Compiled) -> bytes:
    """One module, with one function."""
    one = struct.pack("<Q", 1)
    parts = [one, _sized(b"ethos-n"), one, _sized(_FUNCTION.encode()), _sized(compiled.content)]
    for ports, sizes in ((compiled.input_ports, compiled.input_sizes), (compiled.output_ports, compiled.output_sizes)):
        parts.append(struct.pack(f"<Q{2 * len(ports)}I", len(ports), *ports, *sizes))
    return _sized(b"".join(parts))


def _graph_json(graph: Graph, stamp: Mapping[str, Any]) -> bytes:
    inputs, outputs = range(len(graph.inputs)), range(len(graph.outputs))
    counts = {"num_inputs": str(len(inputs)), "num_outputs": str(len(outputs))}
    call = {
        "op": "tvm_op",
        "name": _FUNCTION,
        "attrs": {"func_name": _FUNCTION, "flatten_data": "0", **counts},
        "inputs": [[index, 0, 0] for index in inputs],
    }
    shapes = [tensor.shape for tensor in [*graph.inputs, *graph.outputs]]
    content = {
        "nodes": [*({"op": "null", "name": f"input_{index}", "inputs": []} for index in inputs), call],
        "arg_nodes": list(inputs),
        "heads": [[len(inputs), index, 0] for index in outputs],
        "attrs": {
            "dltype": ["list_str", ["int8"] * len(shapes)],
            "device_index": ["list_int", [1] * len(shapes)],
            "storage_id": ["list_int", list(range(len(shapes)))],
            "shape": ["list_shape", shapes],
        },
        "node_row_ptr": [*range(len(inputs) + 1), len(shapes)],
    }
    add_output_names(content)
    return json.dumps({**content, **stamp}, indent=2).encode()


def is_this_stage(compiled: CompiledStage, graph: Graph, settings: Mapping[str, str], name: str) -> bool:
    """False if it cannot be read. Raises `Miscompiled` if it is another network, or for another NPU."""
    ports = compiled.input_buffers, compiled.output_buffers
    return was_read_back(graph, compiled.network_bytes, *ports, Variant.from_settings(settings), name)


def read_module(path: Path, graph: Graph) -> CompiledStage:
    """The .tar that either compiler made of this stage."""
    try:
        with tarfile.open(path) as tar:
            files = {
                member.name.removeprefix("./"): stream.read() for member in tar if (stream := tar.extractfile(member))
            }
        return _unpack(files["mod.so"], json.loads(files["mod.json"]), graph)
    except (OSError, EOFError, tarfile.TarError, struct.error, LookupError, TypeError, ValueError) as error:
        raise GraphfixError(
            f"{path} is damaged, or is not one Ethos-N function for this stage ({error}); run `graphfix compile` again"
        ) from error


def _unpack(library: bytes, executor: dict[str, Any], graph: Graph) -> CompiledStage:
    nodes = executor["nodes"]
    calls = [node for node in nodes if node["op"] == "tvm_op" and node["attrs"]["func_name"] != "__nop"]
    if len(calls) != 1:
        raise ValueError(f"it calls {len(calls)} functions")

    def source(entry: list[int]) -> tuple[dict[str, Any], int]:
        for _ in nodes:
            if nodes[entry[0]].get("attrs", {}).get("func_name") == "__nop":
                entry = nodes[entry[0]]["inputs"][0]
        return nodes[entry[0]], entry[1]

    results = [source(head)[1] for head in executor["heads"]]
    arguments = (
        [int(source(entry)[0]["name"].removeprefix("input_")) for entry in calls[0]["inputs"]],
        [results.index(index) for index in range(len(results))],
    )
    function = calls[0]["attrs"]["func_name"]
    header = struct.pack("<Q", 1) + _sized(function.encode())
    start = library.index(_sized(b"ethos-n") + header) + len(_sized(b"ethos-n"))
    first = start + len(header) + 8
    position = last = first + struct.unpack_from("<Q", library, first - 8)[0]
    buffers = []
    for ports, tensors in zip(arguments, (graph.inputs, graph.outputs), strict=True):
        count, *numbers = struct.unpack_from(f"<Q{2 * len(tensors)}I", library, position)
        buffers.append([ports[index] for index in numbers[: len(tensors)]])
        if count != len(tensors) or numbers[count:] != [math.prod(tensors[port].shape) for port in buffers[-1]]:
            raise ValueError("its buffers have other sizes")
        position += 8 + 8 * count
    stamp = {key: value for key, value in executor.items() if key == "metadata"}
    content, network = library[start:position], range(first - start, last - start)
    return CompiledStage(content, function, network, *arguments, buffers[0], buffers[1], stamp)
