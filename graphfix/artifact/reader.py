"""Runs the files of a build on this machine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.swap import settled
from graphfix.backends.base import Backend, StageRunner
from graphfix.backends.ports import StageEntry, from_runs, to_runs
from graphfix.backends.tflite.graph import Graph
from graphfix.data.inputs import Feeds, InputSpec
from graphfix.errors import GraphfixError
from graphfix.ir.files import load
from graphfix.ir.runtime import Session, checked_feeds


def open_build(path: str | os.PathLike[str]) -> Build:
    """Open a folder that `graphfix run` wrote."""
    with opened(Path(path)) as manifest:
        return Build(Path(path), manifest)


@contextmanager
def opened(folder: Path) -> Iterator[Manifest]:
    """No run replaces the build while this is open."""
    with settled(folder):
        yield Manifest.read(folder)


def files_of(folder: Path) -> list[Path]:
    with opened(folder) as manifest:
        return [folder / name for name in manifest.files]


def input_specs_of(manifest: Manifest) -> list[InputSpec]:
    return [InputSpec(t.name, tuple(size or 0 for size in t.shape or ()), t.dtype or "") for t in manifest.inputs]


class Build:
    """The delivered files, ready to run: the accelerator's stages simulated, and the CPU's in onnxruntime."""

    def __init__(self, folder: Path, manifest: Manifest, stages: Stages | None = None) -> None:
        self._stages = stages or Stages.checked(folder, manifest)
        self._manifest = manifest
        self.inputs = input_specs_of(manifest)
        self.metadata: Mapping[str, str] = manifest.metadata
        self.preprocess = manifest.preprocess
        """None if it was calibrated on arrays, and nobody said how they were made."""
        self.task = manifest.task
        self.states: Mapping[str, str] = manifest.states
        """For each recurrent input, the output to give it with the next frame."""

    def run(self, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Arrays in and out, named, shaped and ordered as in the source model."""
        values = checked_feeds(self.inputs, feeds)
        for stage in self._manifest.stages:
            values |= self._stages.run(stage, values)
        return {entry.name: values[entry.name] for entry in self._manifest.outputs}


class Stages:
    """Runs single stages. Files are read at once, so a later rebuild of the folder cannot mix two builds."""

    def __init__(self, folder: Path, stages: Sequence[StageEntry], backend: Backend) -> None:
        self.runners: dict[str, StageRunner] = {}
        """For the accelerator's stages."""
        self._sessions: dict[str, onnx.ModelProto | Session] = {}
        for stage in stages:
            path = stage_path(folder, stage)
            if stage.device == "cpu":  # Not yet a session: a custom operator must not stop the stages before it.
                self._sessions[stage.name] = load(path)
            else:
                self.runners[stage.name] = backend.simulate(path, stage)

    @classmethod
    def checked(cls, folder: Path, manifest: Manifest) -> Stages:
        """Those of a stored build, whose files must be as they were written."""
        manifest.check_files(folder, [stage.file for stage in manifest.stages])
        return cls(folder, manifest.stages, manifest.find_backend())

    def run_ports(self, stage: StageEntry, values: Feeds) -> list[Feeds]:
        """For each run of an NPU stage, its int8 inputs and then its outputs."""
        return [inputs | self.runners[stage.name].run(inputs) for inputs in to_runs(stage, values)]

    def run(self, stage: StageEntry, values: Feeds) -> Feeds:
        """Float in, float out, by ONNX name."""
        if stage.has_ports:
            return from_runs(stage, self.run_ports(stage, values))
        if stage.name in self.runners:
            return self.runners[stage.name].run(values)
        session = self._sessions[stage.name]
        if not isinstance(session, Session):
            session = self._sessions[stage.name] = Session(session)
        return session.run(values)


def read_stage(folder: Path, stage: StageEntry) -> Graph:
    """An NPU stage's file."""
    path = stage_path(folder, stage)
    return Graph.read(path.read_bytes(), str(path))


def stage_path(folder: Path, stage: StageEntry) -> Path:
    path = folder / stage.file
    if not path.is_file():
        raise GraphfixError(f"the build is incomplete: {path} is missing")
    return path
