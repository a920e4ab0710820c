"""The path of a model, from an ONNX file to a build folder."""

from pathlib import Path

from graphfix.artifact.staging import staged
from graphfix.config.options import Options
from graphfix.driver import phases, record, reporting
from graphfix.driver.compiling import compiled, publish
from graphfix.driver.draft import Progress, Recipe
from graphfix.driver.edges import with_edges
from graphfix.driver.job import Job, PathLike
from graphfix.driver.recovery import Recoverer, recovering
from graphfix.driver.search import build_first_that_holds
from graphfix.driver.search.floor import check_floor
from graphfix.driver.search.goals import check_budget
from graphfix.driver.verdict import judge, measured
from graphfix.evaluate.options import EvalOptions
from graphfix.ir.cores import using_jobs
from graphfix.ir.files import ModelSource
from graphfix.report.model import Report


def compile(
    source: ModelSource,
    output: PathLike,
    options: Options | None = None,
    *,
    calib: PathLike | None = None,
    data: PathLike | None = None,
    labels: PathLike | None = None,
    sample: PathLike | None = None,
    scoring: EvalOptions | None = None,
    progress: Progress = lambda label, done: None,
) -> Report:
    """Do all that `graphfix run` does. Check the report's `status`: a collapsed model is still written."""
    options, paths = options or Options(), {"calib": calib, "data": data, "labels": labels, "sample": sample}
    with using_jobs(options.jobs):
        job = Job(source, Path(output), options, scoring or EvalOptions(), progress, **paths)
        return recovering(job, lambda recoverer: build_first_that_holds(job, recoverer, _build))


def _build(job: Job, recipe: Recipe, recoverer: Recoverer | None) -> Report:
    source, progress = job.source, job.progress
    with staged(job.output, job.inputs) as staging:
        rewritten = recoverer.rewritten if recoverer else phases.rewritten
        draft = rewritten(source, recipe, staging.files, progress)
        draft = phases.quantized(source, recipe, draft, progress)
        if job.options.has_budget:
            check_budget(job, recipe, with_edges(source, recipe, draft))
        if recoverer:
            draft = recoverer.recovered(recipe, draft)
        files = phases.written(source, recipe, draft, staging.files, progress)
        progress("measuring accuracy", 0.88)
        check_floor(job, recipe, files, measures := measured(files))
        judgement = judge(files, measures, job.accuracy.within_max_drop(files))
        phases.write_sample(files, job.sample)
        compiles = compiled(job, recipe, files)
        if job.options.has_budget and not recoverer:  # Training is not thrown away for the vendor's other estimate.
            check_budget(job, recipe, files.draft, compiles)
        report = reporting.reported(job, recipe, files, judgement, compiles)
        publish(job, staging, record.completed(files, job.asked, report), compiles)
    if recoverer:
        recoverer.remove_checkpoints()
    return report
