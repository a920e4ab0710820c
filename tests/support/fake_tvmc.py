"""Stand-ins for tvmc, as shell scripts, which start far faster than Python."""

import io
import json
import math
import shlex
import struct
import tarfile
import tempfile
from pathlib import Path

from graphfix.backends.ethos_n.support_library import Compiled
from graphfix.backends.ethos_n.tvm_module import archive

NPU_FUNCTION = "tvmgen_default_ethos_n_main_0"


def script(folder, body, name="tvmc"):
    path = folder / name
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def compiling_to(folder, *functions, name="tvmc", command_stream=(3, 1)):
    """One that writes an archive whose graph calls these functions, and logs its arguments to arguments.txt."""
    nodes = [{"op": "null"}, *({"op": "tvm_op", "attrs": {"func_name": function}} for function in functions)]
    files = {"mod.json": json.dumps({"nodes": nodes}).encode(), "mod.so": _module(command_stream)}
    with tarfile.open(folder / "result.tar", "w") as packed:
        for file, content in files.items():
            member = tarfile.TarInfo(file)
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))
    log, result = (shlex.quote(str(folder / file)) for file in ("arguments.txt", "result.tar"))
    version = '[ "$1" = --version ] && echo 0.18.0 && exit\n'
    return script(folder, version + f'echo "$TOPHUB_LOCATION $*" > {log}\ncp {result} "$4"', name)


def _module(command_stream):
    """With the start of a compiled network whose command stream has this version, or with no network."""
    if command_stream is None:
        return b"ELF"
    commands = b"ENCS" + struct.pack("<3I", *command_stream, 0)
    network = b"ENCN" + struct.pack("<5I", 1, 0, 0, 0, len(commands)) + commands
    return b"ELF" + struct.pack("<Q", len(network)) + network


def whole_archive(graph, path, command_stream=(3, 1), stamp=None):
    """One that `deploy` can read, around a network that holds nothing but its version."""
    sizes = [[math.prod(tensor.shape) for tensor in side] for side in (graph.inputs, graph.outputs)]
    network = _module(command_stream)[len(b"ELF") + 8 :]
    compiled = Compiled(network, *(list(range(len(side))) for side in sizes), *sizes, {})
    with tempfile.TemporaryDirectory() as folder:
        path.write_bytes(archive(graph, compiled, stamp or {}, "native", Path(folder)))
    return path


def compiling_whole(graph, folder, command_stream=(3, 1)):
    """A tvmc that writes such an archive."""
    tvmc = compiling_to(folder, name=f"tvmc-{command_stream[0]}")
    whole_archive(graph, folder / "result.tar", command_stream)
    return tvmc
