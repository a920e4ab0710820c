"""Compiles the program that runs on a board, and says how to start it there."""

import os
import re
import shlex
import shutil
import struct
from dataclasses import dataclass, field
from pathlib import Path

from graphfix.backends.child_process import run_child
from graphfix.backends.cpu.hosts import cxx_command, machine_of, variables_for
from graphfix.board.protocol import MODEL_FILE, PROGRAM
from graphfix.data.scratch import scratch_folder
from graphfix.deploy.project import deploy
from graphfix.deploy.stored_build import DeployOptions
from graphfix.errors import GraphfixError, attempt_to

_SOURCES = Path(__file__).with_name("sources")
_COMPILE_SECONDS = 1800
_CAUSE = re.compile(r"graphfix: (?:.+\n?)+|^.*(?:error:|undefined reference|cannot find|wrong format).*", re.MULTILINE)
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
_LIBRARIES = {
    "driver": ("EthosNDriver", "--ethosn-dir", "Arm's Driver Library for the board, in include/ and lib/"),
    "tvm": ("tvm_runtime", "--tvm-dir", "TVM 0.18's source, with the board's runtime in build/ or lib/"),
}


@dataclass(frozen=True)
class ProgramOptions:
    """Each is the `graphfix board` flag of the same name."""

    runner: str = "driver"
    host: str = "aarch64"
    ethosn_dir: Path | None = None
    tvm_dir: Path | None = None
    device: str | None = None
    timeout: float | None = None
    launcher: str | None = None
    deploying: DeployOptions = field(default_factory=DeployOptions)

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0.001 <= self.timeout <= 2e6:
            raise GraphfixError(f"--timeout must be from 0.001 to 2,000,000 seconds, not {self.timeout:g}")
        self.command(0)

    def command(self, patience: int) -> str:
        """For the board's shell. Unless `patience` is 0, the program ends after so many seconds with no request."""
        try:
            launcher = shlex.split(self.launcher or "")
        except ValueError as error:
            raise GraphfixError(f"cannot read the command in --launcher: {error}") from error
        words = [f"./{PROGRAM}", str(patience), str(round(1000 * (self.timeout or 0))), self.device or ""]
        return shlex.join([*launcher, *words])


def check_tools(options: ProgramOptions) -> None:
    """What can be told before the long work."""
    cxx_command(options.host)
    if not shutil.which("cmake"):
        raise GraphfixError("the board's program needs CMake 3.16 or later; install cmake")
    if options.runner not in _LIBRARIES:
        return
    (name, flag, meaning), folder = _LIBRARIES[options.runner], _library_folder(options)
    if folder is None:
        return
    found = [path for part in ("lib", "build") for path in sorted(folder.glob(f"{part}/lib{name}.[sa]*"))]
    if not found:
        raise GraphfixError(f"{folder} has no lib{name}.so; {flag} takes {meaning}")
    for path in found:
        with attempt_to(f"read {path}"), path.open("rb") as file:
            magic, machine = struct.unpack("<4s14xH", file.read(20).ljust(20))
        cpu, wanted = _ELF_MACHINES.get(machine, "another CPU"), machine_of(options.host)
        if magic == b"\x7fELF" and cpu != wanted:
            raise GraphfixError(f"{path} is for {cpu}, and the board is {wanted}; {flag} takes {meaning}")


def _library_folder(options: ProgramOptions) -> Path | None:
    return options.tvm_dir if options.runner == "tvm" else options.ethosn_dir


def make_program(build: Path, options: ProgramOptions) -> tuple[dict[str, bytes], list[str]]:
    """The files for the board by name, and warnings."""
    with scratch_folder() as work:
        shutil.copytree(_SOURCES, source := work / "source", copy_function=shutil.copyfile)
        deployed = deploy(build, source / "library", "model", options.deploying)
        compiler = cxx_command(options.host)
        variables = {"CXX": " ".join(compiler), "CC": " ".join(map(_for_c, compiler))} | variables_for(options.host)
        configure = ["cmake", "-S", "source", "-B", "made", *_settings(options, compiler)]
        try:
            for command in (configure, ["cmake", "--build", "made", "-j", str(os.cpu_count() or 1)]):
                run_child("the compile of the board's program", command, work, _COMPILE_SECONDS, variables, _CAUSE)
        except GraphfixError as error:
            name, flag, meaning = _LIBRARIES.get(options.runner, ("", "", ""))
            if name and f"cannot find the library {name}" in str(error):
                raise GraphfixError(f"the compiler finds no lib{name}.so; give {flag}, with {meaning}") from None
            raise
        return {name: (work / "made" / name).read_bytes() for name in (PROGRAM, MODEL_FILE)}, deployed.warnings


def _for_c(word: str) -> str:
    """The C compiler that comes with a C++ one."""
    for ending, other in (("clang++", "clang"), ("g++", "gcc"), ("c++", "cc")):
        if not word.startswith("-") and ending in (name := Path(word).name):
            return str(Path(word).with_name(name.replace(ending, other)))
    return word


def _settings(options: ProgramOptions, compiler: list[str]) -> list[str]:
    settings = {"GRAPHFIX_NPU": options.runner, "CMAKE_BUILD_TYPE": "Release", "CMAKE_SKIP_RPATH": "ON"}
    if options.host != "native":
        settings |= {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": options.host}
    if sysroot := next((word for word in compiler if word.startswith("--sysroot=")), None):
        settings["CMAKE_SYSROOT"] = sysroot.partition("=")[2]
    folders = {"GRAPHFIX_ETHOSN_DIR": options.ethosn_dir, "GRAPHFIX_TVM_DIR": options.tvm_dir}
    settings |= {name: str(folder.absolute()) for name, folder in folders.items() if folder}
    return [f"-D{name}={value}" for name, value in settings.items()]
