"""The path of a model, from an ONNX file to a build folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from threadpoolctl import threadpool_limits

from graphfix.backends.cpu_library import compile_cpu_stages
from graphfix.backends.vendor import Vendor
from graphfix.build_folder import Build, writer
from graphfix.build_folder.manifest import FILE_NAME, Manifest
from graphfix.build_folder.staging import staged
from graphfix.data.inputs import Feeds
from graphfix.data.samples import Calibration, load_samples
from graphfix.dumps import dumping
from graphfix.errors import GraphfixError
from graphfix.evaluate.options import EvalOptions
from graphfix.gate import Gate
from graphfix.ir.convert import from_onnx
from graphfix.ir.files import ModelSource, load
from graphfix.ir.network import Network
from graphfix.ir.normalize import normalize, with_fixed_inputs
from graphfix.ir.runtime import input_specs
from graphfix.options import Options
from graphfix.partition.head import is_custom
from graphfix.partition.placement import Placement, place
from graphfix.partition.stages import Stage, cut_into_stages
from graphfix.planning import rewrite
from graphfix.quantize.calibrate import quantize
from graphfix.quantize.stage import IntegerStage
from graphfix.report import assemble
from graphfix.report.layers import layer_errors
from graphfix.report.model import PAGE_NAME, Report
from graphfix.report.page.blocks import find_blocks
from graphfix.report.page.previews import previews
from graphfix.report.page.render import render
from graphfix.targets import get_target
from graphfix.targets.base import Target
from graphfix.train import require_torch
from graphfix.train.job import checkpoint_path, recover
from graphfix.train.record import Recovery
from graphfix.verification import Verifier

Progress = Callable[[str, float], None]
"""Gets what is being done, and the share of the run that is over."""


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
    options = options or Options()
    calib, data = (None if path is None else Path(path) for path in (calib, data))
    job = _Job(source, Path(output), options, get_target(options), progress)
    if options.recover is not None:
        require_torch("--recover")
    vendor = Vendor.find(job.target, options)
    model = load(source)
    gate = Gate(model, options, data, scoring or EvalOptions())
    inputs = [Path(path) for path in (source, calib, data) if isinstance(path, str | os.PathLike)]

    # The matrices here are small, and BLAS threads that spin for each other stall on a busy machine.
    with staged(job.output, inputs) as folder, threadpool_limits(1, "blas"):
        plan = _rewrite(job, model, calib, folder)
        integer = _quantize(job, plan)
        integer, recovery, checkpoint = _recover(job, plan, integer)
        written = _write(job, plan, integer, folder)
        accuracy = gate.check(written.build, written.agreement, len(plan.samples.check))

        progress("compiling", 0.9)
        compiles = [vendor.compile(folder / f"{name}.tflite", job.output) for name in integer]
        compiles += compile_cpu_stages(folder, written.cpu_inputs, options.host)

        report = assemble.report(
            written.manifest.source["name"],
            job.target,
            options,
            plan.samples,
            stages=plan.stages,
            reasons=plan.placement.reasons,
            passes=plan.verifier.passes,
            agreement=written.agreement,
            compiles=compiles,
            warnings=[*plan.verifier.warnings, *(note for stage in integer.values() for note in stage.notes)],
            recovery=recovery,
            accuracy=accuracy,
            layers=layer_errors(folder, written.manifest.stages, plan.network, integer, plan.verifier.samples[0]),
        )
        (folder / "report.json").write_text(report.to_json(), "utf-8")
        (folder / PAGE_NAME).write_text(_page(report, plan, written.build, scoring or EvalOptions()), "utf-8")
        replace(written.manifest, files=sorted([FILE_NAME, *(path.name for path in folder.iterdir())])).write(folder)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
    return report


@dataclass(frozen=True)
class _Job:
    source: ModelSource
    output: Path
    options: Options
    target: Target
    progress: Progress


@dataclass(frozen=True)
class _Plan:
    normalized: onnx.ModelProto
    samples: Calibration
    verifier: Verifier
    network: Network
    placement: Placement
    stages: list[Stage]


@dataclass(frozen=True)
class _Written:
    manifest: Manifest
    build: Build
    quantized: Network
    cpu_inputs: dict[str, Feeds | None]
    agreement: dict[str, float]


def _rewrite(job: _Job, model: onnx.ModelProto, calib: Path | None, folder: Path) -> _Plan:
    options = job.options
    job.progress("reading the model", 0.0)
    normalized = normalize(model, options.input_shapes)
    samples = load_samples(
        calib, input_specs(normalized), options.preprocess, count=options.calib_count, seed=options.seed
    )
    network = from_onnx(normalized)
    verifier = Verifier(with_fixed_inputs(model, options.input_shapes), network, samples.check)

    job.progress("rewriting", 0.1)
    after_pass = dumping(options.dump_after, folder / "after", verifier.after_pass)
    rewritten = rewrite(network, job.target, options.cut, samples.fit, after_pass)
    placement = place(rewritten.network, job.target, rewritten.head)
    stages = cut_into_stages(rewritten.network, placement)
    if not any(stage.device == "npu" for stage in stages):
        raise _nothing_for_the_npu(placement)
    return _Plan(normalized, samples, verifier, rewritten.network, placement, stages)


def _quantize(job: _Job, plan: _Plan) -> dict[str, IntegerStage]:
    job.progress("calibrating", 0.3)
    return quantize(
        plan.network,
        {stage.name: stage.network for stage in plan.stages if stage.device == "npu"},
        plan.samples.fit,
        job.options.ranges,
        symmetric=job.options.symmetric,
        on_sample=lambda done: job.progress("calibrating", 0.3 + 0.2 * done / len(plan.samples.fit)),
    )


def _recover(
    job: _Job, plan: _Plan, integer: dict[str, IntegerStage]
) -> tuple[dict[str, IntegerStage], Recovery | None, Path | None]:
    if job.options.recover is None:
        return integer, None, None

    def progress(label: str, done: float) -> None:
        job.progress(label, 0.5 + 0.35 * done)

    checkpoint = checkpoint_path(job.output, plan.normalized, job.options, plan.samples)
    return *recover(plan.normalized, plan.stages, integer, plan.samples, job.options, checkpoint, progress), checkpoint


def _write(job: _Job, plan: _Plan, integer: dict[str, IntegerStage], folder: Path) -> _Written:
    job.progress("writing and verifying", 0.85)
    entries, quantized = writer.write_models(folder, plan.network, plan.stages, integer)
    manifest = writer.describe(job.source, plan.network, entries, job.options)
    is_opaque = any(map(is_custom, plan.network.nodes))
    cpu_inputs = writer.write_samples(folder, manifest, plan.verifier.samples[0], has_custom_head=is_opaque)
    build = Build(folder, manifest)
    return _Written(manifest, build, quantized, cpu_inputs, plan.verifier.final_agreement(build.run, quantized))


def _page(report: Report, plan: _Plan, build: Build, scoring: EvalOptions) -> str:
    verifier, from_images = plan.verifier, plan.samples.origin != "arrays"
    shown = previews(verifier.examples, build, scoring, from_images=from_images, is_partial=verifier.is_partial)
    return render(report, find_blocks(plan.stages), shown)


def _nothing_for_the_npu(placement: Placement) -> GraphfixError:
    nodes = [node for _, nodes in placement.stages for node in nodes]
    blocked = [node for node in nodes if placement.reasons[node.name].code] or nodes
    first = f"; node {blocked[0].name!r}: {placement.reasons[blocked[0].name].text}" if blocked else ""
    return GraphfixError(f"no part of this model can go to the NPU{first}")
