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
from graphfix.driver.checkpoint_names import checkpoint_paths, version_1_path
from graphfix.driver.draft import Draft
from graphfix.driver.float_phase import Pause
from graphfix.driver.job import Job
from graphfix.driver.verification import Verifier
from graphfix.ir.network import Network, assemble
from graphfix.partition.rewriting import Rewritten, Staged, into_stages, rewrite_further
from graphfix.passes import AttentionToConv
from graphfix.passes.compress.prune.gradual import Goal
from graphfix.quantize.stage import IntegerStage
from graphfix.report.model import Report, Search
from graphfix.targets.base import Target
from graphfix.targets.first_release import as_first_released

if TYPE_CHECKING:
    from graphfix.train.checkpoint import TrainingState
    from graphfix.train.task import Result, Trained
    from graphfix.train.workers import Workers

_FEWEST_STEPS, _FEWEST_SECONDS = 200, 120
"""A shorter run has no float phase."""
_FLOAT_SHARE, _FLOAT_SHARE_IF_COMPRESSED, _FLOAT_SHARE_IF_ALSO_LOW_BIT = 0.8, 0.88, 0.7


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

        assert options.recover is not None
        self._job, self._workers, self._budget = job, workers, Budget.parse(options.recover)
        # A search chooses among networks that have not trained, so its choice must be built as it was.
        is_searched = options.has_budget or options.optimize != "none"
        is_long = self._budget.amount >= (_FEWEST_STEPS if self._budget.counts_steps else _FEWEST_SECONDS)
        self._may_pause = is_long and not is_searched
        self._paths = checkpoint_paths(job.output, job.source, options, job.labelled)
        self._checkpoint = next(filter(None, (Checkpoint.read(path, workers) for path in self._paths)), None)
        self._stored = None
        if self._checkpoint is not None:
            try:
                self._stored = stored_draft.from_bytes(self._checkpoint.network)
            except Exception as error:  # ZIP, JSON, ONNX and NumPy each have their own.
                raise damaged(self._checkpoint.path) from error

    def earlier_search(self) -> tuple[Plan, Search] | None:
        """What chose the network that was being trained."""
        if self._stored is None or self._stored.search is None:
            return None
        return self._stored.plan, self._stored.search

    def rewritten(self, options: Options, target: Target, folder: Path) -> Draft:
        """The network that a checkpoint holds or needs, or else a new one."""
        from graphfix.train.checkpoint import Checkpoint

        job, source = self._job, self._job.source
        may_be_version_1 = options.toolchain is None and job.labelled is None  # It knew only upstream TVM.
        if may_be_version_1:
            self._paths.append(version_1_path(job.output, source, options))
        stored = self._stored
        if stored is not None and not stored.is_paused:
            verifier = Verifier(source, source.samples.check)
            _take_over(verifier, stored, options)
            draft = Draft(source, options, target, verifier, stored.staged, stored.integer)
            return replace(draft, recovery=stored.recovery, teacher=stored.teacher)
        if stored is None and may_be_version_1:
            self._checkpoint = Checkpoint.read(self._paths[-1], self._workers)
            if self._checkpoint is not None:
                source.samples = source.drawn  # Its network is made again, from the very same samples.
                return steps.rewritten(source, options, as_first_released(target), folder, job.progress)
        if stored is None and not self._may_pause:
            return steps.rewritten(source, options, target, folder, job.progress)
        return self._with_float_phase(options, target, folder)

    def _with_float_phase(self, options: Options, target: Target, folder: Path) -> Draft:
        source, pause = self._job.source, Pause.within(target.passes)
        verifier, after_pass = steps.start_rewriting(source, options, folder, self._job.progress)
        if self._stored is None:
            steps.staged_for(target, source.rewrite(target, cut=options.cut))  # Any refusal comes before the training.
            so_far = source.rewrite(replace(target, passes=pause.before), source.samples.fit, after_pass, options.cut)
            is_needed, late = pause.has_coarse_change(so_far), None
            if is_needed and not options.changes_layers and _can_train(so_far):
                early, late = pause.early_activations()
                so_far = rewrite_further(so_far, early, target, source.samples.fit, after_pass)
            staged = pause.stages(so_far)
        else:
            _take_over(verifier, self._stored, options)
            staged, is_needed, late = self._stored.staged, True, self._stored.late_activations
        draft, goal = Draft(source, options, target, verifier, staged, late_activations=late), pause.goal(staged)
        network, rest = staged.network, pause.rest()
        if is_needed and _can_train(staged) and (goal or not pause.pruning):
            budget = self._budget.part(_float_share(options))
            result = self._train(draft, staged, budget, (0.1, 0.2), goal, is_paused=True)
            network, rest = _with_floats(network, result.trained), pause.rest_after_training(goal, result.removed, late)
            # The part of attention that no convolution can learn would drown the gradients of the smaller errors.
            draft = replace(draft, recovery=result.record, teacher=None if options.changes_layers else network.copy())
            verifier.resume(verifier.passes, network)
        whole = rewrite_further(Rewritten(network, staged.head, []), rest, target, source.samples.fit, after_pass)
        return replace(draft, staged=steps.staged_for(target, whole))

    def recovered(self, draft: Draft) -> Draft:
        earlier = draft.recovery
        # Training tells a detector's outputs by its head, so that is always a stage of its own.
        staged = draft.staged if draft.integer else into_stages(draft.staged, draft.target, whole_head=True)
        budget = self._budget.less(earlier.steps, earlier.seconds) if earlier else self._budget
        result = self._train(draft, staged, budget, (0.5, 0.35))
        if self._workers.rank:
            raise _LeftToTheFirstProcess
        record = result.record.after(earlier) if earlier else result.record
        return replace(_with_trained(draft, result.trained), recovery=record)

    def _train(
        self,
        draft: Draft,
        staged: Staged,
        budget: Budget,
        span: tuple[float, float],
        pruning: Goal | None = None,
        *,
        is_paused: bool = False,
    ) -> Result:
        """One phase. `span` is the share of the run that is over when it starts, and the share that it takes."""
        from graphfix.train.checkpoint import Checkpoint
        from graphfix.train.recovery import distil
        from graphfix.train.task import Task

        options, source, job = draft.options, draft.source, self._job
        since_teacher = draft.verifier.passes if draft.teacher is None else []
        replaced = [step for step in since_teacher if step.name == AttentionToConv.name]
        task = Task(
            source.network() if draft.teacher is None else draft.teacher,
            staged.stages,
            draft.integer,
            source.samples,
            options.seed,
            options.changes_layers,
            [site for step in replaced for site in step.rewritten],
            job.labelled,
            pruning,
            draft.recovery,
            teacher_is_source=draft.teacher is None,
        )
        network = stored_draft.to_bytes(draft, is_paused=is_paused)
        checkpoint, self._checkpoint = self._checkpoint, None

        def save(state: TrainingState) -> None:
            Checkpoint(self._paths[0], state, network).save()
            if checkpoint is not None and checkpoint.path != self._paths[0]:  # Other data could match its name.
                checkpoint.path.unlink(missing_ok=True)

        return distil(
            task,
            self._workers,
            budget,
            checkpoint,
            save,
            lambda label, done: job.progress(label, span[0] + span[1] * done),
        )

    def remove_checkpoints(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)


def _can_train(model: Rewritten | Staged) -> bool:
    from graphfix.train.operators import operator_for

    return all(operator_for(node) for node in model.network.nodes if node.name not in model.head)


def _float_share(options: Options) -> float:
    if not options.changes_layers:
        return _FLOAT_SHARE
    return _FLOAT_SHARE_IF_ALSO_LOW_BIT if options.is_low_bit else _FLOAT_SHARE_IF_COMPRESSED


def _take_over(verifier: Verifier, stored: stored_draft.StoredDraft, options: Options) -> None:
    verifier.resume(stored.passes, stored.staged.network)
    if options.dump_after:
        verifier.warnings.append("--dump-after wrote nothing for the passes whose result the recovery checkpoint held")


def _with_floats(whole: Network, trained: Trained) -> Network:
    floats = {node.name: node for stage in trained.values() if isinstance(stage, Network) for node in stage.nodes}
    return assemble(
        [floats.get(node.name, node) for node in whole.nodes], whole.inputs, whole.outputs, whole.provenance
    )


def _with_trained(draft: Draft, trained: Trained) -> Draft:
    integer = {name: stage for name, stage in trained.items() if isinstance(stage, IntegerStage)}
    if len(integer) < len(trained):
        staged = replace(draft.staged, network=_with_floats(draft.staged.network, trained))
        draft = replace(draft, staged=into_stages(staged, draft.target))
    return replace(draft, integer=draft.integer | integer)
