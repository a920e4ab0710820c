"""The path of a model, from an ONNX file to a build folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphfix.artifact import writer
from graphfix.artifact.layers import source_layers
from graphfix.artifact.sample import read_input
from graphfix.artifact.staging import check_destination, staged
from graphfix.backends.base import Toolchain
from graphfix.backends.cpu.library import compiling_aside
from graphfix.config import plan
from graphfix.config.options import Options
from graphfix.data.quality import Problem
from graphfix.data.value_ranges import check_flags, value_ranges
from graphfix.driver import record, reporting, steps
from graphfix.driver.accuracy import AccuracyCheck, enforce
from graphfix.driver.compiling import command_to_compile, compile_stages, failure
from graphfix.driver.draft import WARNING, Draft, Progress
from graphfix.driver.job import Job
from graphfix.driver.meaning import find_meaning
from graphfix.driver.profiling import for_a_search
from graphfix.driver.recovery import Recoverer, recovering
from graphfix.driver.search.budget import BudgetSearch, OverBudget
from graphfix.driver.search.speed import searched_plans
from graphfix.driver.source import Source
from graphfix.driver.training_labels import read_labels
from graphfix.driver.verdict import judge
from graphfix.errors import GraphfixError, TooMuchLost
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.suitability import data_problems
from graphfix.ir.cores import using_jobs
from graphfix.ir.files import ModelSource
from graphfix.ir.runtime import input_specs
from graphfix.report.assemble import describe_nodes
from graphfix.report.model import Report, Search
from graphfix.targets import get_target, settled_options
from graphfix.train import require_torch


def compile(
    source: ModelSource,
    output: str | os.PathLike[str],
    options: Options | None = None,
    *,
    calib: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: str | os.PathLike[str] | None = None,
    sample: str | os.PathLike[str] | None = None,
    scoring: EvalOptions | None = None,
    progress: Progress = lambda label, done: None,
) -> Report:
    """Do all that `graphfix run` does. Check the report's `status`: a collapsed model is still written."""
    options, scoring = options or Options(), scoring or EvalOptions()
    asked = record.as_asked(options, scoring, calib=calib, data=data, labels=labels, sample=sample)
    options = settled_options(options)
    target = get_target(options, for_a_build=True)
    if (options.optimize == "speed" or options.has_budget) and target.cost_model is None:
        needs = "--max-cycles and --max-ms need" if options.has_budget else "--optimize speed needs"
        raise GraphfixError(f"{needs} a cost model, and the target {target} has none")
    if options.recover is not None:
        require_torch("--recover")
    elif labels is not None:
        raise GraphfixError(
            "--labels are for training, so they need --recover; to score a build on labels, give --data"
        )
    tools = Toolchain(
        options.tvmc, options.tvmc_timeout, options.host, options.driver, os.fspath(options.sdk or "") or None
    )
    target.backend.check(steps.scheme_of(options), tools)
    inputs = [Path(path) for path in (source, calib, data, labels, sample) if isinstance(path, str | os.PathLike)]
    check_destination(Path(output), inputs)
    for path in (Path(each) for each in (data, labels, sample) if each is not None):
        if not path.exists():  # Before any calibration data is read.
            raise GraphfixError(f"There is no file or folder {path}.")
    with using_jobs(options.jobs):
        progress("reading the model", 0.0)
        model = Source(source, options, calib, scoring)
        problems = _check_data(model, options, scoring, progress)
        named = None if sample is None else read_input(Path(sample), input_specs(model.normalized), model.preprocess)
        meaning = find_meaning(model, scoring, is_narrowed=bool(options.classes))
        scored = None if data is None else Path(data)
        accuracy = AccuracyCheck(model, meaning, scored, options.max_drop)
        labelled = None if labels is None else read_labels(Path(labels), scored, model, meaning)
        if options.has_budget or options.optimize != "none":
            options = for_a_search(options, model, target)
        job = Job(model, Path(output), inputs, tools, accuracy, meaning, asked, progress, problems, labelled, named)
        if options.recover is None:
            return _first_within_max_drop(job, options, None)
        return recovering(job, options, lambda recoverer: _first_within_max_drop(job, options, recoverer))


def _check_data(source: Source, options: Options, scoring: EvalOptions, progress: Progress) -> list[Problem]:
    data, inputs = source.drawn, input_specs(source.normalized)
    if data.origin == "generated":
        return []
    if data.origin == "arrays" and source.preprocess:
        check_flags(source.preprocess, inputs, value_ranges(source.samples.used, inputs))
    # With fewer classes or at another size it finds less, whatever the preprocessing.
    as_trained = (source.before_resizing if data.origin == "images" else None) or source.unnarrowed()
    problems = data_problems(as_trained, data.fit, options.preprocess, scoring)
    for problem in problems:
        progress(f"{WARNING}{problem.text}", 0.05)
    return problems


def _build(
    job: Job, options: Options, search: Search | None, recoverer: Recoverer | None, budget: BudgetSearch | None = None
) -> Report:
    target = get_target(options, for_a_build=True)
    with staged(job.output, job.inputs) as staging:
        folder = staging.files
        if recoverer is None:
            draft = steps.rewritten(job.source, options, target, folder, job.progress)
        else:
            draft = recoverer.rewritten(options, target, folder)
        network, stages = draft.staged.network, draft.delivery.stages
        cpu_inputs = writer.write_cpu_stages(folder, network, stages, draft.verifier.samples[0])
        with compiling_aside(folder, cpu_inputs, job.tools.host) as coming:
            draft = steps.quantized(replace(draft, search=search), job.progress)
            if budget is not None:
                budget.check(reporting.timing_of(draft))
            if recoverer is not None:
                draft = recoverer.recovered(draft)
            written = steps.written(draft, job.meaning, folder, job.progress)
            measured = _measure(job, draft, written)
            steps.write_samples(draft, written, job.sample)
            job.progress("compiling", 0.95)
            libraries = coming.result()

        sources = source_layers(map(vars, describe_nodes(draft.staged.stages, {})))
        compiles = compile_stages(folder, written.manifest, draft.target.backend, job.output, job.tools, sources)
        report = reporting.describe(job, draft, written, measured, compiles + libraries)
        if budget is not None:
            if recoverer is None:  # Training is not thrown away for the vendor's other estimate.
                budget.check(reporting.timing_of(draft, compiles))
            report = replace(report, frontier=budget.frontier())
        report = reporting.write_reports(report, draft, written, job.meaning.reading)
        manifest = record.completed(written.manifest, job, draft, report)
        if options.plan is not None:
            (folder / plan.FILE_NAME).write_text(options.choices.to_json(), "utf-8")
        if problem := failure(compiles):
            kept = staging.set_aside(manifest)
            raise GraphfixError(
                f"{problem}; the finished files are in {kept}, and any earlier build is unchanged. "
                f"To run only the compile again: {command_to_compile(kept, job.output, job.tools)}"
            )
        staging.publish(manifest)
    if recoverer is not None:
        recoverer.remove_checkpoints()
    return report


def _measure(job: Job, draft: Draft, written: steps.Written) -> reporting.Measured:
    job.progress("measuring accuracy", 0.88)
    accuracy = job.accuracy.measure(written.build, written.agreement)
    enforce(accuracy)
    judgement = judge(draft, written.build, written.agreement, accuracy, job.problems, job.meaning)
    return reporting.Measured(accuracy, judgement)


def _within_budget(job: Job, options: Options, recoverer: Recoverer | None) -> Report:
    budget = BudgetSearch(job, options)
    while True:
        try:
            return _build(job, budget.options, None, recoverer, budget)
        except OverBudget as excess:
            budget.tighten(excess)


def _first_within_max_drop(job: Job, options: Options, recoverer: Recoverer | None) -> Report:
    if options.has_budget:
        return _within_budget(job, options, recoverer)
    for chosen, search in _choices(job, options, recoverer):
        try:
            return _build(job, chosen, search, None if chosen.recover is None else recoverer)
        except TooMuchLost as error:
            refusal = error
    raise refusal


def _choices(job: Job, options: Options, recoverer: Recoverer | None) -> Iterator[tuple[Options, Search | None]]:
    """The options to build with, and others for when that build loses too much."""
    if options.optimize == "none":
        yield options, None
    elif recoverer is not None and (earlier := recoverer.earlier_search()):
        yield replace(options, optimize="none", plan=earlier[0]), earlier[1]
        yield from searched_plans(job, replace(options, recover=None))
    else:
        yield from searched_plans(job, options)
