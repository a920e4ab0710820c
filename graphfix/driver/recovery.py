"""Runs `--recover` for the pipeline, and resumes it. torch is imported only once there is something to train."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.config.budget import Budget
from graphfix.config.options import Options
from graphfix.config.plan import Plan
from graphfix.driver import steps, stored_draft
from graphfix.driver.checkpoint_names import checkpoint_path, version_1_path
from graphfix.driver.draft import Draft
from graphfix.driver.job import Job
from graphfix.driver.verification import Verifier
from graphfix.ir.network import Network, assemble
from graphfix.partition.rewriting import into_stages
from graphfix.passes import AttentionToConv
from graphfix.quantize.stage import IntegerStage
from graphfix.report.model import Report, Search
from graphfix.targets.base import Target
from graphfix.targets.first_release import as_first_released

if TYPE_CHECKING:
    from graphfix.train.student import Trained
    from graphfix.train.workers import Workers


class _LeftToTheFirstProcess(Exception):
    """Training is over, and only the first of torchrun's processes writes the build."""


def recovering(job: Job, options: Options, build: Callable[[Recoverer], Report]) -> Report:
    """Under torchrun, every process returns the first one's report, once that has written the build."""
    from graphfix.train.workers import joined

    with joined() as workers:
        try:
            report = build(Recoverer(job, options, workers))
        except _LeftToTheFirstProcess:
            return workers.wait_for_first(None)
        return workers.wait_for_first(report)


class Recoverer:
    def __init__(self, job: Job, options: Options, workers: Workers) -> None:
        from graphfix.train.checkpoint import Checkpoint, damaged

        self._job, self._workers = job, workers
        self._paths = [checkpoint_path(job.output, job.source, options, job.labelled.digest if job.labelled else None)]
        self._checkpoint = Checkpoint.read(self._paths[0], workers)
        self._stored = None
        if self._checkpoint is not None:
            try:
                self._stored = stored_draft.from_bytes(self._checkpoint.network)
            except Exception as error:  # ZIP, JSON, ONNX and NumPy each have their own.
                raise damaged(self._paths[0]) from error

    def earlier_search(self) -> tuple[Plan, Search] | None:
        """What chose the network that was being trained."""
        if self._stored is None or self._stored.search is None:
            return None
        return self._stored.plan, self._stored.search

    def rewritten(self, options: Options, target: Target, folder: Path) -> Draft:
        """The network that a checkpoint holds or needs, or else a new one."""
        from graphfix.train.checkpoint import Checkpoint

        job, source = self._job, self._job.source
        if options.toolchain is None and job.labelled is None:  # Version 1 knew only upstream TVM, and no labels.
            self._paths.append(version_1_path(job.output, source, options))
        if self._stored is not None:
            verifier = Verifier(source, source.samples.check)
            verifier.resume(self._stored.passes, self._stored.staged.network)
            if options.dump_after:
                verifier.warnings.append("--dump-after wrote nothing: the network came from the recovery checkpoint")
            return Draft(source, options, target, verifier, self._stored.staged, self._stored.integer)
        self._checkpoint = Checkpoint.read(self._paths[-1], self._workers) if self._paths[1:] else None
        if self._checkpoint is not None:
            target = as_first_released(target)
        return steps.rewritten(source, options, target, folder, job.progress)

    def recovered(self, draft: Draft) -> Draft:
        from graphfix.train.checkpoint import Checkpoint
        from graphfix.train.recovery import Task, distil

        options, source = draft.options, draft.source
        assert options.recover is not None
        # Training tells a detector's outputs by its head, so that is always a stage of its own.
        staged = draft.staged if draft.integer else into_stages(draft.staged, draft.target, whole_head=True)
        coarse = [
            site for step in draft.verifier.passes if step.name == AttentionToConv.name for site in step.rewritten
        ]
        task = Task(
            source.network(),
            staged.stages,
            draft.integer,
            source.samples,
            options.seed,
            options.changes_layers,
            coarse,
            self._job.labelled,
        )
        network = stored_draft.to_bytes(draft)
        trained, recovery = distil(
            task,
            self._workers,
            Budget.parse(options.recover),
            self._checkpoint,
            lambda state: Checkpoint(self._paths[0], state, network).save(),
            lambda label, done: self._job.progress(label, 0.5 + 0.35 * done),
        )
        if self._workers.rank:
            raise _LeftToTheFirstProcess
        return replace(_with_trained(draft, trained), recovery=recovery)

    def remove_checkpoints(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)


def _with_trained(draft: Draft, trained: Trained) -> Draft:
    integer = {name: stage for name, stage in trained.items() if isinstance(stage, IntegerStage)}
    floats = {node.name: node for stage in trained.values() if isinstance(stage, Network) for node in stage.nodes}
    if floats:
        whole = draft.staged.network
        nodes = [floats.get(node.name, node) for node in whole.nodes]
        staged = replace(draft.staged, network=assemble(nodes, whole.inputs, whole.outputs, whole.provenance))
        draft = replace(draft, staged=into_stages(staged, draft.target))
    return replace(draft, integer=draft.integer | integer)
