"""`manifest.json`: what a build holds, and how to run it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from graphfix.artifact.migration import from_its_report
from graphfix.backends.base import Backend, Toolchain
from graphfix.backends.board import BoardBackend
from graphfix.backends.ports import PortEntry, StageEntry, TensorEntry
from graphfix.backends.registry import stored_backend
from graphfix.config.json_file import Format, restored
from graphfix.config.toolchain import refuse_both_routes
from graphfix.data.colours import Colours
from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError
from graphfix.evaluate.task import Task

FILE_NAME = "manifest.json"
_FORMAT = Format("graphfix-build", "the manifest of a graphfix build")


@dataclass(frozen=True)
class Manifest:
    graphfix_version: str
    source: dict[str, str]
    target: str
    options: dict[str, Any]
    preprocessing: dict[str, Any] | None
    """None if it is not known, as for arrays."""
    metadata: dict[str, str]
    inputs: list[TensorEntry]
    outputs: list[TensorEntry]
    stages: list[StageEntry]
    files: list[str]
    """All that graphfix wrote. A rebuild replaces these and keeps any others."""
    backend: dict[str, Any] = field(default_factory=dict)
    """Its `name` and `settings`."""
    status: str = "unmeasured"
    verdict: str = ""
    task: Task | None = None
    states: dict[str, str] = field(default_factory=dict)
    """For each recurrent input, the output that feeds it."""
    camera: Colours | None = None
    """If the NPU takes NV12 frames, their colours. The first stage makes such a frame from the model's input."""
    sample: Literal["generated", "named", "calibration"] = "calibration"
    """Where the stored sample came from."""
    estimated_cycles: int | None = None
    asked: dict[str, Any] = field(default_factory=dict)
    calibration: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    compiled_by: dict[str, str | None] | None = None
    """The `name` of the compiler of the accelerator's stages, and its `driver` stack."""
    sha256: dict[str, str] = field(default_factory=dict)
    """Of each of `files` but the manifest."""

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(_FORMAT.text(asdict(self)), "utf-8")

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        def parse(content: dict[str, Any]) -> Manifest:
            for stage, side in product(content["stages"], ("inputs", "outputs")):
                stage[side] = [restored(PortEntry if stage["device"] == "npu" else TensorEntry, t) for t in stage[side]]
            if "status" not in content:
                content |= from_its_report(folder, content["preprocessing"])
            (manifest := restored(cls, content))._check()
            return manifest

        if not os.path.lexists(folder / FILE_NAME):
            raise GraphfixError(f"{folder} is not a graphfix build: it has no {FILE_NAME}")
        return _FORMAT.read(folder / FILE_NAME, parse)

    @property
    def preprocess(self) -> Preprocess | None:
        return restored(Preprocess | None, self.preprocessing)

    def check_files(self, folder: Path, names: Iterable[str]) -> None:
        """Refuses any of these that is not as it was written. An earlier build has no checksums."""
        for name in (name for name in names if name in self.sha256):
            if not (folder / name).is_file():
                raise GraphfixError(f"the build is incomplete: {folder / name} is missing")
            if checksum(folder / name) != self.sha256[name]:
                remedy = "run `graphfix compile` again" if name.endswith(".tar") else "build the model again"
                raise GraphfixError(f"by its checksum, {folder / name} is damaged, or is from another build; {remedy}")

    def find_backend(self) -> Backend:
        release = (self.compiled_by or {}).get("driver") or self.options.get("driver")
        return stored_backend(self.backend, self.stages, self.target, self.options, release)

    def backend_for(self, tools: Toolchain) -> Backend:
        """The back end that compiles this build with these tools."""
        backend, profile = self.find_backend(), self.options.get("toolchain")
        refuse_both_routes(tools.sdk, tools.tvmc)
        if tools.sdk and not (isinstance(backend, BoardBackend) and backend.flags):
            raise GraphfixError(f"--sdk is for the Ethos-N78, and this build is for {self.target}")
        route = profile.get("route") if isinstance(profile, dict) else None
        return backend.for_tools(tools, route) if isinstance(backend, BoardBackend) else backend

    def _check(self) -> None:
        if self.preprocess:
            self.preprocess.describe()
        for name in ("backend", "options", "calibration", "sha256", "source", "states"):
            if not isinstance(getattr(self, name), dict):
                raise TypeError(f"{name} must be an object")
        if not isinstance(self.estimated_cycles, int | None):
            raise TypeError("estimated_cycles must be a whole number")
        if not isinstance(self.files, list):
            raise TypeError("files must be a list")
        for name in [*self.files, *self.sha256, *(name for stage in self.stages for name in (stage.file, stage.name))]:
            check_file_name(name)
        if not all(isinstance(stage.runs, int) and stage.runs > 0 for stage in self.stages):
            raise ValueError("a stage's runs must be a whole number above 0")
        for ports in (stage.outputs for stage in self.stages if stage.has_ports):
            for port in ports:
                port.check_summary(ports)
        forms = [{entry.name: (entry.shape, entry.dtype) for entry in side} for side in (self.inputs, self.outputs)]
        if any(forms[0][state] != forms[1][output] for state, output in self.states.items()):
            raise ValueError("a state must have the shape and type of its output")
        known = {entry.name for entry in self.inputs}
        for inputs, outputs in [*((stage.inputs, stage.outputs) for stage in self.stages), (self.outputs, [])]:
            if missing := [entry.name for entry in inputs if entry.name not in known]:
                raise KeyError(f"no stage computes {missing[0]}")
            known.update(entry.name for entry in outputs)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_file_name(name: object) -> None:
    """A build may come from anyone, and must not make graphfix read or remove a file elsewhere."""
    if not isinstance(name, str) or name in ("", "..") or "\0" in name or PureWindowsPath(name).name != name:
        raise ValueError(f"{name!r} is not the name of a file inside the build's folder")
