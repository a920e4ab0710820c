"""Removes channels a few at a time while a float network trains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from graphfix.ir.channels import Role, role
from graphfix.ir.nodes import Node
from graphfix.passes.compress.prune.budget import parameter_share_gone, share_out
from graphfix.passes.compress.prune.gradual import Goal
from graphfix.passes.compress.prune.layers import Layer
from graphfix.train.checkpoint import TrainingState
from graphfix.train.curvature import Curvature, fresh_state
from graphfix.train.stages import FloatStage
from graphfix.train.student import Weights
from graphfix.train.workers import Workers

_FROM, _UNTIL = 0.04, 0.5
"""The shares of the float training between which channels go."""
_ROUNDS = 20
_PACE = 2
"""The power of the schedule, as in Zhu and Gupta (2017): most go early, while many are redundant."""
_FEWEST_STEPS = 8
"""Between rounds, so that the gradients have something new to say."""
_PARTS = 24
"""A layer's classes are ranked in so many parts, each as if those before it were gone."""
_HIGHEST_FLOOR = 64
"""In channel classes. A wide layer can often lose most of its own, and then spares the narrow ones."""
_ROOM_ABOVE_FLOORS = 1.25
"""The floors must let so many times the ratio go. Tighter ones would choose the channels, whatever they cost."""
_PRICE_UNDER_FLOOR = 1e3
"""For each channel, in the cost of the dearest whole layer."""


@dataclass(frozen=True)
class _Reader:
    position: int
    node: Node
    labels: np.ndarray
    """The class of each input channel."""


class GradualPruning:
    """Channels are only masked here. The caller takes `removed_channels` out of the graph."""

    def __init__(self, goal: Goal, stage: FloatStage, workers: Workers) -> None:
        self._goal, self._workers = goal, workers
        self._pruner = pruner = goal.pruner
        self._floors = _floors(goal)
        prunable = np.concatenate([layer.classes for layer in pruner.layers])
        self._readers = [
            _Reader(position, node, labels)
            for position, node in enumerate(stage.layers)
            if role(node) is Role.MIXES and np.isin(labels := pruner.classes[node.inputs[0].name], prunable).any()
        ]

    def is_over(self, state: TrainingState) -> bool:
        return state.pruned_share >= 1

    def observe(self, state: TrainingState, gradients: Weights) -> None:
        """It also zeroes the gradients of the masked weights."""

        def observe_one(reader: _Reader) -> None:
            at, curvature = 2 * reader.position, self._curvature(state, reader)
            curvature.mask(gradients[at])
            if not self.is_over(state):
                curvature.observe(state.weights[at], *gradients[at : at + 2])

        list(self._workers.threads.map(observe_one, self._readers))

    def mask(self, state: TrainingState) -> None:
        for reader in self._readers:
            self._curvature(state, reader).mask(state.weights[2 * reader.position])

    def advance(self, state: TrainingState, done: float) -> dict[int, torch.Tensor]:
        """Does a round if one is due. For the position of each layer that lost inputs, gives 1 for those it keeps."""
        due = min(np.ceil(max(done - _FROM, 0) / (_UNTIL - _FROM) * _ROUNDS) / _ROUNDS, 1.0)
        if due <= state.pruned_share or (state.step < state.pruned_at + _FEWEST_STEPS and due < 1):
            return {}
        state.pruned_share, state.pruned_at = float(due), state.step
        gone = self._workers.from_first(self._chosen(state, self._goal.ratio * (1 - (1 - due) ** _PACE)))
        changed = [reader for reader in self._readers if np.isin(reader.labels, gone).any()]
        for reader in changed:
            at = 2 * reader.position
            versions = [(weights[at], weights[at + 1]) for weights in (state.weights, state.average)]
            self._curvature(state, reader).remove(np.isin(reader.labels, gone), versions)
        return {reader.position: self._curvature(state, reader).state["kept"][0] for reader in changed}

    def removed_channels(self, state: TrainingState) -> dict[str, np.ndarray]:
        """By tensor, whether each channel has gone."""
        removed = self._removed(state)
        return {name: np.isin(labels, removed) for name, labels in self._pruner.classes.items()}

    def _curvature(self, state: TrainingState, reader: _Reader) -> Curvature:
        if reader.node.name not in state.curvatures:
            weights = state.weights[2 * reader.position]
            state.curvatures[reader.node.name] = fresh_state(weights, len(reader.labels) // weights.shape[1])
        return Curvature(state.curvatures[reader.node.name])

    def _removed(self, state: TrainingState) -> np.ndarray:
        kept = (self._curvature(state, reader).state["kept"].cpu().numpy().ravel() for reader in self._readers)
        return np.concatenate([reader.labels[own == 0] for reader, own in zip(self._readers, kept, strict=True)])

    def _chosen(self, state: TrainingState, ratio: float) -> np.ndarray:
        """The classes that go next, so that this share is gone."""
        layers, removed, threads = self._pruner.layers, self._removed(state), self._workers.threads
        factors = list(threads.map(lambda reader: self._curvature(state, reader).factors(), self._readers))
        ranks = [self._rank(layer, removed, factors) for layer in layers]
        curves = [np.append(np.cumsum(costs)[::-1], 0) for _, costs in ranks]
        if self._floors:
            curves = _with_floors(curves, self._floors)
        counts = share_out(self._pruner, curves, ratio, self._goal.aim, [len(order) for order, _ in ranks])
        return np.concatenate([order[: len(order) - count] for (order, _), count in zip(ranks, counts, strict=True)])

    def _rank(
        self, layer: Layer, removed: np.ndarray, factors: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The classes that are left, the cheapest to lose first, and what each adds to the loss."""
        left, views = np.setdiff1d(layer.classes, removed), []
        for reader, pair in zip(self._readers, factors, strict=True):
            if len(channels := np.flatnonzero(np.isin(reader.labels, left))):
                channels = channels[np.argsort(reader.labels[channels], kind="stable")]
                views.append((pair[0][np.ix_(channels, channels)], pair[1][np.ix_(channels, channels)]))
        order, costs, at_once = [], [], -(-len(left) // _PARTS)
        while len(left):
            each = sum((_costs(*view, len(left)) for view in views), np.zeros(len(left)))
            cheapest = np.argsort(each, kind="stable")[:at_once]
            order.append(left[cheapest])
            costs.append(each[cheapest])
            goes = np.isin(np.arange(len(left)), cheapest)
            left, views = left[~goes], [_without(*view, goes.repeat(len(view[0]) // len(goes))) for view in views]
        return np.concatenate(order), np.concatenate(costs)


def _floors(goal: Goal) -> list[float] | None:
    if goal.aim != "parameters":
        return None
    layers = goal.pruner.layers
    floors = [min(layer.size * (1 - goal.ratio), _HIGHEST_FLOOR) for layer in layers]
    aligned = [min(math.ceil(floor / x.step) * x.step, x.size) for x, floor in zip(layers, floors, strict=True)]
    return floors if parameter_share_gone(goal.pruner, aligned) >= _ROOM_ABOVE_FLOORS * goal.ratio else None


def _with_floors(curves: Sequence[np.ndarray], floors: Sequence[float]) -> list[np.ndarray]:
    """A layer goes under its floor only once the others are at theirs.

    The costs hold for small changes, and are far too low for a layer that has few channels left.
    """
    price = _PRICE_UNDER_FLOOR * max(curve.max() for curve in curves)
    pairs = zip(curves, floors, strict=True)
    return [curve + price * np.maximum(floor - np.arange(len(curve)), 0) for curve, floor in pairs]


def _costs(effects: np.ndarray, precision: np.ndarray, classes: int) -> np.ndarray:
    """Of losing each class alone. A class's channels lie side by side."""
    width = len(effects) // classes
    own = [np.einsum("aiaj->aij", matrix.reshape(classes, width, classes, width)) for matrix in (precision, effects)]
    return np.trace(np.linalg.solve(*own), axis1=1, axis2=2)


def _without(effects: np.ndarray, precision: np.ndarray, goes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two factors once the other channels have taken over from these."""
    stays = ~goes
    taken = -np.linalg.solve(precision[goes][:, goes], precision[goes][:, stays])
    effects = effects[:, stays] + effects[:, goes] @ taken
    return effects[stays] + taken.T @ effects[goes], precision[stays][:, stays] + precision[stays][:, goes] @ taken
