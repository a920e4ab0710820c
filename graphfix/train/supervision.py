"""What labels add to recovery: samples with a term of their own, and the choice of the state that is kept."""

from functools import partial

import numpy as np
import torch

from graphfix.train.labelled import Labelled, Truth
from graphfix.train.module import Values
from graphfix.train.objective import Objective, Term
from graphfix.train.student import Student
from graphfix.train.task_loss import TaskLoss

_WEIGHT = 4.0
"""Of the task's loss before training. The distance from the teacher's outputs then has a weight of 1."""


class Supervision:
    def __init__(self, labelled: Labelled, student: Student, objective: Objective) -> None:
        self._labelled, self._student, self._names = labelled, student, objective.outputs
        self._loss = TaskLoss(labelled, objective.outputs, student.device)
        self._held_back = []
        for feeds, truth in (labelled.read(at, None) for at in range(labelled.held_back)):
            targets = objective.targets(feeds)
            self._held_back.append((feeds, {name: targets[name].clone() for name in self._names}, truth))
        self._size = 1.0
        self._size = max(self.error(), 1e-12)

    def draw(self, number: int, seed: int) -> tuple[Values, Term]:
        held_back, rng = self._labelled.held_back, np.random.default_rng([seed, number])
        feeds, truth = self._labelled.read(int(rng.integers(held_back, self._labelled.count)), rng)
        return {name: torch.tensor(x, device=self._student.device) for name, x in feeds.items()}, partial(
            self._term, truth
        )

    def _term(self, truth: Truth, got: Values, wanted: Values) -> torch.Tensor:
        return _WEIGHT * self._loss(got, wanted, truth) / self._size

    @torch.no_grad()
    def error(self) -> float:
        """Of the loaded weights on the held-back examples, as a share of what it was at first."""
        losses = [
            self._loss(self._student.run(feeds, self._names), wanted, truth) for feeds, wanted, truth in self._held_back
        ]
        return float(torch.stack(losses).mean()) / self._size
