"""One phase of a recovery: trains float or quantized stages to imitate the teacher."""

import functools
import math
import time
from collections.abc import Callable

import numpy as np
import torch

from graphfix.config.budget import Budget
from graphfix.ir.nodes import element_count, macs
from graphfix.train.augment import Augmenter
from graphfix.train.checkpoint import Checkpoint, TrainingState
from graphfix.train.judge import Judge, error_left
from graphfix.train.module import Values
from graphfix.train.objective import Objective, Term
from graphfix.train.optimizer import Optimizer
from graphfix.train.pace import pace_of
from graphfix.train.pruning import GradualPruning
from graphfix.train.record import Check, Recovery
from graphfix.train.student import Student, Weights
from graphfix.train.supervision import Supervision
from graphfix.train.training import Result, Training
from graphfix.train.workers import Workers

_ROUNDS_FROM = 0.6
"""The share of the run after which it trains on rounded weights and activations."""
_SETTLES_FROM = 0.95
"""From here the integer weights are final, and only scales and biases move to suit them."""
_LOW_BIT_SETTLES_FROM = 0.85
"""With few bits it rounds from the start, and each weight that flips matters more."""
_SIZING_NOISE = 0.3
_WARM_UP_STEPS = 12
_FULL_RATE_STEPS = 50
_CHECKS = 8
_CHANCE = 0.05
"""By how much the few held-back samples may flatter a state. Within that, the one that has trained longer is kept."""
_LONGEST_UNSAVED_SECONDS = 300
_SIZING_SAMPLES = 16
_MACS_FOR_A_WEIGHT = 1300
_GPU_BATCH = 32
_GPU_VALUES, _CPU_VALUES = 1e9, 1e8
"""The most that the teacher's tensors may hold for one batch."""

Save = Callable[[TrainingState], None]


def distil(
    training: Training,
    workers: Workers,
    budget: Budget,
    checkpoint: Checkpoint | None,
    save: Save,
    progress: Callable[[str, float], None],
) -> Result:
    """The best stages by the held-back samples. Only the first process judges and saves."""
    trainer = _Trainer(training, workers)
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
        trainer.drawn / (training.labelled.count if training.labelled else len(training.data.fit)),
    )
    best = workers.from_first(state.best and [tensor.cpu() for tensor in state.best])
    trained = trainer.student.export([tensor.to(workers.device) for tensor in best]) if best else {}
    return Result(trained, record, trainer.pruning.removed_channels(state) if trainer.pruning else {})


class _Trainer:
    def __init__(self, training: Training, workers: Workers) -> None:
        teacher, data = training.teacher, training.data
        student = Student(training.stages, training.integer, workers.device)
        self.student, self._workers, self._training = student, workers, training
        self.pruning = GradualPruning(training.pruning, student.trained[0], workers) if training.pruning else None
        start, sizing = student.starting_weights(), list(data.fit[:_SIZING_SAMPLES])
        self._objective = objective = Objective(
            teacher, student, sizing, training.task, training.decoder, is_compressed=training.is_compressed
        )
        # Before it is pruned, a network may have no error to go by. And labels must be able to lead away from it.
        student.load(_with_noise(start) if self.pruning or training.labelled else start, rounded=True)
        objective.measure_terms(sizing)
        student.load(start, rounded=True)
        levels = student.levels(sizing)
        student.keep_means(levels)
        supervision = Supervision(training.labelled, student, objective) if training.labelled else None
        self._judge = Judge(student, objective, supervision, data.check, workers)
        # With labels, samples that have none would pull the network back to the teacher.
        self._draw = supervision.draw if supervision else _unlabelled(training, objective, workers)
        self._batch, self._rounds = _batch_and_rounds(training, start, workers.device)
        self._parts = workers.shares * self._rounds
        self._pace = pace = pace_of(training, workers.size * self._parts * self._batch, is_low_bit=student.is_low_bit)
        self._optimizer = Optimizer(start, levels, workers.threads, pace.weight_rate)
        self.state = TrainingState(start, _copy(start), self._optimizer.states)
        self._least_error, self._first_losses = 1.0, list[float]()
        if not self.pruning:
            self._start_judging()

    @property
    def drawn(self) -> int:
        """How many samples it has trained on."""
        return self.state.step * self._workers.size * self._parts * self._batch

    def resume(self, state: TrainingState) -> None:
        self.state, self._optimizer.states = state, state.moments
        if self.pruning:
            self._first_losses = state.losses_when_pruned
            self._least_error = min((row["error"] for row in state.history), default=1.0)
            self._objective.leave_out(self.pruning.removed_channels(state))
            return
        best, state.best = state.best, None
        best_step, state.best_step = state.best_step, 0
        if best is not None:  # Measured again, since this machine may have calibrated a little differently.
            self._offer(best, best_step)

    def train(self, budget: Budget, save: Save, progress: Callable[[str, float], None]) -> None:
        state = self.state
        started = time.monotonic() - state.seconds
        done = checked_share = budget.share_spent(state.step, state.seconds)
        checked_seconds = state.seconds
        while done < 1 or not state.history:
            news = f"error {self._least_error:.0%}" if state.history else "pruning"
            progress(f"recovering: step {state.step}, {news}", done)
            self._step(done)
            state.seconds = self._workers.from_first(time.monotonic() - started)
            done = budget.share_spent(state.step, state.seconds)
            if self.pruning:
                self._prune(self.pruning, done)
            is_due = int(done * _CHECKS) > int(checked_share * _CHECKS)
            if is_due or state.seconds - checked_seconds > _LONGEST_UNSAVED_SECONDS:
                checked_share, checked_seconds = done, state.seconds
                self._check(save)

    def _step(self, done: float) -> None:
        state = self.state
        is_low_bit = self.student.is_low_bit
        settles = bool(self._training.integer) and done >= (_LOW_BIT_SETTLES_FROM if is_low_bit else _SETTLES_FROM)
        if settles and not state.is_settling:
            state.weights = _copy(state.average)
        state.is_settling = settles
        rounded = is_low_bit or (bool(self._training.integer) and done >= _ROUNDS_FROM)
        self.student.load(state.weights, rounded=rounded, quick=not rounded or (is_low_bit and not settles))
        each = self._workers.threads.map(self._gradients, range(self._parts))
        gradients = [functools.reduce(torch.add, parts) for parts in zip(*each, strict=True)]
        gradients = self._workers.average(gradients)
        if self.pruning:
            self.pruning.observe(state, gradients)
        state.step += 1
        rate = min(state.step / _WARM_UP_STEPS, _rate_decay(state.step)) * (1 - done) * self._pace.rate
        self._optimizer.step(state.weights, gradients, state.step, rate, keep_steps=state.is_settling)
        if self.pruning:
            self.pruning.mask(state)
        for average, weights in zip(state.average, state.weights, strict=True):
            average.lerp_(weights, min(12 / state.step, 1))

    def _prune(self, pruning: GradualPruning, done: float) -> None:
        state = self.state
        if changed := pruning.advance(state, done):
            list(self._workers.threads.map(self._optimizer.forget_inputs, changed, changed.values()))
            self._objective.leave_out(pruning.removed_channels(state))
        if pruning.is_over(state) and not state.history:
            self._start_judging()
            state.best, state.best_step, state.losses_when_pruned = _copy(state.average), state.step, self._first_losses

    def _gradients(self, part: int) -> Weights:
        """For some new samples, and of unit length."""
        workers, training = self._workers, self._training
        first = self.drawn + (workers.rank * self._parts + part) * self._batch
        first += round((training.earlier.epochs or 0) * len(training.data.fit)) if training.earlier else 0
        draw = functools.partial(self._draw, seed=training.seed)
        drawn = list((workers.threads.map if workers.shares == 1 else map)(draw, range(first, first + self._batch)))
        batch = {name: torch.stack([sample[name] for sample, _ in drawn]) for name in drawn[0][0]}
        age = self.state.step + (training.earlier.steps if training.earlier else 0)
        feature_weight = self._pace.feature_weight * _rate_decay(age)
        loss = self._objective.loss(batch, feature_weight, [t for _, t in drawn if t])
        gradients = self.student.gradients(loss)
        length = float(torch.stack([each.norm() for each in gradients]).norm())
        return [each * (1 / length) if 0 < length < np.inf else torch.zeros_like(each) for each in gradients]

    def _start_judging(self) -> None:
        """Errors are relative to the network as it is now."""
        state = self.state
        self.student.load(state.average, rounded=True)
        self._first_losses, score = self._judge.measure()
        self._record(1.0, score)

    def _check(self, save: Save) -> None:
        state = self.state
        if self._workers.rank == 0:
            if state.history and state.history[-1]["step"] < state.step:
                self._record(*self._offer(state.average, state.step))
            save(state)
        # Rounding differs between machines, so their copies would drift apart.
        state.weights = self._workers.average(state.weights)

    def _record(self, error: float, score: float) -> None:
        state = self.state
        state.history.append(
            {"step": state.step, "seconds": round(state.seconds, 1), "error": round(error, 4), "agreement": score}
        )

    def _offer(self, weights: Weights, step: int) -> tuple[float, float]:
        self.student.load(weights, rounded=True)
        losses, score = self._judge.measure()
        error = error_left(losses, self._first_losses)
        if error < min(self._least_error * (1 + _CHANCE), 1):
            self.state.best, self.state.best_step = _copy(weights), step
        self._least_error = min(self._least_error, error)
        return error, score


def _unlabelled(
    training: Training, objective: Objective, workers: Workers
) -> Callable[..., tuple[Values, Term | None]]:
    augmenter = Augmenter(
        training.data.fit, workers.device, mosaics=objective.finds_objects, bold=objective.has_many_classes
    )
    return lambda number, seed: (augmenter.draw(number, seed), None)


def _with_noise(weights: Weights) -> Weights:
    generator = torch.Generator().manual_seed(0)
    return [each * (1 + _SIZING_NOISE * torch.randn(each.shape, generator=generator).to(each)) for each in weights]


def _batch_and_rounds(training: Training, weights: Weights, device: torch.device) -> tuple[int, int]:
    """How many samples go through the network at once, and how many such batches a thread does in a step."""
    values = sum(element_count(tensor) for node in training.teacher.nodes for tensor in node.outputs)
    if device.type != "cpu":
        return int(np.clip(_GPU_VALUES / values, 2, _GPU_BATCH)), 1
    # With many weights on small maps, a step of the optimizer costs as much as several samples.
    count = sum(tensor.numel() for tensor in weights)
    student = [node for stage in training.stages for node in stage.network.nodes]
    work = max(sum(map(macs, nodes)) for nodes in (training.teacher.nodes, student))  # Pieces add to the student's.
    samples = int(np.clip(_MACS_FOR_A_WEIGHT * count / work, 1, 8)) if count > 10**5 else 1
    rounds = min(math.ceil(samples * values / _CPU_VALUES), samples)
    return math.ceil(samples / rounds), rounds


def _rate_decay(step: int) -> float:
    """A longer run gathers more noise, so it needs smaller steps. Its length is not known under a time budget."""
    return (_FULL_RATE_STEPS / max(step, _FULL_RATE_STEPS)) ** 0.4


def _copy(weights: Weights) -> Weights:
    return [tensor.clone() for tensor in weights]
