"""Gathers the facts of a finished build, and writes its two reports and its plan."""

from dataclasses import replace

from graphfix.artifact import packed
from graphfix.backends.base import Compilation
from graphfix.config import plan
from graphfix.config.messages import counted
from graphfix.driver.advice import board_step, suggest
from graphfix.driver.draft import Recipe
from graphfix.driver.job import Job
from graphfix.driver.simulation import Simulation
from graphfix.driver.timing import timing_of
from graphfix.driver.verdict import Judgement
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import parameter_count
from graphfix.ir.stage import runs_of
from graphfix.partition.delivery import delivery
from graphfix.partition.placement import layers_in_the_head
from graphfix.partition.rewriting import Staged
from graphfix.report.arm_cycles import arm_cycles
from graphfix.report.assemble import describe_nodes, describe_stage, npu_mac_share
from graphfix.report.faults import layers_at_fault
from graphfix.report.layers import layer_errors
from graphfix.report.model import JSON_NAME, PAGE_NAME, CalibrationReport, CheckedSample, LayerError, Report, Size
from graphfix.report.page.blocks import find_blocks
from graphfix.report.page.previews import SHOWN, Previews, findings, previews
from graphfix.report.page.render import render
from graphfix.report.profile import profile
from graphfix.report.readiness import as_compiled_by
from graphfix.targets import ignored_flags


def reported(job: Job, recipe: Recipe, files: Simulation, judgement: Judgement, compiles: list[Compilation]) -> Report:
    source, draft, target, folder = job.source, files.draft, recipe.target, files.folder
    staged, data, task = draft.staged, source.samples, source.task
    delivered, estimate = delivery(staged, target).stages, profile(staged.network, draft.npu_stages, target)
    stages = [describe_stage(stage, target) for stage in delivered]
    shown = _previews(files) if job.options.pictures else Previews()
    runs = zip(map(runs_of, draft.npu_stages.values()), compiles, strict=True)
    by_vendor = [count * step.estimates["cycles"] for count, step in runs if "cycles" in step.estimates]
    layers, size = draft.cache.under("layers").get(lambda: (_layer_errors(files), _size(files)))
    report = Report(
        source=files.manifest.source["name"],
        target=as_compiled_by(target.description, compiles[0].driver),
        status=judgement.status,
        agreement=files.agreement,
        npu_mac_share=npu_mac_share(stages),
        calibration=CalibrationReport(
            data.origin, len(data.fit), len(data.check), source.preprocess.describe() if source.preprocess else None
        ),
        passes=draft.checks.passes,
        stages=stages,
        compiles=compiles,
        warnings=[
            *(problem.text for problem in source.problems),
            *judgement.warnings,
            *ignored_flags(target, recipe.options),
            *data.warnings,
            *draft.checks.warnings,
            *_about_layers_on_the_cpu(staged),
            *(note for stage in draft.integer.values() for note in stage.notes),
            *dict.fromkeys(text for step in compiles for text in step.warnings),
            *([f"--decoder was not used. {task.reason}"] if "decoder" in job.asked and task.decoder is None else []),
        ],
        suggestions=[],
        nodes=describe_nodes(delivered, staged.reasons),
        recovery=draft.recovery,
        accuracy=judgement.accuracy,
        layers=layers,
        accelerator=target.accelerator,
        estimated_cycles=sum(by_vendor) if by_vendor else estimate.estimated_cycles,
        profile=estimate,
        size=size,
        search=recipe.search,
        number_format=target.backend.traits.number_format,
        verdict=judgement.verdict,
        layers_at_fault=layers_at_fault(draft.integer.values(), staged.network.provenance),
        arm_estimate=arm_cycles(map(vars, compiles), map(vars, estimate.layers)),
        frame=found.frame if (found := timing_of(recipe, draft, compiles)) else None,
        frontier=recipe.frontier,
        no_decoder=task.reason if task.reason and any(spec.layout for spec in source.inputs) else None,
        pictures=sum(each.picture is not None for each in shown.samples) * (data.origin != "generated"),
    )
    advice = suggest(recipe.options, report, judgement, is_data_unfit=any(each.voids_check for each in source.problems))
    if judgement.status != "collapsed":
        advice.append(board_step(compiles, job.output, target.backend))
    report = replace(report, suggestions=advice)
    (folder / JSON_NAME).write_text(report.to_json(), "utf-8")
    (folder / PAGE_NAME).write_text(render(report, find_blocks(delivered), shown), "utf-8")
    if recipe.options.plan is not None:
        (folder / plan.FILE_NAME).write_text(recipe.options.choices.to_json(), "utf-8")
    return report


def _previews(files: Simulation) -> Previews:
    """Boxes and classes are cached. Raw outputs, which can show the picture, are not."""
    source, manifest, is_partial = files.source, files.manifest, files.draft.checks.is_partial
    image = next((spec for spec in source.inputs if spec.layout), None)

    def outputs() -> list[CheckedSample]:
        return list(map(CheckedSample, files.expected[:SHOWN], files.results))

    cache = files.draft.cache.under("findings", manifest.metadata)
    found = cache.get(lambda: findings(outputs(), image, manifest.metadata, source.task, is_partial=is_partial))
    return previews(source.samples.check[:SHOWN], found, outputs, image, source.preprocess)


def _layer_errors(files: Simulation) -> list[LayerError]:
    whole, sample = files.draft.staged.network, files.source.samples.check[0]
    return layer_errors(files.manifest, files.stages, whole, files.draft.integer, sample)


def _about_layers_on_the_cpu(staged: Staged) -> list[str]:
    by_reason = dict[str, list[str]]()
    for node in layers_in_the_head(staged.stages[-1].network.nodes, staged.head, staged.reasons):
        by_reason.setdefault(staged.reasons[node.name].text, []).append(staged.network.provenance.origin(node))
    return [
        f"the CPU head has {counted(len(names), 'convolution')}, from {names[0]!r} on: {reason}"
        for reason, names in by_reason.items()
    ]


def _size(files: Simulation) -> Size:
    nodes, weights = files.draft.staged.network.nodes, files.folder / packed.FILE_NAME
    learned = [node for node in nodes if not ((conv := Convolution.of(node)) and conv.only_copies)]
    return Size(
        source_parameters=sum(map(parameter_count, files.source.network().nodes)),
        parameters=sum(map(parameter_count, learned)),
        packed_bytes=weights.stat().st_size if weights.exists() else None,
    )
