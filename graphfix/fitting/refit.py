"""Lets each convolution make up for the approximations just before it.

The error of one channel is partly a linear function of the others. That part is found by ridge
regression and folded into the weights, so it costs the NPU nothing.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphfix.fitting.focus import Focus
from graphfix.ir.builder import Builder
from graphfix.ir.convert import to_onnx
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, variables

if TYPE_CHECKING:
    from graphfix.data.inputs import Feeds

PIXELS_PER_SAMPLE = 1024
_RIDGE = 2e-3
_RIDGE_FOR_FEW_PIXELS = 0.5
"""Times channels over pixels."""
_WIDEST_GROUP = 2048


def absorb_errors(before: Network, network: Network, samples: Sequence[Feeds]) -> None:
    """`network` is `before` with some nodes replaced.

    Each convolution sees only the errors made since the convolutions before it. Aiming at all the
    error gathered so far measured worse: it shrinks strong responses, and overfits.
    """
    from graphfix.ir.runtime import Session, observe, one_ahead

    readers, unchanged = _first_convolutions_after_changes(before, network)
    if not readers:
        return
    inputs = list({node.inputs[0].name: node.inputs[0] for node, _ in readers}.values())
    changes = network.extract(upstream(inputs, stop=unchanged), inputs)
    session = Session(to_onnx(changes), reuses_memory=True)
    moments = {(node.inputs[0].name, conv.group): Moments(conv.group) for node, conv in readers}
    originals = observe(before, [t.name for t in [*changes.inputs, *inputs, *before.outputs]], samples)
    for seed, (wanted, got) in enumerate(one_ahead((seen, session.run(seen)) for seen in originals)):
        focus = Focus((wanted[tensor.name] for tensor in before.outputs), seed)
        for (name, _), sums in moments.items():
            values, exact = (focus.sample(side[name], PIXELS_PER_SAMPLE) for side in (got, wanted))
            # Objects stand out from the mean and background does not, so the fit follows the objects.
            sums.add(values, exact - values, np.square(values - values.mean(axis=1, keepdims=True)).mean(axis=0))
    for node, conv in readers:
        fitted = moments[node.inputs[0].name, conv.group].corrected(conv, border_share(node, conv))
        network.replace(node.outputs[0], fitted.apply(Builder(network, node), node.inputs[0]))


def _first_convolutions_after_changes(
    before: Network, network: Network
) -> tuple[list[tuple[Node, Convolution]], frozenset[str]]:
    """And the tensors that no change reaches without passing a convolution."""
    kept, changed = {node.name for node in before.nodes}, set[str]()
    readers = []
    for node in network.nodes:
        reads_change = any(tensor.name in changed for tensor in variables(node))
        if node.name in kept and (conv := Convolution.of(node)):
            if reads_change and conv.weights.shape[1] <= _WIDEST_GROUP:
                readers.append((node, conv))
        elif reads_change or node.name not in kept:
            changed.update(tensor.name for tensor in node.outputs)
    return readers, frozenset(network.tensors().keys() - changed)


def border_share(node: Node, conv: Convolution) -> float:
    """Of the taps that read padding, where a constant moved into the bias is wrong."""
    if conv.transposed:
        return 1e6  # Its outputs have unequal taps everywhere.
    height, width = node.inputs[0].shape[2:]
    top, left, bottom, right = (max(pad, 0) for pad in conv.pads)
    return ((top + bottom) / height + (left + right) / width) / 3


class Moments:
    """Running sums for regressing a tensor's error on the tensor and a constant, within each group of channels."""

    def __init__(self, groups: int) -> None:
        self._groups, self._count = groups, 0
        self._gram = self._cross = np.zeros(())

    def add(self, values: np.ndarray, error: np.ndarray | None = None, weights: np.ndarray | None = None) -> None:
        """`values` and `error` are [channels, pixels]. `weights` say how much each pixel counts."""
        values = values.reshape(self._groups, -1, values.shape[1])
        terms = np.concatenate([values, np.ones_like(values[:, :1])], axis=1)
        weighted = terms if weights is None else terms * ((weights + 1e-30) / (weights.mean() + 1e-30))
        self._gram = self._gram + weighted @ terms.mT
        if error is not None:
            self._cross = self._cross + weighted @ error.reshape(self._groups, -1, error.shape[1]).mT
        self._count += values.shape[2]

    def covariances(self) -> np.ndarray:
        """For each group. From few pixels, channels seem more alike than they are, so the diagonal is raised."""
        gram = self._gram / self._count
        means, width = gram[:, -1, :-1], gram.shape[1] - 1
        return (gram[:, :-1, :-1] - means[:, :, None] * means[:, None]) * (1 + np.eye(width) * width / self._count)

    def masked(self, is_kept: np.ndarray) -> Moments:
        """As if the other channels had been zero, and so were the error."""
        kept = np.pad(is_kept.reshape(self._groups, -1), ((0, 0), (0, 1)), constant_values=True)
        moments = copy.copy(self)
        moments._gram = self._gram * kept[:, :, None] * kept[:, None]
        moments._cross = (self._gram * kept[:, :, None] * ~kept[:, None])[:, :, :-1]
        return moments

    def solve(self, border_share: float = 0.0) -> np.ndarray:
        """[groups, channels and then the constant, channels of the error]. Zeros if the data was not finite."""
        gram, cross = self._gram / self._count, self._cross / self._count
        width = gram.shape[1] - 1
        power = np.diagonal(gram, axis1=1, axis2=2)
        spread = power - gram[:, -1] ** 2
        # A channel that hardly varied here may vary on other images, so it must not get a large weight.
        spread += 0.05 * spread.mean() + 1e-4 * power + 1e-12
        penalty = (_RIDGE + _RIDGE_FOR_FEW_PIXELS * width / self._count) * spread
        penalty[:, -1] = border_share + 1 / self._count
        solution = np.linalg.solve(gram + penalty[:, :, None] * np.eye(width + 1), cross)
        return solution if np.isfinite(solution).all() else np.zeros_like(solution)

    def corrected(self, conv: Convolution, border_share: float) -> Convolution:
        solution, width = self.solve(border_share), conv.weights.shape[1]
        weights = conv.weights.reshape(self._groups, -1, width, conv.weights[0, 0].size)
        mixed = weights + solution[:, None, :-1].astype(np.float32) @ weights
        bias = conv.offsets if conv.transposed else conv.offsets + conv.response_to(solution[:, -1].ravel())
        return replace(conv, weights=mixed.reshape(conv.weights.shape), bias=bias.astype(np.float32))
