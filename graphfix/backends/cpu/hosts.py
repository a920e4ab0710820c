"""The toolchain for a board's CPU."""

import os
import platform
import shutil
from pathlib import Path

from graphfix.backends.child_process import command_words
from graphfix.errors import GraphfixError

AARCH64_COMPILER = "aarch64-linux-gnu-g++"
AARCH64_TRIPLE = "aarch64-linux-gnu"
LLVM_TARGETS = {
    "x86_64": {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "x86-64-v3"},
    "aarch64": {"kind": "llvm", "mtriple": AARCH64_TRIPLE, "mattr": ["+neon"]},
}
"""The CPUs that a deployed library has kernels for."""


def machine_of(host: str) -> str:
    """As `uname -m` calls it."""
    return platform.machine() if host == "native" else host


def host_in_words(host: str) -> str:
    """For a file that holds a CPU's code."""
    if machine_of(host) == "aarch64":
        return "aarch64"
    return f"this {platform.machine()} computer (a board's rtvm needs --host aarch64)"


def aarch64_words() -> list[str]:
    """That of a board's SDK, if its script has put one in CXX, as Yocto's does."""
    words = _given()
    return words if _is_for_a_board(words) else [AARCH64_COMPILER]


def variables_for(host: str) -> dict[str, str]:
    """For CMake's environment. Like its CXX, a board SDK's other settings are not for this computer."""
    is_foreign = host == "native" and _is_for_a_board(_given())
    return dict.fromkeys(("CMAKE_TOOLCHAIN_FILE", "CFLAGS", "CXXFLAGS", "LDFLAGS") if is_foreign else (), "")


def _given() -> list[str]:
    try:
        return command_words(os.environ.get("CXX", ""))
    except ValueError as error:
        raise GraphfixError(f"cannot read the command in CXX: {error}") from error


def _is_for_a_board(words: list[str]) -> bool:
    """As in aarch64-poky-linux-g++, or in clang's --target=aarch64-linux-gnu."""
    is_aarch64 = any(Path(word.removeprefix("--target=")).name.startswith("aarch64-") for word in words)
    return is_aarch64 and (platform.machine() != "aarch64" or any(word.startswith("--sysroot") for word in words))


def cxx_command(host: str) -> list[str]:
    """The words that start the C++ compiler for `--host`. CXX names that of whichever CPU it compiles for."""
    if host == "aarch64":
        words = aarch64_words()
        problem = f"--host aarch64 needs the cross compiler {words[0]}; install it, or set CXX to your board's"
    else:
        words = ["c++"] if _is_for_a_board(_given()) else _given() or ["c++"]
        problem = f"--sdk needs a C++ compiler, and there is no {words[0]}; install g++ or clang, or name one in CXX"
    if (program := shutil.which(words[0])) is None:
        raise GraphfixError(problem)
    return [str(Path(program).absolute()), *words[1:]]
