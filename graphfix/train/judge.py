"""Measures the student on the held-back samples, to choose which state is kept."""

from collections.abc import Sequence

import torch

from graphfix.data.inputs import Feeds
from graphfix.evaluate.agreement import agreement
from graphfix.train.augment import Augmenter
from graphfix.train.objective import Objective
from graphfix.train.student import Student
from graphfix.train.supervision import Supervision
from graphfix.train.workers import Workers


class Judge:
    def __init__(
        self,
        student: Student,
        objective: Objective,
        supervision: Supervision | None,
        samples: Sequence[Feeds],
        workers: Workers,
    ) -> None:
        self._student, self._objective, self._supervision, self._workers = student, objective, supervision, workers
        # More views of the few samples, so that chance has less say.
        views = Augmenter(list(samples), workers.device, mosaics=objective.finds_objects)
        more = [{name: x.cpu().numpy() for name, x in views.draw(at).items()} for at in range(len(samples))]
        self._samples = [*samples, *more]
        targets = map(objective.targets, self._samples)
        self._expected = [{name: seen[name].clone() for name in objective.outputs} for seen in targets]

    def measure(self) -> tuple[list[float], float]:
        """The loaded weights' losses, by the teacher and by any labels, and their agreement with the teacher."""
        names = self._objective.outputs
        got = list(self._workers.threads.map(torch.no_grad()(lambda x: self._student.run(x, names)), self._samples))
        losses = [sum(map(self._objective.output_error, got, self._expected))]
        losses += [self._supervision.error()] if self._supervision else []
        wanted, actual = (
            [{n: each[n].cpu().numpy() for n in names} for each in side] for side in (self._expected, got)
        )
        return [max(loss, 1e-12) for loss in losses], round(min(agreement(wanted, actual).values()), 4)


def error_left(losses: Sequence[float], first: Sequence[float]) -> float:
    """By the labels alone, if there are any, since they may well lead away from the teacher."""
    return losses[-1] / first[-1]
