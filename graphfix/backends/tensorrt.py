"""Builds a TensorRT engine with trtexec, where there is one: an engine works only on the GPU that built it."""

import os
import re
import shutil
from pathlib import Path

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.child_process import posix_command_line, run_child
from graphfix.backends.float16 import Float16Backend
from graphfix.errors import GraphfixError

_JETPACK_FOLDER = "/usr/src/tensorrt/bin"
_WORKSPACE_MIB = 1024


class TensorRtBackend(Float16Backend):
    name = "trtexec"

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        result = file.with_suffix(".engine")
        program = find_trtexec()
        if program is None:  # The command is for the Jetson's own shell.
            command = posix_command_line(["trtexec", *_arguments(destination / file.name)])
            return Compilation(result.name, "skipped", "this step did not run: there is no trtexec here", command)
        words = [str(Path(program).absolute()), *_arguments(Path(file.name))]
        banner = re.search(r"TensorRT v\d+", run_child("trtexec", words, file.parent, tools.timeout))
        name = f"trtexec, {banner[0]}" if banner else "trtexec"
        if not result.is_file():
            raise GraphfixError(f"trtexec exited 0, but wrote no {result.name}")
        return Compilation(result.name, "compiled", "for this machine's GPU", tool=name)


def find_trtexec() -> str | None:
    return shutil.which("trtexec", path=os.pathsep.join([*os.get_exec_path(), _JETPACK_FOLDER]))


def _arguments(model: Path) -> list[str]:
    engine = model.with_suffix(".engine")
    return [f"--onnx={model}", f"--saveEngine={engine}", "--explicitBatch", "--fp16", f"--workspace={_WORKSPACE_MIB}"]
