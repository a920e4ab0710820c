"""Gathers the facts of a finished build, and writes its two reports and its plan."""

from dataclasses import replace

from graphfix.artifact import packed
from graphfix.backends.base import Compilation
from graphfix.config import plan
from graphfix.config.messages import counted
from graphfix.data.inputs import InputSpec
from graphfix.data.samples import digest_of, unseen
from graphfix.driver.advice import board_step, for_rounding, suggest
from graphfix.driver.draft import Recipe
from graphfix.driver.job import Job
from graphfix.driver.simulation import Simulation
from graphfix.driver.timing import timing_of
from graphfix.driver.verdict import Judgement
from graphfix.evaluate.decoders.tables import Selection
from graphfix.evaluate.labels.names import names_in_metadata
from graphfix.evaluate.naming import names_of
from graphfix.evaluate.options import MIN_CONFIDENCE
from graphfix.ir.convolution import learned_parameters
from graphfix.ir.nodes import parameter_count
from graphfix.ir.stage import runs_of
from graphfix.partition.delivery import delivery
from graphfix.partition.placement import layers_in_the_head
from graphfix.partition.rewriting import Staged
from graphfix.report.arm_cycles import arm_cycles
from graphfix.report.assemble import describe_nodes, describe_stage, npu_mac_share
from graphfix.report.faults import layers_at_fault
from graphfix.report.layers import layer_errors
from graphfix.report.model import (
    JSON_NAME,
    PAGE_NAME,
    CalibrationReport,
    CheckedSample,
    Headline,
    LayerError,
    Report,
    Size,
)
from graphfix.report.page.blocks import find_blocks
from graphfix.report.page.pictures import rgb_input
from graphfix.report.page.previews import (
    SHOWN,
    Previews,
    View,
    decoded_previews,
    raw_previews,
    samples_to_show,
    view_of,
)
from graphfix.report.page.render import render
from graphfix.report.profile import profile
from graphfix.report.readiness import as_compiled_by
from graphfix.targets import ignored_flags


def reported(job: Job, recipe: Recipe, files: Simulation, judgement: Judgement, compiles: list[Compilation]) -> Report:
    source, draft, target, folder = job.source, files.draft, recipe.target, files.folder
    staged, data, task = draft.staged, source.samples, source.task
    delivered, estimate = delivery(staged, target).stages, profile(staged.network, draft.npu_stages, target)
    stages = [describe_stage(stage, target) for stage in delivered]
    shown = _previews(files, judgement) if job.options.pictures else Previews()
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
            *job.warnings,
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
        floor=recipe.floor,
        no_decoder=task.reason if task.reason and any(spec.layout for spec in source.inputs) else None,
        headline=_headline(job, files),
        pictures=sum(each.picture is not None for each in shown.samples) * (data.origin != "generated"),
    )
    is_unfit, remedies = any(each.voids_check for each in source.problems), list(for_rounding(files, report))
    advice = suggest(recipe.options, report, judgement, remedies, is_data_unfit=is_unfit)
    if judgement.status != "collapsed":
        advice.append(board_step(compiles, job.output, target.backend))
    report = replace(report, suggestions=advice)
    (folder / JSON_NAME).write_text(report.to_json(), "utf-8")
    (folder / PAGE_NAME).write_text(render(report, find_blocks(delivered), shown), "utf-8")
    if recipe.options.plan is not None:
        (folder / plan.FILE_NAME).write_text(recipe.options.choices.to_json(), "utf-8")
    return report


def _previews(files: Simulation, judgement: Judgement) -> Previews:
    source, task, is_partial = files.source, files.source.task, files.draft.checks.is_partial
    image, note = (
        next((spec for spec in source.inputs if spec.layout), None),
        f"The outputs are shown raw. {task.reason}",
    )
    if image and task.decoder:
        try:
            return _decoded(files, judgement, image)
        except Exception as error:  # A user's decoder can raise anything, and a picture is not worth a build.
            note = f"The outputs are shown raw. {error}"
    if is_partial:
        note = "These are the tensors before the model's selections and custom operators, where the check stops."
    elif image is None:
        note = "The model has no image input, so its outputs are shown raw."
    outputs = list(map(CheckedSample, files.expected[:SHOWN], files.results))
    return raw_previews(source.samples.check[:SHOWN], outputs, image, source.preprocess, note)


def _decoded(files: Simulation, judgement: Judgement, image: InputSpec) -> Previews:
    """Boxes and classes are cached. Masks, maps and text, which can show what is in the picture, are not."""
    source, compared, metadata = files.source, judgement.comparison, files.manifest.metadata
    chosen = samples_to_show(compared.responses, compared.disagreements) if compared else range(SHOWN)
    held_back = unseen(source.samples)
    samples = [held_back[at] for at in chosen if at < len(held_back)]
    pictures = [rgb_input(feeds[image.name], image, source.preprocess) for feeds in samples]

    def find() -> list[View]:
        exact, built = source.predictor(), source.predictor(files.build)
        exact.selection = built.selection = Selection(MIN_CONFIDENCE)
        pairs = zip(map(exact.on_feeds, samples), map(built.on_feeds, samples), pictures, strict=True)
        names = names_of(built)
        return [view_of(*each, names) for each in pairs]

    is_private = source.task.kind not in ("detection", "keypoints", "oriented", "classification")
    views = (
        find()
        if is_private
        else files.draft.cache.under("views", metadata, list(chosen), digest_of(source.samples.spare)).get(find)
    )
    return decoded_previews(pictures, views, str(source.task.decoder), starts_with_the_worst=compared is not None)


def _headline(job: Job, files: Simulation) -> Headline:
    source, options, task = job.source, job.options, job.task
    count = names = None
    if task.decoder and task.kind not in ("depth", "image", "text"):
        count, names = (
            files.draft.cache.under("classes").get(lambda: source.predictor().class_count),
            names_in_metadata(files.manifest.metadata),
        )
    budgets = [f"{float(options.max_cycles) / 1e6:g} M cycles"] if options.max_cycles else []
    budgets += [f"{options.max_ms:g} ms"] if options.max_ms else []
    streams = f" on each of {options.streams} streams" if options.streams > 1 else ""
    budgets += [f"{options.fps:g} frames a second{streams}"] if options.fps else []
    return Headline(
        task.kind if task.decoder else None,
        task.decoder,
        next((list(spec.size[::-1]) for spec in source.inputs if spec.layout), None),
        count or (len(names) if names else None),
        list((names or {}).values()) or [str(each) for each in options.classes],
        " and ".join(budgets) or None,
    )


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
    return Size(
        source_parameters=sum(map(parameter_count, files.source.network().nodes)),
        parameters=learned_parameters(nodes),
        packed_bytes=weights.stat().st_size if weights.exists() else None,
    )
