"""Compiles a TFLite stage with the user's Ethos-N tvmc, and reads back what was really offloaded."""

import json
import os
import re
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from graphfix.backends.base import Compilation, CompilerFault, Toolchain
from graphfix.backends.child_process import command_line, command_words, run_child
from graphfix.backends.cpu.hosts import AARCH64_TRIPLE, aarch64_words, host_in_words
from graphfix.backends.ethos_n.compiled_network import driver_release, network_in
from graphfix.backends.ethos_n.relowering import compiled_somehow
from graphfix.backends.ethos_n.stripe_config import stripe_config
from graphfix.backends.ethos_n.tvm_module import is_this_stage, read_module, stamp_of
from graphfix.backends.ethos_n.variant import DRIVERS, Variant
from graphfix.backends.rtvm import finish_archive
from graphfix.backends.tflite.graph import Graph
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError


@dataclass(frozen=True)
class Offload:
    npu_functions: int
    cpu_kernels: list[str]


def find_tvmc(command: str | None) -> list[str] | None:
    """The words of `command`, or else of GRAPHFIX_TVMC, with paths made absolute. None if neither is set."""
    command = command or os.environ.get("GRAPHFIX_TVMC", "").strip()
    if not command:
        return None
    try:
        words = [command] if Path(command).is_file() else command_words(command)
    except (ValueError, OSError) as error:
        raise GraphfixError(f"cannot read the tvmc command {command!r}: {error}") from error
    if not words:
        raise GraphfixError("the tvmc command is empty")
    program = shutil.which(Path(words[0]).expanduser() if "~" in words[0] else words[0])
    if program is None:
        raise GraphfixError(f"the tvmc command {words[0]!r} does not exist, or is not executable")
    # It runs inside the build folder. Links stay unresolved, or a venv's python would lose its venv.
    return [str(Path(program).absolute()), *(str(Path(w).absolute()) if Path(w).is_file() else w for w in words[1:])]


def tvmc_arguments(source: str, result: str, npu: Mapping[str, str], host: str) -> list[str]:
    arguments = ["compile", source, "-o", result, "--target", "ethos-n,llvm"]
    for key, value in npu.items():
        arguments += [f"--target-ethos-n-{key}", value]
    if host == "aarch64":
        arguments += ["--target-llvm-mtriple", AARCH64_TRIPLE, "--target-llvm-mattr", "+neon"]
        compiler, *flags = aarch64_words()
        arguments += ["--cross-compiler", compiler, *([f"--cross-compiler-options={' '.join(flags)}"] if flags else [])]
    return arguments


def compile_stage(source: Path, destination: Path, npu: Mapping[str, str], tools: Toolchain) -> Compilation:
    """Writes the .tar beside `source`. Fails unless the whole stage became one NPU function, as planned."""
    result, tvmc, host = source.with_suffix(".tar"), find_tvmc(tools.tvmc), tools.host
    if tvmc is None:
        arguments = tvmc_arguments(str(destination / source.name), str(destination / result.name), npu, host)
        by_hand = command_line(["tvmc", *arguments], {"TOPHUB_LOCATION": "NONE"})
        return Compilation(
            result.name, "skipped", "this step did not run: no --tvmc or GRAPHFIX_TVMC, and no --sdk", by_hand
        )
    compiler = _name_and_version(tuple(tvmc), tools.timeout)
    command = [*tvmc, *tvmc_arguments(source.name, result.name, npu, host)]
    graph = Graph.read(source.read_bytes(), str(source))

    def compile_graph(written: Graph) -> bool:
        if written is graph:
            return _compile(command, source, graph, npu, tools.timeout)
        with scratch_folder() as folder:
            (folder / source.name).write_bytes(written.to_bytes())
            is_read = _compile(command, folder / source.name, written, npu, tools.timeout)
            shutil.copyfile(folder / result.name, result)
        return is_read

    is_read_back, relowered = compiled_somehow(graph, compile_graph)
    finish_archive(result, stamp_of(source, npu))
    board, found = host_in_words(host), read_driver(result)
    detail = f"1 Ethos-N function and no CPU kernel, for {board}, by driver stack {found or 'of an unknown release'}"
    detail += ", and read back" if is_read_back else ", but NOT read back"
    warnings = _driver_warnings(tools.driver, found)
    return Compilation(
        result.name, "compiled", detail, driver=found, warnings=warnings, tool=compiler, relowered=relowered
    )


def _compile(command: list[str], source: Path, graph: Graph, npu: Mapping[str, str], timeout: float) -> bool:
    """Whether the result could be read back."""
    try:
        with stripe_config(Variant.from_settings(npu)) as variables:
            run_child("tvmc", command, source.parent, timeout, variables=variables)
    except GraphfixError as error:
        if "Ethos-N compiler failed to compile network" in str(error):
            raise CompilerFault(str(error)) from error
        raise
    result = source.with_suffix(".tar")
    offload = read_offload(result)
    if offload.npu_functions != 1 or offload.cpu_kernels:
        kernels = f" ({', '.join(offload.cpu_kernels[:3])})" if offload.cpu_kernels else ""
        raise GraphfixError(
            f"tvmc compiled {source.name} to {offload.npu_functions} NPU functions and {len(offload.cpu_kernels)} "
            f"CPU kernels{kernels}, but the plan was one NPU function; does --driver match its driver stack?"
        )
    try:
        module = read_module(result, graph)
    except GraphfixError:  # A vendor's fork may pack it in another way.
        return False
    return is_this_stage(module, graph, npu, source.name)


@cache
def _name_and_version(tvmc: tuple[str, ...], timeout: float) -> str:
    """A vendor's wrapper may not pass `--version` on."""
    with scratch_folder() as folder, suppress(GraphfixError):
        if found := re.search(r"^\d\S*$", run_child("tvmc", [*tvmc, "--version"], folder, timeout), re.MULTILINE):
            return f"tvmc {found[0]}"
    return "tvmc"


def read_driver(archive: Path) -> str | None:
    with tarfile.open(archive) as tar:
        module = tar.extractfile("mod.so") if "mod.so" in tar.getnames() else None
        network = network_in(module.read()) if module else None
    return driver_release(network) if network else None


def _driver_warnings(chosen: str, found: str | None) -> list[str]:
    """A build for one driver is also checked against each later one."""
    checked = tuple(release for release in DRIVERS if release >= chosen) or DRIVERS
    if found is not None and found.endswith(checked):
        return []
    used = f"driver stack {found}" if found else "a driver stack that graphfix cannot identify"
    return [
        f"tvmc compiled with {used}, and builds for --driver {chosen} are checked against {' and '.join(checked)} "
        "only; check this one on the board with `graphfix selftest`"
    ]


def read_offload(archive: Path) -> Offload:
    """tvmc exits 0 when it falls back to the CPU, so only the compiled graph tells."""
    try:
        with tarfile.open(archive) as tar:
            nodes = json.load(tar.extractfile("mod.json"))["nodes"]  # type: ignore[arg-type]
        calls = [node["attrs"]["func_name"] for node in nodes if node["op"] == "tvm_op"]
    except (OSError, tarfile.TarError, KeyError, ValueError) as error:
        raise GraphfixError(f"tvmc exited 0, but {archive.name} is missing or holds no compiled graph") from error
    on_npu = [name for name in calls if "ethos_n_main_" in name]
    return Offload(len(on_npu), [name for name in calls if name not in on_npu and name != "__nop"])
