"""Distils the quantized stages from the source model, with no labels."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from graphfix.config.budget import Budget
from graphfix.data.samples import Calibration
from graphfix.evaluate.agreement import agreement
from graphfix.ir.network import Network
from graphfix.ir.nodes import element_count, macs
from graphfix.ir.stage import Stage
from graphfix.quantize.stage import IntegerStage
from graphfix.train.augment import Augmenter
from graphfix.train.blocks import Block
from graphfix.train.checkpoint import Checkpoint, TrainingState
from graphfix.train.labelled import Labelled
from graphfix.train.module import Values
from graphfix.train.objective import Lesson, Objective, Term
from graphfix.train.optimizer import Optimizer
from graphfix.train.record import Check, Recovery
from graphfix.train.student import Student, Trained, Weights
from graphfix.train.supervision import Supervision
from graphfix.train.workers import Workers

_ROUNDS_FROM = 0.6
"""The share of the run after which it trains on rounded weights and activations."""
_SETTLES_FROM = 0.95
"""From here the integer weights are final, and only scales and biases move to suit them."""
_LOW_BIT_SETTLES_FROM = 0.85
"""With few bits it rounds from the start, and each weight that flips matters more."""
_FEATURE_WEIGHT = 8.0
"""Features give a far less noisy gradient than outputs do, which matters most while the rate is high."""
_COMPRESSED_RATE_FACTOR, _LOW_BIT_RATE_FACTOR = 1.5, 4.0
"""A pruned network has further to go, and a low-bit weight must move far before it changes at all."""
_WARM_UP_STEPS = 12
_FULL_RATE_STEPS = 50
_CHECKS = 8
_SHARE_OF_THE_SOURCE = 0.1
_LONGEST_UNSAVED_SECONDS = 300
_SIZING_SAMPLES = 16
_MACS_FOR_A_WEIGHT = 1300
_GPU_BATCH = 32
_GPU_VALUES, _CPU_VALUES = 1e9, 4e7
"""The most that the source's tensors may hold for one batch."""
_BLOCK_BOOST, _REHEARSALS, _REHEARSAL_WEIGHT = 4.0, 4, 2.0
"""The factor on a block's rate; its kept samples for each new one; and how much more than those they count."""


@dataclass(frozen=True)
class Task:
    """The stages are to imitate `source` on `data`."""

    source: Network
    stages: Sequence[Stage]
    integer: Mapping[str, IntegerStage]
    data: Calibration
    seed: int
    is_compressed: bool
    coarse: Collection[str] = ()
    """The source nodes whose replacements are only roughly like them."""
    labelled: Labelled | None = None


Save = Callable[[TrainingState], None]


def distil(
    task: Task,
    workers: Workers,
    budget: Budget,
    checkpoint: Checkpoint | None,
    save: Save,
    progress: Callable[[str, float], None],
) -> tuple[Trained, Recovery]:
    """The best stages by the held-back samples, if training helped. Only the first process judges and saves."""
    trainer = _Trainer(task, workers)
    if checkpoint is not None:
        trainer.resume(checkpoint.state_for(trainer.state.weights))
    resumed_at = trainer.state.step
    trainer.train(budget, save, progress)
    state = trainer.state
    history = [Check(int(row["step"]), row["seconds"], row["error"], row["agreement"]) for row in state.history]
    record = Recovery(
        state.step,
        round(state.seconds, 1),
        workers.device.type,
        workers.size,
        resumed_at,
        state.best_step,
        history,
        trainer.drawn / (task.labelled.count if task.labelled else len(task.data.fit)),
    )
    return {} if state.best is None else trainer.student.export(state.best), record


class _Trainer:
    def __init__(self, task: Task, workers: Workers) -> None:
        source, data, student = task.source, task.data, Student(task.stages, task.integer, workers.device)
        self._rate_factor = _COMPRESSED_RATE_FACTOR if task.is_compressed else 1.0
        self.student, self._workers, self._seed, self._held_back = student, workers, task.seed, list(data.check)
        sizing = list(data.fit[:_SIZING_SAMPLES])
        self._objective = Objective(source, student, sizing, task.coarse)
        self._augmenter = Augmenter(data.fit, workers.device, mosaics=bool(self._objective.tables))
        # More views of the few held-back samples, so that chance has less say in which state is kept.
        views = Augmenter(list(self._held_back), workers.device, mosaics=bool(self._objective.tables))
        self._held_back += [{n: x.cpu().numpy() for n, x in views.draw(at).items()} for at in range(len(data.check))]
        names, targets = self._objective.outputs, map(self._objective.targets, self._held_back)
        self._expected = [{name: seen[name].clone() for name in names} for seen in targets]
        self._supervision = task.labelled and Supervision(task.labelled, student, self._objective)
        start = student.starting_weights()
        self._batch, self._rounds = _batch_and_rounds(source, start, workers.device)
        self._parts = workers.shares * self._rounds
        weight_rate_factor = _LOW_BIT_RATE_FACTOR if student.is_low_bit else 1
        self._optimizer = Optimizer(start, student.levels(sizing), workers.threads, weight_rate_factor)
        self._blocks = [(block, student.positions(block.nodes)) for block in self._objective.blocks]
        self._optimizer.boosts = {at: _BLOCK_BOOST for _, positions in self._blocks for at in positions}
        self.state = TrainingState(start, _copy(start), self._optimizer.states)
        self._first_distance, score = self._measure()
        self._least_error = 1.0
        self.state.history.append({"step": 0, "seconds": 0.0, "error": 1.0, "agreement": score})

    @property
    def drawn(self) -> int:
        """How many samples it has trained on."""
        return self.state.step * self._workers.size * self._parts * self._batch

    def resume(self, state: TrainingState) -> None:
        self.state, self._optimizer.states = state, state.moments
        best, state.best = state.best, None
        best_step, state.best_step = state.best_step, 0
        if best is not None:  # Measured again, since this machine may have calibrated a little differently.
            self._offer(best, best_step)

    def train(self, budget: Budget, save: Save, progress: Callable[[str, float], None]) -> None:
        state = self.state
        started = time.monotonic() - state.seconds
        done = checked_share = budget.share_spent(state.step, state.seconds)
        checked_seconds = state.seconds
        while done < 1:
            progress(f"recovering: step {state.step}, error {self._least_error:.0%}", done)
            self._step(done)
            state.seconds = self._workers.from_first(time.monotonic() - started)
            done = budget.share_spent(state.step, state.seconds)
            is_due = int(done * _CHECKS) > int(checked_share * _CHECKS)
            if is_due or state.seconds - checked_seconds > _LONGEST_UNSAVED_SECONDS:
                checked_share, checked_seconds = done, state.seconds
                self._check(save)

    def _step(self, done: float) -> None:
        state = self.state
        is_low_bit = self.student.is_low_bit
        settles = done >= (_LOW_BIT_SETTLES_FROM if is_low_bit else _SETTLES_FROM)
        if settles and not state.is_settling:
            state.weights = _copy(state.average)
        state.is_settling = settles
        self.student.load(state.weights, rounded=is_low_bit or done >= _ROUNDS_FROM)
        each, lessons = zip(*self._workers.threads.map(self._gradients, range(self._parts)), strict=True)
        gradients = [functools.reduce(torch.add, parts) for parts in zip(*each, strict=True)]
        for (block, positions), taught in zip(self._blocks, zip(*lessons, strict=True), strict=True):
            for lesson in taught:
                block.keep(*lesson)
            self._rehearse(block, positions, gradients)
        gradients = self._workers.average(gradients)
        state.step += 1
        rate = min(state.step / _WARM_UP_STEPS, _rate_decay(state.step)) * (1 - done) * self._rate_factor
        self._optimizer.step(state.weights, gradients, state.step, rate, keep_steps=state.is_settling)
        for average, weights in zip(state.average, state.weights, strict=True):
            average.lerp_(weights, min(12 / state.step, 1))

    def _gradients(self, part: int) -> tuple[Weights, list[Lesson]]:
        """For some new samples, and of unit length."""
        workers, step = self._workers, self.state.step
        first = self.drawn + (workers.rank * self._parts + part) * self._batch
        numbers = range(first, first + self._batch)
        drawn = list((workers.threads.map if workers.shares == 1 else map)(self._draw, numbers))
        batch = {name: torch.stack([sample[name] for sample, _ in drawn]) for name in drawn[0][0]}
        terms = [term for _, term in drawn if term]
        loss, lessons = self._objective.loss(batch, _FEATURE_WEIGHT * _rate_decay(step), terms)
        return _of_length(self.student.gradients(loss), 1.0), lessons

    def _draw(self, number: int) -> tuple[Values, Term | None]:
        if self._supervision:  # Samples with no labels would pull the network back to the source.
            return self._supervision.draw(number, self._seed)
        return self._augmenter.draw(number, self._seed), None

    def _rehearse(self, block: Block, positions: Sequence[int], gradients: Weights) -> None:
        """Adds what earlier samples say about the block's layers."""

        def share(number: int) -> Weights:
            rng = np.random.default_rng([self._seed, self.state.step, self._workers.rank, number])
            loss = block.loss(rng, _REHEARSALS * self._batch * self._rounds)
            return [] if loss is None else _of_length(self.student.layer_gradients(loss, positions), weight)

        own = [gradients[2 * at + part] for at in positions for part in (0, 1)]
        weight = _REHEARSAL_WEIGHT * _length(own) / self._workers.shares
        for more in list(self._workers.threads.map(share, range(self._workers.shares))):
            for total, gradient in zip(own, more, strict=False):
                total.add_(gradient)

    def _check(self, save: Save) -> None:
        state = self.state
        if self._workers.rank == 0:
            error, score = self._offer(state.average, state.step)
            state.history.append(
                {"step": state.step, "seconds": round(state.seconds, 1), "error": round(error, 4), "agreement": score}
            )
            save(state)
        # Rounding differs between machines, so their copies would drift apart.
        state.weights = self._workers.average(state.weights)

    def _offer(self, weights: Weights, step: int) -> tuple[float, float]:
        self.student.load(weights, rounded=True)
        distance, score = self._measure()
        error = distance / self._first_distance
        if self._supervision:  # Labels may well lead away from the source.
            error = _SHARE_OF_THE_SOURCE * error + (1 - _SHARE_OF_THE_SOURCE) * self._supervision.error()
        if error < self._least_error:
            self._least_error, self.state.best, self.state.best_step = error, _copy(weights), step
        return error, score

    def _measure(self) -> tuple[float, float]:
        """The loaded weights' distance from the source, and their agreement, on the held-back samples."""
        names = self._objective.outputs
        got = list(self._workers.threads.map(torch.no_grad()(lambda x: self.student.run(x, names)), self._held_back))
        error = sum(map(self._objective.output_error, got, self._expected))
        wanted, actual = (
            [{n: each[n].cpu().numpy() for n in names} for each in side] for side in (self._expected, got)
        )
        return max(error, 1e-12), round(min(agreement(wanted, actual).values()), 4)


def _batch_and_rounds(source: Network, weights: Weights, device: torch.device) -> tuple[int, int]:
    """How many samples go through the network at once, and how many such batches a thread does in a step."""
    values = sum(element_count(tensor) for node in source.nodes for tensor in node.outputs)
    if device.type != "cpu":
        return int(np.clip(_GPU_VALUES / values, 2, _GPU_BATCH)), 1
    # With many weights on small maps, a step of the optimizer costs as much as several samples.
    count = sum(tensor.numel() for tensor in weights)
    samples = int(np.clip(_MACS_FOR_A_WEIGHT * count / sum(map(macs, source.nodes)), 1, 4)) if count > 10**6 else 1
    return (samples, 1) if samples * values <= _CPU_VALUES else (1, samples)


def _length(gradients: Weights) -> float:
    return float(torch.stack([gradient.norm() for gradient in gradients]).norm())


def _of_length(gradients: Weights, wanted: float) -> Weights:
    length = _length(gradients)
    return [each * (wanted / length) if 0 < length < np.inf else torch.zeros_like(each) for each in gradients]


def _rate_decay(step: int) -> float:
    """A longer run gathers more noise, so it needs smaller steps. Its length is not known under a time budget."""
    return (_FULL_RATE_STEPS / max(step, _FULL_RATE_STEPS)) ** 0.4


def _copy(weights: Weights) -> Weights:
    return [tensor.clone() for tensor in weights]
