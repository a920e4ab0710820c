"""The toolchain for a board's CPU."""

import os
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


def cxx_command(host: str) -> list[str]:
    """The words that start the C++ compiler for `--host`. For this computer, CXX may name it."""
    if host == "aarch64":
        words, problem = [AARCH64_COMPILER], f"--host aarch64 needs the cross compiler {AARCH64_COMPILER}; install it"
    else:
        try:
            words = command_words(os.environ.get("CXX", "")) or ["c++"]
        except ValueError as error:
            raise GraphfixError(f"cannot read the command in CXX: {error}") from error
        problem = f"--sdk needs a C++ compiler, and there is no {words[0]}; install g++ or clang, or name one in CXX"
    if (program := shutil.which(words[0])) is None:
        raise GraphfixError(problem)
    return [str(Path(program).absolute()), *words[1:]]
