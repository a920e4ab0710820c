"""Gathers the facts of a finished build, and writes its two reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graphfix.artifact import packed
from graphfix.backends.base import Compilation
from graphfix.config.messages import counted
from graphfix.driver.advice import board_step, suggest
from graphfix.driver.draft import Draft
from graphfix.driver.job import Job
from graphfix.driver.profiling import Timing, timing
from graphfix.driver.steps import Written
from graphfix.driver.verdict import Judgement
from graphfix.evaluate.reading import Reading
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import parameter_count
from graphfix.ir.stage import runs_of
from graphfix.partition.placement import layers_in_the_head
from graphfix.report.arm_cycles import arm_cycles
from graphfix.report.assemble import describe_nodes, describe_stage, npu_mac_share
from graphfix.report.faults import layers_at_fault
from graphfix.report.layers import layer_errors
from graphfix.report.model import JSON_NAME, PAGE_NAME, Accuracy, CalibrationReport, Report, Size
from graphfix.report.page.blocks import find_blocks
from graphfix.report.page.previews import Previews, previews
from graphfix.report.page.render import render
from graphfix.report.profile import profile
from graphfix.report.readiness import as_compiled_by
from graphfix.targets import ignored_flags


@dataclass(frozen=True)
class Measured:
    accuracy: Accuracy | None
    judgement: Judgement


def describe(job: Job, draft: Draft, written: Written, measured: Measured, compiles: list[Compilation]) -> Report:
    """`compiles` starts with the accelerator's stages."""
    folder, judgement = written.folder, measured.judgement
    target, staged, passes = draft.target, draft.staged, draft.verifier.passes
    delivered = draft.delivery.stages
    calibration, nodes = _calibration(draft), describe_nodes(delivered, staged.reasons)
    stages = [describe_stage(stage, target) for stage in delivered]
    estimate = profile(staged.network, draft.npu_stages, target)
    runs = map(runs_of, draft.npu_stages.values())
    by_vendor = [
        n * step.estimates["cycles"] for n, step in zip(runs, compiles, strict=False) if "cycles" in step.estimates
    ]
    reading, takes_images = job.meaning.reading, any(spec.layout for spec in written.build.inputs)
    warnings = [*(problem.text for problem in job.problems), *judgement.warnings, *_warnings(draft, compiles)]
    if job.asked.get("decoder") and reading.decoder is None:
        warnings.append(f"--decoder was not used. {reading.reason}")
    report = Report(
        source=written.manifest.source["name"],
        target=as_compiled_by(target.description, compiles[0].driver),
        status=judgement.status,
        agreement=written.agreement,
        npu_mac_share=npu_mac_share(stages),
        calibration=calibration,
        passes=passes,
        stages=stages,
        compiles=compiles,
        warnings=warnings,
        suggestions=[],
        nodes=nodes,
        recovery=draft.recovery,
        accuracy=measured.accuracy,
        layers=layer_errors(written.manifest, written.stages, staged.network, draft.integer, draft.verifier.samples[0]),
        accelerator=target.accelerator,
        estimated_cycles=sum(by_vendor) if by_vendor else estimate.estimated_cycles,
        profile=estimate,
        size=_size(draft, folder),
        search=draft.search,
        number_format=target.backend.traits.number_format,
        verdict=judgement.verdict,
        layers_at_fault=layers_at_fault(draft.integer.values(), staged.network.provenance),
        frame=found.frame if (found := timing_of(draft, compiles)) else None,
        no_decoder=reading.reason if takes_images and reading.reason else None,
        arm_estimate=arm_cycles(map(vars, compiles), map(vars, estimate.layers)),
    )
    advice = suggest(draft.options, report, judgement, is_data_unfit=any(each.voids_check for each in job.problems))
    if judgement.status != "collapsed":
        advice.append(board_step(compiles[: len(draft.npu_stages)], job.output, target.backend))
    return replace(report, suggestions=advice)


def timing_of(draft: Draft, compiles: Sequence[Compilation] = ()) -> Timing | None:
    """By the vendor's estimate if its compiler gave one, and else by the cost model. None with neither."""
    target, networks = draft.target, draft.npu_stages
    estimates = [step.estimates for step in compiles[: len(networks)]]
    by_vendor = [own.get("cycles") or own.get("arm_cycles") or 0 for own in estimates]
    if by_vendor and all(by_vendor):
        cycles = {name: runs_of(networks[name]) * each for name, each in zip(networks, by_vendor, strict=True)}
        return timing(draft.staged, target, draft.options, networks, cycles, estimates[0].get("clock_hz"))
    return timing(draft.staged, target, draft.options, networks) if target.cost_model else None


def write_reports(report: Report, draft: Draft, written: Written, reading: Reading) -> Report:
    """Returns the report as it was written."""
    folder, verifier, shown = written.folder, draft.verifier, Previews()
    if draft.options.pictures:
        shown = previews(verifier.examples, written.build, reading, is_partial=verifier.is_partial)
    if draft.source.samples.origin != "generated":
        report = replace(report, pictures=sum(each.picture is not None for each in shown.samples))
    (folder / JSON_NAME).write_text(report.to_json(), "utf-8")
    (folder / PAGE_NAME).write_text(render(report, find_blocks(draft.delivery.stages), shown), "utf-8")
    return report


def _calibration(draft: Draft) -> CalibrationReport:
    data, preprocess = draft.source.samples, draft.source.preprocess
    return CalibrationReport(data.origin, len(data.fit), len(data.check), preprocess.describe() if preprocess else None)


def _warnings(draft: Draft, compiles: list[Compilation]) -> list[str]:
    return [
        *ignored_flags(draft.target, draft.options),
        *draft.source.samples.warnings,
        *draft.verifier.warnings,
        *_about_layers_on_the_cpu(draft),
        *(note for stage in draft.integer.values() for note in stage.notes),
        *dict.fromkeys(text for step in compiles for text in step.warnings),
    ]


def _about_layers_on_the_cpu(draft: Draft) -> list[str]:
    staged, by_reason = draft.staged, dict[str, list[str]]()
    for node in layers_in_the_head(staged.stages[-1].network.nodes, staged.head, staged.reasons):
        by_reason.setdefault(staged.reasons[node.name].text, []).append(staged.network.provenance.origin(node))
    return [
        f"the CPU head has {counted(len(names), 'convolution')}, from {names[0]!r} on: {reason}"
        for reason, names in by_reason.items()
    ]


def _size(draft: Draft, folder: Path) -> Size:
    learned = [node for node in draft.staged.network.nodes if not ((conv := Convolution.of(node)) and conv.only_copies)]
    weights = folder / packed.FILE_NAME
    return Size(
        source_parameters=sum(map(parameter_count, draft.source.network().nodes)),
        parameters=sum(map(parameter_count, learned)),
        packed_bytes=weights.stat().st_size if weights.exists() else None,
    )
