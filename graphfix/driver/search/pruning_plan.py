"""Chooses each layer's ratio, so that the build meets `--prune` and a limit on its cycles.

Whole builds are sketched, since later passes add weights and cycles that depend on a layer's width: a grouped
convolution, for one, may become a dense one that is mostly zeros.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from graphfix.driver import phases
from graphfix.driver.draft import Recipe
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError
from graphfix.ir.convolution import learned_parameters
from graphfix.passes import PruneChannels
from graphfix.passes.compress.prune.budget import ever_smaller, parameter_share_gone, share_out
from graphfix.passes.compress.prune.pruner import Pruner

Counts = Sequence[int]
"""How many channel classes each layer keeps."""


class PruningPlanner:
    def __init__(
        self, source: Source, recipe: Recipe, step: PruneChannels, pruner: Pruner, max_cycles: float | None
    ) -> None:
        """It refuses a goal that is out of reach."""
        self._source, self._recipe, self._step, self._pruner = source, recipe, step, pruner
        self._sketch, self._max_cycles = cache(self._sketch_anew), max_cycles
        self._fewest = [layer.count_after(1) for layer in pruner.layers]
        self._most_parameters = (1 - step.ratio) * learned_parameters(pruner.network.nodes)
        # Only for its refusal, which does not depend on the errors.
        share_out(pruner, [np.zeros(layer.size + 1) for layer in pruner.layers], step.ratio, step.aim)
        if not self._is_fast(self._fewest):
            least = self._sketch(*self._fewest)[1]
            raise GraphfixError(f"--max-cycles: with all gone that can go, this model takes {least / 1e6:.3g} M cycles")

    def counts(self, curves: Sequence[np.ndarray]) -> Counts:
        """`curves` are each layer's error by the count kept."""
        pruner, step = self._pruner, self._step
        kept: Counts = share_out(pruner, curves, step.ratio, step.aim)
        kept, ratio = self._first(ever_smaller(pruner, curves, kept), self._is_small), step.ratio
        if self._is_fast(kept):
            return kept
        if step.aim == "parameters":
            ratio = parameter_share_gone(pruner, kept)
        faster = ever_smaller(pruner, curves, cost=self._recipe.target.cost)
        kept = self._first(faster, lambda counts: self._is_fast(share_out(pruner, curves, ratio, step.aim, counts)))
        kept = share_out(pruner, curves, ratio, step.aim, kept)
        return self._first(ever_smaller(pruner, curves, kept), lambda x: self._is_small(x) and self._is_fast(x))

    def ratios(self, counts: Counts) -> dict[str, float]:
        return {each.name: round(1 - n / each.size, 5) for each, n in zip(self._pruner.layers, counts, strict=True)}

    def _first(self, plans: Sequence[Counts], will_do: Callable[[Counts], bool]) -> Counts:
        return plans[0] if will_do(plans[0]) else [*plans, self._fewest][bisect_left(plans, True, 1, key=will_do)]

    def _is_small(self, counts: Counts) -> bool:
        """Where the later passes alone add too many parameters, more pruning would be in vain."""
        if self._step.aim != "parameters" or self._sketch(*self._fewest)[0] > self._most_parameters:
            return True
        return self._sketch(*counts)[0] <= self._most_parameters

    def _is_fast(self, counts: Counts) -> bool:
        return self._max_cycles is None or self._sketch(*counts)[1] <= self._max_cycles

    def _sketch_anew(self, *counts: int) -> tuple[int, float]:
        """The parameters before the head, and the NPU's cycles."""
        options = replace(self._recipe.options, prune=None)
        recipe = Recipe.planned(options, replace(options.choices, prune=self.ratios(counts)))
        staged = phases.sketched(self._source, recipe).staged
        body = [node for node in staged.network.nodes if node.name not in staged.head]
        return learned_parameters(body), sum(map(recipe.target.cost, staged.npu_stages.values()))
