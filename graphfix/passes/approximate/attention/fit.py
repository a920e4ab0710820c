"""Fits linear attention, beside the near blurs, to what a block's result does to the model's outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from graphfix.calibrate.pixels import by_channel
from graphfix.fitting.ridge import Moments, ridge_penalty
from graphfix.ir.cores import side_by_side
from graphfix.ir.network import Network
from graphfix.passes.approximate.attention.block import Block
from graphfix.passes.approximate.attention.blurs import all_blurs, near_blurs
from graphfix.passes.approximate.attention.examples import Example, exact_attention, function_of_maps, mosaics
from graphfix.passes.approximate.attention.linear import Design
from graphfix.passes.approximate.attention.replacement import Replacement, design_for
from graphfix.passes.approximate.attention.training import Lesson, trained

_HELD_OUT = 8
"""One example in so many judges the fit."""
_MOSAICS, _MOST_PIXELS = 3, 320_000
"""For each example; and in all."""
_FOR_SIZES, _AT_ONCE = 48, 8
_RIDGE = 2e-3
_LEAST_WEIGHT = 0.3
"""Of a direction of the result, as a share of the mean."""


_Features = Callable[[Example], np.ndarray]


@dataclass(frozen=True)
class _Head:
    """Its principal directions, by the effect of the blurs' errors along them."""

    of_values: np.ndarray
    """[the head's channels, directions]. Errors along all of them have the same effect."""
    of_result: np.ndarray
    effects: np.ndarray


class Fitter:
    """`effort` scales the number of steps."""

    def __init__(self, network: Network, block: Block, examples: Sequence[Example], effort: float = 1.0) -> None:
        self._network, self._block, self._effort = network, block, effort
        self._exact = exact_attention(network, block)
        self._held_out, self._examples = examples[::_HELD_OUT], [x for at, x in enumerate(examples) if at % _HELD_OUT]
        gradients = [by_channel(each.gradient) for each in examples if each.gradient is not None]
        gram = np.sum([each @ each.T for each in gradients], axis=0, dtype=np.float64)
        self._metric = gram / (np.diagonal(gram).mean() or 1) + _LEAST_WEIGHT * np.eye(len(gradients[0]))
        """The effect of an error at a pixel goes by error . metric . error."""

        blurs, count = function_of_maps(network, block, partial(all_blurs, channels=block.values)), block.heads.size
        moments, near = _add(Moments(), blurs, self._examples), [*range(3 * count), 4 * count]
        self._by_near_blurs = _solution(moments, near)[near]
        errors = _errors(blurs, _solution(moments), examples)
        self._spread = np.sum(
            [e * each.weights.ravel() @ e.T for e, each in zip(errors, examples, strict=True)], axis=0
        )
        self._loss_of_blurs = self._loss(errors[::_HELD_OUT])
        dots = np.array([np.vdot(*each) for each in zip(errors, gradients, strict=True)], np.float64)
        self.effect_of_blurs = float(np.mean(dots**2) * block.result.shape[0])

    def fit(self, size: int, *, has_products: bool) -> tuple[Replacement, float]:
        """With `size` features a head on average. And the share of the blurs' effect that it leaves."""
        shares = np.sqrt([head.effects.sum() for head in self._heads])
        replacement = self._unmixed(design_for(self._block, size, has_products=has_products, shares=shares))
        features = function_of_maps(self._network, self._block, replacement.features)
        moments = _add(Moments(), features, self._with_mosaics[: 2 * len(self._examples)])
        left = self._loss(_errors(features, _solution(moments), self._held_out)) / (self._loss_of_blurs + 1e-30)
        return replace(replacement, mix=_solution(_add(moments, features, self._held_out))), left

    def _loss(self, errors: Sequence[np.ndarray]) -> float:
        pairs = zip(errors, self._held_out, strict=True)
        return float(sum((self._metric @ e * e).sum(axis=0) @ each.weights.ravel() for e, each in pairs))

    @cached_property
    def _with_mosaics(self) -> list[Example]:
        count = len(self._examples)
        room = _MOST_PIXELS // self._examples[0].weights.size - count
        return [*self._examples, *mosaics(self._exact, self._examples, min(_MOSAICS * count, room))]

    def _of_even_maps(self, channels: np.ndarray) -> np.ndarray:
        """Attention leaves those as they are, so this shows the moves and linear layers after it."""
        maps = np.broadcast_to(channels[:, None, None], self._examples[0].maps.shape).astype(np.float32)
        return np.asarray(self._exact(maps).mean(axis=(0, 2, 3), dtype=np.float64))

    @cached_property
    def _heads(self) -> list[_Head]:
        units, heads = np.eye(self._block.channel_count), []
        carried = np.array([self._of_even_maps(units[channel]) for channel in self._block.heads.ravel()])
        carried -= self._of_even_maps(0 * units[0])
        back = np.linalg.pinv(carried, rcond=1e-4)
        for own in np.arange(len(carried)).reshape(self._block.heads.shape):
            powers, axes = np.linalg.eigh(carried[own] @ self._metric @ carried[own].T)
            even = axes * np.sqrt(powers.clip(0))
            effects, axes = np.linalg.eigh((back[:, own] @ even).T @ self._spread @ back[:, own] @ even)
            heads.append(_Head(even @ axes[:, ::-1], back[:, own] @ even @ axes[:, ::-1], effects.clip(0)))
        return heads

    def _unmixed(self, design: Design) -> Replacement:
        block, kept = self._block, design.depth - (not design.has_products)
        of_maps, of_result = (
            np.zeros((count, len(self._heads), design.depth), np.float32)
            for count in (block.channel_count, block.result.shape[1])
        )
        for at, (head, channels) in enumerate(zip(self._heads, block.heads, strict=True)):
            of_maps[channels, at, :kept], of_result[:, at, :kept] = head.of_values[:, :kept], head.of_result[:, :kept]
        of_maps, of_result = (each.reshape(len(each), -1) for each in (of_maps, of_result))

        seen = np.hstack([by_channel(each.maps) for each in self._examples[:_FOR_SIZES]])
        result = np.mean([each.result.mean(axis=(0, 2, 3)) for each in self._examples], axis=0)
        sizes = _safe((of_maps.T @ seen).std(axis=1))
        centre = (result - self._of_even_maps(np.zeros(len(seen)))) @ of_result
        projection = (np.vstack([of_maps, -centre]) / sizes).astype(np.float32)
        means, spreads = seen[block.matched].mean(axis=1), _safe(seen[block.matched].std(axis=1))
        of_result /= sizes
        by_blurs = (self._by_near_blurs - np.eye(len(self._by_near_blurs))[:, -1:] * result) @ of_result
        near = function_of_maps(self._network, block, lambda b, x: b.concat(near_blurs(b, x, block.values), 1))

        def lesson(example: Example) -> Lesson:
            maps = by_channel(example.maps)
            return Lesson(
                matched=(maps[block.matched] - means[:, None]) / spreads[:, None],
                values=_affine(maps, projection),
                blurs=_affine(by_channel(near(example)), by_blurs.astype(np.float32)),
                target=of_result.T @ (by_channel(example.result) - result[:, None]),
                weights=by_channel(example.weights),
            )

        parameters = trained(self._network, design, side_by_side(lesson, self._with_mosaics), sizes, self._effort)
        for side in ("key", "query"):
            weights = np.zeros((block.channel_count, design.count), np.float32)
            weights[block.matched] = parameters[side] / spreads[:, None]
            parameters |= {side: weights, f"{side} bias": parameters[f"{side} bias"] - means @ weights[block.matched]}
        return Replacement(design, block.values, projection, parameters, np.zeros(()))


def _safe(sizes: np.ndarray) -> np.ndarray:
    """To divide by: a channel that hardly varies is not blown up."""
    return np.asarray(sizes + 0.1 * sizes.mean() + 1e-12)


def _affine(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[:-1].T @ rows + matrix[-1, :, None])


def _add(moments: Moments, features: _Features, examples: Sequence[Example]) -> Moments:
    def add_up(some: Sequence[Example]) -> tuple[np.ndarray, np.ndarray | float, float, int]:
        arrays = zip(*((features(each), each.result, each.weights) for each in some), strict=True)
        values, results, weights = (np.hstack(list(map(by_channel, each))) for each in arrays)
        return moments.sums(values, results, weights[0])

    for sums in side_by_side(add_up, (examples[at : at + _AT_ONCE] for at in range(0, len(examples), _AT_ONCE))):
        moments.add_sums(sums)
    return moments


def _solution(moments: Moments, only: list[int] | None = None) -> np.ndarray:
    return np.asarray(moments.solve(ridge_penalty(moments.powers[:, :-1], _RIDGE), only=only)[0], np.float32)


def _errors(features: _Features, solution: np.ndarray, examples: Sequence[Example]) -> list[np.ndarray]:
    return side_by_side(lambda each: _affine(by_channel(features(each)), solution) - by_channel(each.result), examples)
