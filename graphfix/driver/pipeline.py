"""The path of a model, from an ONNX file to a build folder."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from graphfix.artifact import packed, writer
from graphfix.artifact.manifest import FILE_NAME
from graphfix.artifact.staging import check_destination, staged
from graphfix.backends.base import Compilation
from graphfix.backends.cpu.library import compile_cpu_stages
from graphfix.backends.vendor import Vendor, find_vendor
from graphfix.config import plan
from graphfix.config.options import Options
from graphfix.driver import steps
from graphfix.driver.accuracy import AccuracyCheck, enforce
from graphfix.driver.search.speed import candidates
from graphfix.driver.search.upgrades import Upgrades
from graphfix.driver.steps import Draft, Progress, Source, Written
from graphfix.errors import GraphfixError, TooMuchLost
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.convolution import Convolution
from graphfix.ir.files import ModelSource, load
from graphfix.ir.nodes import macs, parameter_count
from graphfix.report import assemble
from graphfix.report.layers import layer_errors
from graphfix.report.model import PAGE_NAME, Accuracy, LayerError, Report, Search, Size, Trial
from graphfix.report.page.blocks import find_blocks
from graphfix.report.page.previews import previews
from graphfix.report.page.render import render
from graphfix.report.profile import profile
from graphfix.targets import get_target
from graphfix.train import require_torch
from graphfix.train.job import find_checkpoint


def compile(
    source: ModelSource,
    output: str | os.PathLike[str],
    options: Options | None = None,
    *,
    calib: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    scoring: EvalOptions | None = None,
    progress: Progress = lambda label, done: None,
) -> Report:
    """Do all that `graphfix run` does. Check the report's `status`: a collapsed model is still written."""
    options, scoring = options or Options(), scoring or EvalOptions()
    calib, data = (None if path is None else Path(path) for path in (calib, data))
    target = get_target(options, for_a_build=True)
    if options.optimize == "speed" and target.cost_model is None:
        raise GraphfixError(f"--optimize speed needs a cost model, and the target {target} has none")
    if options.recover is not None:
        require_torch("--recover")
    vendor = find_vendor(target, options)
    inputs = [Path(path) for path in (source, calib, data) if isinstance(path, str | os.PathLike)]
    check_destination(Path(output), inputs)
    progress("reading the model", 0.0)
    model = load(source)
    gate = AccuracyCheck(model, options, data, scoring)
    job = _Job(Source.read(source, model, calib, options), Path(output), inputs, gate, vendor, scoring, progress)

    # The matrices here are small, and BLAS threads that spin for each other stall on a busy machine.
    with threadpool_limits(1, "blas"):
        for chosen, search in _choices(job, options):
            try:
                return _build(job, chosen, search)
            except TooMuchLost as error:
                refusal = error
    raise refusal


@dataclass(frozen=True)
class _Job:
    source: Source
    output: Path
    inputs: list[Path]
    gate: AccuracyCheck
    vendor: Vendor
    scoring: EvalOptions
    progress: Progress

    def measure(self, written: Written) -> Accuracy | None:
        return self.gate.measure(written.build, written.agreement, len(self.source.samples.check))


def _build(job: _Job, options: Options, search: Search | None) -> Report:
    source, checkpoint = job.source, None
    if options.recover is not None:
        found = find_checkpoint(job.output, source.normalized, options, source.samples)
        checkpoint, options = found.path, found.options
    with staged(job.output, job.inputs) as folder, ThreadPoolExecutor(1) as aside:
        draft = steps.rewritten(source, options, folder, job.progress)
        cpu_inputs = writer.write_cpu_stages(folder, draft.staged, draft.verifier.samples[0])
        libraries = aside.submit(compile_cpu_stages, folder, cpu_inputs, options.host)
        draft = steps.quantized(draft, job.progress)
        if checkpoint is not None:
            draft = steps.recovered(draft, checkpoint, job.progress)
        written = steps.written(draft, folder, job.progress)
        enforce(accuracy := job.measure(written))

        job.progress("compiling", 0.9)
        sample, entries = draft.verifier.samples[0], written.manifest.stages
        layers = layer_errors(folder, entries, draft.staged.network, draft.integer, sample)
        compiles = [job.vendor(folder / entry.file, job.output) for entry in entries if entry.device != "cpu"]
        report = _report(draft, written, folder, compiles + libraries.result(), accuracy, layers, search)

        (folder / "report.json").write_text(report.to_json(), "utf-8")
        (folder / PAGE_NAME).write_text(_page(report, draft, written, job.scoring), "utf-8")
        if options.plan is not None:
            (folder / plan.FILE_NAME).write_text(options.choices.to_json(), "utf-8")
        replace(written.manifest, files=sorted([FILE_NAME, *(path.name for path in folder.iterdir())])).write(folder)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
    return report


def _choices(job: _Job, options: Options) -> Iterator[tuple[Options, Search | None]]:
    """The options to build with, and others for when that build loses too much."""
    if options.optimize == "none" or options.max_drop is None:
        yield options, None
        return
    source, replay = job.source, replace(options, optimize="none")

    def trial(choices: plan.Plan) -> tuple[str, Trial]:
        def progress(label: str, done: float) -> None:
            job.progress(f"trying a plan: {label}", done)

        with tempfile.TemporaryDirectory() as folder:
            draft = steps.rewritten(source, replace(replay, plan=choices, dump_after=()), Path(folder), progress)
            draft = steps.quantized(draft, progress)
            accuracy = job.measure(steps.written(draft, Path(folder), progress))
        assert accuracy is not None
        cycles = round(sum(map(draft.target.cost, draft.npu_stages.values())))
        on_cpu = [node for stage in draft.staged.stages if stage.device == "cpu" for node in stage.network.nodes]
        return accuracy.metric, Trial(cycles, sum(map(macs, on_cpu)), accuracy.build, accuracy.drop)

    upgrades = Upgrades(
        source.normalized, replay, source.samples.fit, lambda done: job.progress("measuring sites", done)
    )
    for choices, search in candidates(upgrades.plans, trial, options.max_drop, recovers=options.recover is not None):
        yield replace(replay, plan=choices), search
        replay = replace(replay, recover=None)


def _report(
    draft: Draft,
    written: Written,
    folder: Path,
    compiles: list[Compilation],
    accuracy: Accuracy | None,
    layers: list[LayerError],
    search: Search | None,
) -> Report:
    network, weights = draft.staged.network, folder / packed.FILE_NAME
    learned = [node for node in network.nodes if not ((conv := Convolution.of(node)) and conv.only_copies)]
    packed_bytes = weights.stat().st_size if weights.exists() else None
    return assemble.report(
        written.manifest.source["name"],
        draft.target,
        draft.options,
        draft.source.samples,
        stages=draft.staged.stages,
        reasons=draft.staged.placement.reasons,
        passes=draft.verifier.passes,
        agreement=written.agreement,
        compiles=compiles,
        warnings=[*draft.verifier.warnings, *(note for stage in draft.integer.values() for note in stage.notes)],
        recovery=draft.recovery,
        accuracy=accuracy,
        layers=layers,
        profile=profile(network, draft.npu_stages, draft.target),
        size=Size(draft.source_parameters, sum(map(parameter_count, learned)), packed_bytes),
        search=search,
    )


def _page(report: Report, draft: Draft, written: Written, scoring: EvalOptions) -> str:
    verifier, from_images = draft.verifier, draft.source.samples.origin != "arrays"
    shown = previews(verifier.examples, written.build, scoring, from_images=from_images, is_partial=verifier.is_partial)
    return render(report, find_blocks(draft.staged.stages), shown)
