"""Reads all that a library needs of a build, at once, so that a rebuild meanwhile cannot mix two builds."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx

from graphfix.artifact.manifest import Manifest
from graphfix.artifact.npz import load_arrays
from graphfix.artifact.reader import Build, Stages, opened, read_stage, stage_path
from graphfix.backends.ethos_n.tvm_module import PackedModule, read_module
from graphfix.backends.ports import from_runs
from graphfix.backends.tflite.graph import Graph
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.files import load
from graphfix.ir.runtime import checked_feeds


@dataclass(frozen=True)
class Sample:
    """The build's own sample on its way through the stages."""

    values: Feeds
    """By ONNX name."""
    ports: dict[str, list[Feeds]]
    """For each run of each NPU stage, its inputs and then its outputs."""


@dataclass(frozen=True)
class StoredBuild:
    manifest: Manifest
    runner: Build
    cpu_stages: dict[str, onnx.ModelProto]
    npu_stages: dict[str, Graph]
    modules: dict[str, PackedModule]
    """Of the stages that were compiled for an Ethos-N."""
    warnings: list[str]
    _stages: Stages
    _inputs: Feeds

    @classmethod
    def read(cls, folder: Path) -> StoredBuild:
        with opened(folder) as manifest:
            if any(stage.device == "gpu" for stage in manifest.stages):
                raise GraphfixError(
                    f"{folder} is built for {manifest.target}; a library is for builds with int8 stages"
                )
            backend, on_npu = manifest.find_backend(), [stage for stage in manifest.stages if stage.has_ports]
            stages = Stages(folder, manifest.stages, backend)
            graphs = {stage.name: read_stage(folder, stage) for stage in on_npu}
            archives = {stage.name: (folder / stage.file).with_suffix(".tar") for stage in on_npu}
            return cls(
                manifest,
                Build(folder, manifest, stages),
                {s.name: load(stage_path(folder, s)) for s in manifest.stages if not s.has_ports},
                graphs,
                {name: read_module(path, graphs[name]) for name, path in archives.items() if path.is_file()},
                [text for stage in on_npu for text in backend.unsafe_forms(stage_path(folder, stage))],
                stages,
                load_arrays(folder / "sample_input.npz"),
            )

    def run_sample(self) -> Sample:
        values, ports = checked_feeds(self.runner.inputs, self._inputs), {}
        for stage in self.manifest.stages:
            if stage.has_ports:
                ports[stage.name] = self._stages.run_ports(stage, values)
                values |= from_runs(stage, ports[stage.name])
            else:
                values |= self._stages.run(stage, values)
        return Sample(values, ports)
