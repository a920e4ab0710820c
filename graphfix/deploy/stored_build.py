"""Reads all that a library needs of a build, at once, so that a rebuild meanwhile cannot mix two builds."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import onnx

from graphfix.artifact.fitness import refuse_miscompiled, status_warnings
from graphfix.artifact.image_flags import preprocess_for
from graphfix.artifact.manifest import FILE_NAME, Manifest, checksum
from graphfix.artifact.reader import Build, Stages, opened, stage_path
from graphfix.artifact.sample import read_input, sample_to_ship, stored_sample
from graphfix.backends.base import CompilerFault
from graphfix.backends.board import BARE_SUFFIX, BoardBackend, CompiledStage
from graphfix.backends.ports import StageEntry
from graphfix.backends.registry import tflite_reader
from graphfix.backends.tflite.graph import Graph
from graphfix.backends.tflite.simulator import Arithmetic
from graphfix.data.inputs import Feeds
from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.files import load


@dataclass(frozen=True)
class DeployOptions:
    """Each is the `graphfix deploy` flag of the same name."""

    decoding: EvalOptions = field(default_factory=EvalOptions)
    preprocess: Preprocess | None = None
    sample: Path | None = None
    force: bool = False


@dataclass(frozen=True)
class StoredBuild:
    manifest: Manifest
    sha256: str | None
    """Of the manifest, if that has the checksums of the other files."""
    runner: Build
    preprocess: Preprocess | None
    cpu_stages: dict[str, onnx.ModelProto]
    npu_stages: dict[str, Graph]
    """As the NPU gets them."""
    arithmetic: Arithmetic
    modules: dict[str, CompiledStage]
    """Of the stages that were compiled for a board's runner."""
    driver: str | None
    """The driver stack that compiled them."""
    board: tuple[int, ...]
    warnings: list[str]
    own_sample: Feeds
    """It may be a calibration image, so nothing of it goes into the library."""
    sample: Feeds
    stages: Stages

    @classmethod
    def read(cls, folder: Path, options: DeployOptions) -> StoredBuild:
        with opened(folder) as manifest:
            if any(stage.device == "gpu" for stage in manifest.stages):
                raise GraphfixError(
                    f"{folder} is built for {manifest.target}; a library is for builds with int8 stages"
                )
            if manifest.status == "collapsed" and not options.force:
                raise GraphfixError(f"{status_warnings(manifest)[0]}. --force deploys it all the same")
            backend, on_npu = manifest.find_backend(), [stage for stage in manifest.stages if stage.has_ports]
            stages, warnings = Stages.checked(folder, manifest), status_warnings(manifest)
            int8 = tflite_reader(backend)
            graphs, modules = {stage.name: int8.as_compiled(stage_path(folder, stage)) for stage in on_npu}, {}
            release, board = None, tuple[int, ...]()
            for stage in on_npu:
                if isinstance(backend, BoardBackend) and (folder / stage.file).with_suffix(".tar").is_file():
                    modules[stage.name] = _module(folder, manifest, stage, graphs[stage.name], warnings, options.force)
                    release, board = backend.board_of(modules[stage.name])
                    refuse_miscompiled(folder, manifest, stage, release)
                elif not options.force:  # With no compiled stage, a forced library cannot reach a board.
                    remedy = ", or give --force for a library with only the desktop runner"
                    refuse_miscompiled(folder, manifest, stage, manifest.options.get("driver"), remedy)
                warnings += backend.unsafe_forms(stage_path(folder, stage))
            runner, preprocess = Build(folder, manifest, stages), preprocess_for(folder, manifest, options.preprocess)
            own_sample = stored_sample(folder, manifest)
            if options.sample:
                feeds = read_input(options.sample, runner.inputs, preprocess)
            else:
                feeds = sample_to_ship(manifest, stages, own_sample)
            recorded = (manifest.compiled_by or {}).get("driver")  # The bytes alone do not tell some releases apart.
            return cls(
                manifest,
                checksum(folder / FILE_NAME) if manifest.sha256 else None,
                runner,
                preprocess,
                {s.name: load(stage_path(folder, s)) for s in manifest.stages if not s.has_ports},
                graphs,
                int8.arithmetic,
                modules,
                recorded if recorded and release and recorded in release else release,
                board,
                warnings,
                own_sample,
                feeds,
                stages,
            )


def _module(
    folder: Path, manifest: Manifest, stage: StageEntry, graph: Graph, warnings: list[str], force: bool
) -> CompiledStage:
    """The stage's compiled network, which must be of this very stage."""
    source, backend = folder / stage.file, manifest.find_backend()
    assert isinstance(backend, BoardBackend)
    path, bare = source.with_suffix(".tar"), source.with_suffix(BARE_SUFFIX)
    manifest.check_files(folder, [path.name])
    module = backend.read_compiled(path, source, graph)
    has_bare = bare.name in manifest.files and bare.is_file()
    if not module.stamp and has_bare and bare.read_bytes() != module.network_bytes:
        raise GraphfixError(f"by its checksum, {path} is from another build; run `graphfix compile` again")
    if module.stamp or path.name in manifest.files:
        return module
    try:
        if not backend.was_read_back(module, graph, source.name):
            warnings.append(
                f"{path} was compiled by hand, so no checksum shows that it is of this build's {source.name}"
            )
    except CompilerFault as error:
        problem = f"{path} was compiled by hand, and is not this build's stage: {error}"
        if not force:
            raise GraphfixError(f"{problem}; run `graphfix compile`, or give --force") from error
        warnings.append(problem)
    return module
