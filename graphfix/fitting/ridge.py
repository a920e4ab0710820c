"""Ridge regression from running sums, in bounded memory."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphfix.calibrate.policy import Need
from graphfix.calibrate.sweep import Statistic
from graphfix.data.inputs import Feeds
from graphfix.ir.nodes import Tensor

_Sums = tuple[np.ndarray, np.ndarray | float, float, int]


class Moments:
    """For regressing targets on some values and a constant, within each group of channels.

    A *solution* is [groups, channels and then the constant, channels of the targets].
    """

    def __init__(self, groups: int = 1) -> None:
        self.groups, self.count = groups, 0
        self._gram = self._cross = np.zeros(())
        self._target_power = 0.0

    def add(self, values: np.ndarray, targets: np.ndarray | None = None, weights: np.ndarray | None = None) -> None:
        """`values` and `targets` are [channels, pixels]. `weights` say how much each pixel counts."""
        self.add_sums(self.sums(values, targets, weights))

    def sums(self, values: np.ndarray, targets: np.ndarray | None = None, weights: np.ndarray | None = None) -> _Sums:
        values = values.reshape(self.groups, -1, values.shape[1])
        terms = np.concatenate([values, np.ones_like(values[:, :1])], axis=1)
        if weights is not None:
            terms *= np.sqrt(weights)
            targets = None if targets is None else targets * np.sqrt(weights)
        # A matrix times its own transpose takes BLAS half as long.
        gram = (terms[0] @ terms[0].T)[None] if self.groups == 1 else terms @ terms.mT
        if targets is None:
            return gram, 0.0, 0.0, values.shape[2]
        cross = terms @ targets.reshape(self.groups, -1, targets.shape[1]).mT
        return gram, cross, float(np.einsum("cp,cp->", targets, targets)), values.shape[2]

    def add_sums(self, sums: _Sums) -> None:
        if not self.count:
            self._gram, self._cross = np.zeros(np.shape(sums[0])), np.zeros(np.shape(sums[1]))
        self._gram += sums[0]
        self._cross += sums[1]
        self._target_power += sums[2]
        self.count += sums[3]

    @property
    def powers(self) -> np.ndarray:
        """The mean square of each channel and of the constant, by group. Likewise `means`."""
        return np.diagonal(self._gram / self.count, axis1=1, axis2=2)

    @property
    def means(self) -> np.ndarray:
        return self._gram[:, -1] / self.count

    def covariances(self) -> np.ndarray:
        """For each group. From few pixels, channels seem more alike than they are, so the diagonal is raised."""
        gram = self._gram / self.count
        means, width = gram[:, -1, :-1], gram.shape[1] - 1
        return (gram[:, :-1, :-1] - means[:, :, None] * means[:, None]) * (1 + np.eye(width) * width / self.count)

    def masked(self, is_kept: np.ndarray) -> Moments:
        """As if the other channels had been zero, and so were the targets."""
        kept = np.pad(is_kept.reshape(self.groups, -1), ((0, 0), (0, 1)), constant_values=True)
        moments = copy.copy(self)
        moments._gram = self._gram * kept[:, :, None] * kept[:, None]
        moments._cross = (self._gram * kept[:, :, None] * ~kept[:, None])[:, :, :-1]
        return moments

    def solve(
        self, penalty: np.ndarray, towards: np.ndarray | None = None, only: list[int] | None = None
    ) -> np.ndarray:
        """The solution, or zeros if the data was not finite.

        `penalty` is shaped like `powers`, and draws each weight to zero or to that of the solution `towards`.
        With `only`, the other terms get no weight.
        """
        terms = np.arange(penalty.shape[1]) if only is None else np.array(only)
        penalty = penalty[:, terms, None]
        gram = self._gram[:, terms[:, None], terms] / self.count + penalty * np.eye(len(terms))
        cross = self._cross[:, terms] / self.count
        if towards is not None:
            cross += penalty * towards[:, terms]
        solution = np.zeros_like(self._cross)
        solution[:, terms] = np.linalg.solve(gram, cross)
        return solution if np.isfinite(solution).all() else np.zeros_like(solution)

    def explained(self, solution: np.ndarray) -> float:
        """The share of the targets' mean square that a solution accounts for."""
        return float((solution * self._cross).sum()) / max(self._target_power, 1e-30)


def ridge_penalty(powers: np.ndarray, strength: float) -> np.ndarray:
    """By each channel's power, with a little for one that is nearly dead. The constant is free."""
    return np.pad(strength * (powers + 0.01 * powers.mean()), ((0, 0), (0, 1))) + 1e-20


class Regressions(Statistic[list[_Sums]]):
    """Fills some `Moments` in a sweep. Of a sample and its number, `cases` gives the arguments of each one's `sums`."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        moments: Iterable[Moments],
        cases: Callable[[Feeds, int], Iterable[tuple[np.ndarray, ...]]],
        need: Need = Need.REGRESSIONS,
    ) -> None:
        super().__init__(tensors, need)
        self._all, self._cases = list(moments), cases

    def look(self, seen: Feeds, index: int) -> list[_Sums]:
        return [moments.sums(*case) for moments, case in zip(self._all, self._cases(seen, index), strict=True)]

    def add(self, found: list[_Sums]) -> None:
        for moments, sums in zip(self._all, found, strict=True):
            moments.add_sums(sums)
