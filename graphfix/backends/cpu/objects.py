"""Has apache-tvm compile graphs of fixed shapes to objects that link on their own, and runs those objects."""

from __future__ import annotations

import ctypes
import json
import math
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from graphfix.backends.child_process import run_child
from graphfix.backends.cpu.hosts import LLVM_TARGETS, cxx_command
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError

_TIMEOUT = 1800.0
ALIGNMENT = 64
"""Of every pointer that a kernel takes."""


@dataclass(frozen=True)
class KernelCall:
    kernel: str
    inputs: list[int]
    outputs: list[int]
    """With its scratch memory."""


@dataclass(frozen=True)
class CompiledGraph:
    """Calls on numbered buffers. The first buffers are the graph's inputs."""

    sizes: list[int]
    calls: list[KernelCall]
    outputs: list[int]
    constants: dict[int, np.ndarray]

    @classmethod
    def read(cls, folder: Path, index: int) -> CompiledGraph:
        content = json.loads((folder / f"{index}.json").read_bytes())
        if "error" in content:
            raise Uncompilable(content["error"], index)
        with np.load(folder / f"{index}.npz") as stored:
            constants = {int(name): values for name, values in stored.items()}
        return cls(content["sizes"], [KernelCall(**call) for call in content["calls"]], content["outputs"], constants)


class Uncompilable(GraphfixError):
    def __init__(self, message: str, graph: int) -> None:
        super().__init__(message)
        self.graph = graph


@dataclass(frozen=True)
class Objects:
    graphs: list[CompiledGraph]
    files: dict[str, bytes]
    """By CPU. Empty if no graph needs a kernel."""
    results: list[list[np.ndarray]]
    """The bytes of each graph's outputs for its sample, from this computer's object."""
    why_not_run: str | None


def compile_objects(models: Sequence[onnx.ModelProto], samples: Sequence[Sequence[np.ndarray]], prefix: str) -> Objects:
    """Each kernel's symbol starts with `prefix`."""
    if not models:
        return Objects([], {}, [], None)
    with scratch_folder() as folder:
        for index, (model, sample) in enumerate(zip(models, samples, strict=True)):
            onnx.save(model, folder / f"{index}.onnx")
            np.savez(folder / f"{index}.sample.npz", *sample)
        _call("apache-tvm", "object_worker", "main", [prefix, str(len(models))], folder)
        graphs = [CompiledGraph.read(folder, index) for index in range(len(models))]
        files = {cpu: (folder / f"{cpu}.o").read_bytes() for cpu in LLVM_TARGETS if (folder / f"{cpu}.o").exists()}
        if why_not_run := _why_not_runnable():
            return Objects(graphs, files, [], why_not_run)
        if files:
            link = [*cxx_command("native"), "-shared", "-Wl,--no-undefined", f"{platform.machine()}.o", "-lm"]
            run_child("linking the CPU's kernels", [*link, "-o", "kernels.so"], folder, _TIMEOUT)
        _call("the CPU's kernels", "objects", "run_samples", [str(len(models))], folder)
        results = []
        for index in range(len(models)):
            with np.load(folder / f"{index}.sample.npz") as stored:
                results.append(list(stored.values()))
        return Objects(graphs, files, results, None)


def _why_not_runnable() -> str | None:
    if sys.platform != "linux" or platform.machine() not in LLVM_TARGETS:
        return "this computer is not Linux on x86-64 or AArch64"
    if platform.machine() == "x86_64" and "avx2" not in Path("/proc/cpuinfo").read_text("utf-8").split():
        return "this processor has no AVX2"
    try:
        cxx_command("native")
    except GraphfixError:
        return "there is no C++ compiler"
    return None


def _call(label: str, module: str, function: str, arguments: list[str], folder: Path) -> None:
    """In a child process, with this very copy of graphfix."""
    code = (
        f"import sys; sys.path.insert(0, sys.argv[1]); from {__package__}.{module} import {function}; "
        f"{function}(*sys.argv[2:])"
    )
    run_child(label, [sys.executable, "-P", "-c", code, str(Path(__file__).parents[3]), *arguments], folder, _TIMEOUT)


def run_samples(count: str) -> None:
    """Replaces each graph's sample in the current folder with its results."""
    folder = Path.cwd()
    for index in range(int(count)):
        graph = CompiledGraph.read(folder, index)
        buffers = list(map(_aligned, graph.sizes))
        with np.load(folder / f"{index}.sample.npz") as stored:
            for number, values in [*enumerate(stored.values()), *graph.constants.items()]:
                buffers[number][:] = np.frombuffer(values.tobytes(), np.uint8)
        for call in graph.calls:
            kernel = ctypes.CDLL(str(folder / "kernels.so"))[call.kernel]
            kernel(*(ctypes.c_void_p(buffers[number].ctypes.data) for number in call.inputs + call.outputs))
        np.savez(folder / f"{index}.sample.npz", *(buffers[number] for number in graph.outputs))


def _aligned(size: int) -> np.ndarray:
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def aligned_size(size: int) -> int:
    return math.ceil(size / ALIGNMENT) * ALIGNMENT
