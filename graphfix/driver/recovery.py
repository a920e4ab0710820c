"""Runs `--recover` for the pipeline, and resumes it. torch is imported only once there is something to train."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.config.budget import Budget
from graphfix.config.options import Options, ResolvedOptions
from graphfix.data.cache import Cache
from graphfix.driver import phases, stored_draft
from graphfix.driver.checkpoint_names import checkpoint_paths
from graphfix.driver.draft import Draft, Progress, Recipe
from graphfix.driver.float_phase import Pause, modes_left
from graphfix.driver.job import Job
from graphfix.driver.source import Source
from graphfix.driver.verification import Verifier
from graphfix.ir.network import Network, assemble
from graphfix.partition.rewriting import Rewritten, Staged, into_stages, rewrite_further
from graphfix.passes.compress.prune.gradual import Goal
from graphfix.quantize.stage import IntegerStage
from graphfix.report.model import Report
from graphfix.targets.base import Target

if TYPE_CHECKING:
    from graphfix.train.checkpoint import TrainingState
    from graphfix.train.training import Result, Trained
    from graphfix.train.workers import Workers

_FEWEST_STEPS, _FEWEST_SECONDS = 200, 120
"""A shorter run has no float phase."""
_FLOAT_SHARE = 0.8


class _LeftToTheFirstProcess(Exception):
    """Training is over, and only the first of torchrun's processes writes the build."""


def recovering(job: Job, build: Callable[[Recoverer | None], Report]) -> Report:
    """Under torchrun, every process returns the first one's report, once that has written the build."""
    if job.options.recover is None:
        return build(None)
    from graphfix.train.workers import joined

    with joined() as workers:
        try:
            report = build(Recoverer(job, workers))
        except _LeftToTheFirstProcess:
            return workers.wait_for_first(None)
        return workers.wait_for_first(report)


class Recoverer:
    def __init__(self, job: Job, workers: Workers) -> None:
        from graphfix.train.checkpoint import Checkpoint, damaged, refuse_version_1

        assert job.options.recover is not None
        self._job, self._workers, self._budget = job, workers, Budget.parse(job.options.recover)
        # A search chooses among networks that have not trained, so its choice must be built as it was.
        is_long = self._budget.amount >= (_FEWEST_STEPS if self._budget.counts_steps else _FEWEST_SECONDS)
        self._may_pause = is_long and not job.options.is_searched
        self._paths = checkpoint_paths(job.output, job.source, job.options, job.labelled)
        self._checkpoint = next(filter(None, (Checkpoint.read(path, workers) for path in self._paths)), None)
        self._own = {self._paths[0], *([self._checkpoint.path] if self._checkpoint else [])}
        self._stored = None
        if self._checkpoint is None:
            refuse_version_1(job.output.resolve())
            return
        try:
            self._stored = stored_draft.from_bytes(self._checkpoint.network)
        except Exception as error:  # ZIP, JSON, ONNX and NumPy each have their own.
            raise damaged(self._checkpoint.path) from error
        job.source.note_task(self._stored.staged.network)

    def earlier_recipe(self, options: ResolvedOptions) -> Recipe | None:
        """The one that a search chose for the network that was being trained."""
        return Recipe.planned(options, self._stored.plan, search=self._stored.search) if self._stored else None

    def rewritten(self, source: Source, recipe: Recipe, folder: Path, progress: Progress) -> Draft:
        """The network that a checkpoint holds, or else a new one, after any float phase."""
        stored, target, options = self._stored, recipe.target, recipe.options
        if stored is None and not self._may_pause:
            return phases.rewritten(source, recipe, folder, progress)
        verifier, after_pass = phases.start_rewriting(source, options, folder, progress)
        if stored is not None:
            _take_over(verifier, stored, options)
            if not stored.is_paused:
                return Draft(stored.staged, verifier.checks, stored.integer, Cache(), stored.recovery, stored.teacher)
        pause, samples = Pause.within(target.passes, compresses=options.changes_layers), source.samples.fit
        if stored is None:
            phases.staged_for(target, source.sketch(target, options.cut))  # Any refusal comes before the training.
            so_far = source.rewrite(replace(target, passes=pause.before), options.cut, after_pass)
            is_needed, late, count = pause.has_coarse_change(so_far), None, len(so_far.outcomes)
            if is_needed and not options.changes_layers and _can_train(so_far):
                so_far = rewrite_further(so_far, pause.early_activations(), target, samples, after_pass)
                late = modes_left(so_far.outcomes[count:])
            staged = pause.stages(so_far)
        else:
            staged, is_needed, late = stored.staged, True, stored.late_activations
        draft, goal = Draft(staged, verifier.checks, late_activations=late), pause.goal(staged)
        network, rest = staged.network, pause.rest()
        if is_needed and _can_train(staged) and (goal or not pause.pruning):
            result = self._train(
                recipe, draft, staged, self._budget.part(_FLOAT_SHARE), (0.1, 0.2), goal, is_paused=True
            )
            network, rest = _with_floats(network, result.trained), pause.rest_after_training(goal, result.removed, late)
            # The part of attention that no convolution can learn would drown the gradients of the smaller errors.
            draft = replace(draft, recovery=result.record, teacher=None if options.changes_layers else network.copy())
            verifier.resume(verifier.checks.passes, network)
        whole = rewrite_further(Rewritten(network, staged.head, []), rest, target, samples, after_pass)
        return replace(draft, staged=phases.staged_for(target, whole), checks=verifier.checks)

    def recovered(self, recipe: Recipe, draft: Draft) -> Draft:
        earlier = draft.recovery
        # Training tells a detector's outputs by its head, so that is always a stage of its own.
        staged = draft.staged if draft.integer else into_stages(draft.staged, recipe.target, whole_head=True)
        budget = self._budget.less(earlier.steps, earlier.seconds) if earlier else self._budget
        result = self._train(recipe, draft, staged, budget, (0.5, 0.35))
        if self._workers.rank:
            raise _LeftToTheFirstProcess
        record = result.record.after(earlier) if earlier else result.record
        return replace(_with_trained(draft, result.trained, recipe.target), recovery=record, cache=Cache())

    def _train(
        self,
        recipe: Recipe,
        draft: Draft,
        staged: Staged,
        budget: Budget,
        span: tuple[float, float],
        pruning: Goal | None = None,
        *,
        is_paused: bool = False,
    ) -> Result:
        """One phase. `span` is the share of the run that is over when it starts, and the share that it takes."""
        from graphfix.evaluate.dense import dense_decoder
        from graphfix.train.checkpoint import Checkpoint
        from graphfix.train.recovery import distil
        from graphfix.train.training import Training

        options, source, job = recipe.options, self._job.source, self._job
        training = Training(
            source.network() if draft.teacher is None else draft.teacher,
            staged.stages,
            draft.integer,
            source.samples,
            source.task,
            options.seed,
            options.changes_layers,
            job.labelled,
            pruning,
            draft.recovery,
            dense_decoder(source.network(), source.predictor()) if source.task.decoder else None,
        )
        network = stored_draft.to_bytes(recipe, draft, is_paused=is_paused)
        checkpoint, self._checkpoint = self._checkpoint, None

        def save(state: TrainingState) -> None:
            Checkpoint(self._paths[0], state, network).save()
            if checkpoint is not None and checkpoint.path != self._paths[0]:  # Other data could match its name.
                checkpoint.path.unlink(missing_ok=True)

        def progress(label: str, done: float) -> None:
            job.progress(label, span[0] + span[1] * done)

        return distil(training, self._workers, budget, checkpoint, save, progress)

    def remove_checkpoints(self) -> None:
        for path in self._own:
            path.unlink(missing_ok=True)


def _can_train(model: Rewritten | Staged) -> bool:
    from graphfix.train.operators import operator_for

    return all(operator_for(node) for node in model.network.nodes if node.name not in model.head)


def _take_over(verifier: Verifier, stored: stored_draft.StoredDraft, options: Options) -> None:
    verifier.resume(stored.passes, stored.staged.network)
    if options.dump_after:
        verifier.checks.warnings.append(
            "--dump-after wrote nothing for the passes whose result the recovery checkpoint held"
        )


def _with_floats(whole: Network, trained: Trained) -> Network:
    floats = {node.name: node for stage in trained.values() if isinstance(stage, Network) for node in stage.nodes}
    return assemble(
        [floats.get(node.name, node) for node in whole.nodes], whole.inputs, whole.outputs, whole.provenance
    )


def _with_trained(draft: Draft, trained: Trained, target: Target) -> Draft:
    integer = {name: stage for name, stage in trained.items() if isinstance(stage, IntegerStage)}
    if len(integer) < len(trained):
        staged = replace(draft.staged, network=_with_floats(draft.staged.network, trained))
        draft = replace(draft, staged=into_stages(staged, target))
    return replace(draft, integer=draft.integer | integer)
