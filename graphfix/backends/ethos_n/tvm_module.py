"""Packs a compiled network as tvmc does, for the runtime of TVM 0.18 and its `rtvm`.

The formats are those of its `ethosn_runtime.cc`, `library_module.cc`, `graph_executor.h` and `file_utils.cc`.
"""

from __future__ import annotations

import io
import json
import struct
import tarfile
from pathlib import Path

from graphfix.backends.child_process import run_child
from graphfix.backends.cpu.hosts import cxx_command
from graphfix.backends.ethos_n.rtvm import add_output_names
from graphfix.backends.ethos_n.support_library import Compiled
from graphfix.backends.tflite.graph import Graph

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


def archive(graph: Graph, compiled: Compiled, host: str, folder: Path) -> bytes:
    """A .tar of mod.so, mod.json and mod.params. Works in `folder`."""
    (folder / "blob.bin").write_bytes(_blob(compiled))
    (folder / "mod.s").write_text(_ASSEMBLY, "ascii")
    command = [*cxx_command(host), "-shared", "-nostdlib", "mod.s", "-o", "mod.so"]
    run_child("the C++ compiler", command, folder, _LINK_SECONDS)
    files = {"mod.so": (folder / "mod.so").read_bytes(), "mod.json": _graph_json(graph), "mod.params": _NO_PARAMETERS}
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


def _graph_json(graph: Graph) -> bytes:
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
    return json.dumps(content, indent=2).encode()
