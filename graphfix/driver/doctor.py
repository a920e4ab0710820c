"""Finds the user's compilers, and saves what their toolchain takes."""

import importlib.util
import shutil
from dataclasses import dataclass
from pathlib import Path

from graphfix.backends.child_process import command_line
from graphfix.backends.cpu.hosts import cxx_command
from graphfix.backends.tensorrt import find_trtexec
from graphfix.config.toolchain import ToolchainProfile
from graphfix.errors import GraphfixError


@dataclass(frozen=True)
class Program:
    name: str
    found: str | None
    use: str


def programs() -> list[Program]:
    return [
        Program("C++ compiler", _cxx("native"), "--sdk"),
        Program("Cross compiler", _cxx("aarch64"), "--host aarch64"),
        Program("CMake", shutil.which("cmake"), "a deployed library"),
        Program("Vela", "installed" if importlib.util.find_spec("ethosu") else None, "the Ethos-U"),
        Program("trtexec", find_trtexec(), "the Jetson"),
    ]


def _cxx(host: str) -> str | None:
    try:
        return command_line(cxx_command(host))
    except GraphfixError:
        return None


def check_output(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise GraphfixError(f"cannot write {path}: it must be a file in a folder that exists")
    try:
        if path.exists():
            ToolchainProfile.read(path)
    except GraphfixError as error:
        raise GraphfixError(f"{path} exists, and is no profile that this graphfix reads; choose another -o") from error
