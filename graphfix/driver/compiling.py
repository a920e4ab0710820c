"""Has the vendor's compiler compile a build's stages: as part of a run, or again on their own."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from graphfix.artifact.fitness import refuse_miscompiled, status_warnings
from graphfix.artifact.layers import layer_of, source_layers, stored_source_layers
from graphfix.artifact.manifest import FILE_NAME, Manifest
from graphfix.artifact.reader import opened, stage_path
from graphfix.artifact.staging import COMPILED_SUFFIXES, Staging, staged
from graphfix.backends.base import Backend, Compilation, StageError, Toolchain
from graphfix.backends.board import BARE_SUFFIX, BoardBackend
from graphfix.backends.child_process import command_line
from graphfix.config.options import Options, ResolvedOptions
from graphfix.driver.advice import BOARD_STEP, board_step
from graphfix.driver.draft import Recipe
from graphfix.driver.job import Job
from graphfix.driver.record import compiled_by
from graphfix.driver.simulation import Simulation
from graphfix.errors import GraphfixError
from graphfix.quantize.scheme import Scheme
from graphfix.report.amend import amend
from graphfix.report.assemble import describe_nodes
from graphfix.report.model import JSON_NAME, PAGE_NAME


def compile_stages(
    folder: Path, manifest: Manifest, backend: Backend, destination: Path, tools: Toolchain, sources: Mapping[str, str]
) -> list[Compilation]:
    """One for each stage of the accelerator. After a failure the others are not tried, and nothing compiled stays.

    `sources` gives the source node of each tensor, by which estimates and errors then go.
    """
    before, steps = set(folder.iterdir()), []
    entries = [entry for entry in manifest.stages if entry.device != "cpu"]
    files = [folder / entry.file for entry in entries]
    try:
        for entry, file in zip(entries, files, strict=True):
            step, by_layer = backend.compile(file, destination, tools), Counter[str]()
            for tensor, cycles in step.layer_cycles.items():
                by_layer[layer_of(tensor, entry, sources)] += cycles
            relowered = {layer_of(tensor, entry, sources): how for tensor, how in step.relowered.items()}
            notes = [
                f"the compiler failed at layer {layer!r}, so that was compiled {how}; the results are the same"
                for layer, how in relowered.items()
            ]
            warnings = [*step.warnings, *notes]
            steps.append(replace(step, layer_cycles=dict(by_layer), relowered=relowered, warnings=warnings))
    except GraphfixError as error:
        problem = str(error)
        if isinstance(error, StageError) and error.tensor:
            problem = f"at layer {layer_of(error.tensor, entries[len(steps)], sources)!r}, {problem}"
        for path in set(folder.iterdir()) - before:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        culprit = files[len(steps)]
        skipped = f"the compile of {culprit.name} failed"
        return [
            Compilation(file.name, "failed", problem) if file == culprit else Compilation(file.name, "skipped", skipped)
            for file in files
        ]
    return steps


def compiled(job: Job, recipe: Recipe, files: Simulation) -> list[Compilation]:
    job.progress("compiling", 0.95)
    sources = source_layers(map(vars, describe_nodes(files.draft.staged.stages, {})))
    return compile_stages(files.folder, files.manifest, recipe.target.backend, job.output, job.tools, sources)


def publish(job: Job, staging: Staging, manifest: Manifest, steps: Sequence[Compilation]) -> None:
    """After a failed compile, the files are set aside instead."""
    if problem := failure(steps):
        kept = staging.set_aside(manifest)
        raise GraphfixError(
            f"{problem}; the finished files are in {kept}, and any earlier build is unchanged. "
            f"To run only the compile again: {command_to_compile(kept, job.output, job.tools)}"
        )
    staging.publish(manifest)


def failure(steps: Sequence[Compilation]) -> str | None:
    return next((step.detail for step in steps if step.status == "failed"), None)


def command_to_compile(build: Path, output: Path, tools: Toolchain) -> str:
    words = ["graphfix", "compile", str(build), "-o", str(output)]
    if tools.tvmc:
        words += ["--tvmc", tools.tvmc]
    if tools.sdk:
        words += ["--sdk", tools.sdk]
    if tools.timeout > Options.tvmc_timeout:
        words += ["--tvmc-timeout", f"{tools.timeout:g}"]
    return command_line(words)


def compile_again(
    build: Path, output: Path, tvmc: str | None, timeout: float, sdk: str | None = None, host: str | None = None
) -> tuple[list[Compilation], list[str]]:
    """The steps, and warnings. Works on a copy, so that a failure changes nothing."""
    with opened(build):
        pass  # What is no build is refused before the output folder is made.
    with staged(output, []) as staging:
        with opened(build) as manifest:
            _copy(build, manifest, staging.files)
        stored = manifest.options | ({"host": host} if host else {})
        tools = Toolchain(
            tvmc, timeout, stored.get("host", Options.host), stored.get("driver", ResolvedOptions.driver), sdk
        )
        backend = manifest.backend_for(tools)
        backend.check(Scheme(), tools)
        entries = [entry for entry in manifest.stages if entry.device != "cpu"]
        if isinstance(backend, BoardBackend) and (release := backend.release_in(tools)):
            for entry in entries:
                refuse_miscompiled(staging.files, manifest, entry, release)
        steps = compile_stages(staging.files, manifest, backend, output, tools, stored_source_layers(staging.files))
        if problem := failure(steps) or next((step.detail for step in steps if step.status != "compiled"), None):
            raise GraphfixError(f"{problem}; {build} is unchanged")
        for entry, step in zip(entries, steps, strict=True):
            refuse_miscompiled(staging.files, manifest, entry, step.driver)
        advice = None if manifest.status == "collapsed" else board_step(steps, output, backend)
        amend(staging.files, steps, BOARD_STEP, advice)
        used = {"name": backend.name, "settings": dict(backend.settings)}
        compiled = replace(manifest, options=stored, backend=used, compiled_by=compiled_by(steps))
        staging.publish(compiled, only_over=manifest if output.resolve() == build.resolve() else None)
    return steps, [*dict.fromkeys(text for step in steps for text in step.warnings), *status_warnings(manifest)]


def _copy(build: Path, manifest: Manifest, folder: Path) -> None:
    for stage in manifest.stages:
        stage_path(build, stage)
    # A changed file must not get a new checksum. The compiler's are made again, and the reports are only for reading.
    exempt = (*COMPILED_SUFFIXES, BARE_SUFFIX, JSON_NAME, PAGE_NAME)
    needed = (".npy", *(stage.file for stage in manifest.stages))
    names = [n for n in manifest.files if not n.endswith(exempt) and (n.endswith(needed) or (build / n).exists())]
    manifest.check_files(build, names)
    for name in {*manifest.files, *(stage.file for stage in manifest.stages)} - {FILE_NAME}:
        if (build / name).is_file() and not name.endswith(BARE_SUFFIX):  # Only one of the two compilers leaves it.
            shutil.copyfile(build / name, folder / name)
