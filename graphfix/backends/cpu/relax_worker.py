"""Compiles CPU stages to native libraries with the installed apache-tvm. Runs as a child process.

Usage: relax_worker.py TRIPLE COMPILER STEM..., in the build folder. For each stem it reads STEM.onnx, writes
STEM.so and prints a line of JSON. If STEM.check.npz holds inputs, it puts the library's outputs there.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


def compile_library(stem: str, triple: str, compiler: str) -> None:
    module = from_onnx(onnx.load(f"{stem}.onnx"))
    target = {"kind": "llvm", "mtriple": triple} if triple else {"kind": "llvm"}
    executable = tvm.compile(relax.transform.DecomposeOpsForInference()(module), tvm.target.Target(target))
    executable.export_library(f"{stem}.so", cc=compiler, options=["-s"])


def run_library(stem: str, exchange: Path) -> None:
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(Path(f"{stem}.so").absolute())), tvm.cpu())
    with np.load(exchange) as stored:
        results = machine["main"](*(tvm.runtime.tensor(stored[name]) for name in stored.files))
    np.savez(exchange, *(result.numpy() for result in ([results] if hasattr(results, "numpy") else results)))


def main(triple: str, compiler: str, *stems: str) -> None:
    for stem in stems:
        error = None
        try:
            compile_library(stem, triple, compiler)
            if (exchange := Path(f"{stem}.check.npz")).exists():
                run_library(stem, exchange)
        except Exception as failure:  # The importer raises anything, for operators that it lacks.
            error = str(failure).strip().rpartition("\n")[2][:300] or type(failure).__name__
        sys.stdout.write("\n" + json.dumps({"stem": stem, "error": error}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
