"""Chooses how far to magnify each channel of the hinges. Channels that are added together must agree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.calibrate.effects import Effect
from graphfix.ir.activations import Activation
from graphfix.ir.channels import channel_classes
from graphfix.ir.cores import side_by_side
from graphfix.ir.network import Network
from graphfix.ir.nodes import Tensor, kind, producer, variables
from graphfix.ir.quant_params import INT8_STEPS
from graphfix.passes.activations.distribution import FitProblem
from graphfix.passes.activations.hinge import Hinge
from graphfix.passes.activations.ladder import RUNG, ladder
from graphfix.passes.optimize.fold_affine import CARRIERS, WIDEST_CONCAT_GAIN

_TOP_RUNG = 18
NOISE_WEIGHT = 2
"""Against an error of fit, part of which the next convolution absorbs."""
_WORTH_TRYING = 4e-5
"""The effect of rounding one activation."""
_PRICE_OF_A_RUNG = 1e-7
"""For each channel. It leaves room for unlike images in all that gain next to nothing."""


@dataclass(frozen=True)
class Fitted:
    site: Activation
    problem: FitProblem
    hinge: Hinge

    @property
    def result(self) -> Tensor:
        return self.site.result


def carried(network: Network, results: Sequence[Tensor]) -> list[Tensor]:
    """These tensors, and all that a gain on them would travel through, in execution order."""
    names, found = {tensor.name for tensor in results}, []
    for node in network.nodes:
        if kind(node) in CARRIERS and any(tensor.name in names for tensor in variables(node)):
            names.update(tensor.name for tensor in node.outputs)
        found += [tensor for tensor in node.outputs if tensor.name in names]
    return found


@dataclass(frozen=True)
class Magnified:
    hinge: Hinge
    factor: float
    """Of the channel that is magnified most."""
    noise_before: float
    loss: float
    """The effect of its errors of fit and of rounding."""


def magnified(network: Network, fits: Sequence[Fitted], effects: Mapping[str, Effect]) -> dict[str, Magnified]:
    """By the name of each result. `effects` are those of `carried`."""
    classes = channel_classes(network, through_depthwise=False)
    labels = [classes[fit.result.name] for fit in fits]
    noise, tops = _noise_and_room(fits, carried(network, [fit.result for fit in fits]), classes, effects)
    is_harmed = np.zeros(len(tops), bool)
    for own in labels:
        is_harmed[own] |= noise[own].sum() > _WORTH_TRYING
    tops, rungs = tops * is_harmed, np.arange(_TOP_RUNG + 1)[:, None]
    ladders = side_by_side(lambda fit, own: ladder(fit.hinge, fit.problem, tops[own].max()), fits, labels)
    noises = NOISE_WEIGHT * noise / RUNG ** (2 * rungs)
    costs = np.where(rungs <= tops, noises + _PRICE_OF_A_RUNG * rungs, np.inf)
    shared, errors = np.zeros(len(tops)), []
    for fit, own, tried in zip(fits, labels, ladders, strict=True):
        errors.append(_by_rung(tried.errors * effects[fit.result.name].weights, tops[own].min()))
        np.add.at(costs.T, own, errors[-1].T)
        shared[own] += 1
    best, chosen = costs.argmin(axis=0), {}
    for fit, own, tried, error in zip(fits, labels, ladders, errors, strict=True):
        loss = error[best[own], np.arange(len(own))] + noises[best[own], own] / shared[own]
        hinge, before = tried.hinge(best[own], tops[own].min()), float((noise[own] / shared[own]).sum())
        chosen[fit.result.name] = Magnified(hinge, RUNG ** best[own].max(), before, float(loss.sum()))
    return chosen


def _by_rung(errors: np.ndarray, layer_rung: int) -> np.ndarray:
    """From a ladder's rungs to all rungs. No channel can stand below its layer's."""
    padding = (layer_rung, _TOP_RUNG + 1 - len(errors)), (0, 0)
    return np.pad(errors[: len(errors) - layer_rung], padding, constant_values=np.inf)


def _noise_and_room(
    fits: Sequence[Fitted], tensors: Sequence[Tensor], classes: Mapping[str, np.ndarray], effects: Mapping[str, Effect]
) -> tuple[np.ndarray, np.ndarray]:
    """For each class of channels: the effect of its rounding, and the highest rung that its ranges leave room for."""
    count = max(labels.max() for labels in classes.values()) + 1
    noise, room, gains = np.zeros(count), np.full(count, RUNG**_TOP_RUNG), np.ones(count)
    for fit in fits:
        gains[classes[fit.result.name]] = fit.hinge.gain
    results, spans = {fit.result.name for fit in fits}, _spans(tensors, effects)
    for tensor in tensors:
        maker, effect = producer(tensor), effects.get(tensor.name)
        assert maker is not None
        if effect is None:
            room[classes.get(tensor.name, [])] = 1
            continue
        labels = classes[tensor.name]
        own_room = spans[tensor.name] * gains[labels] / (effect.highs - effect.lows + 1e-30)
        if maker.op == "Concat":
            own_room = np.minimum(own_room, 0.9 * WIDEST_CONCAT_GAIN * gains[labels])
        np.minimum.at(room, labels, own_room)
        if tensor.name in results or maker.op == "Add":
            np.add.at(noise, labels, effect.of_rounding(spans[tensor.name] / INT8_STEPS) * gains[labels] ** 2)
    return noise, (np.log(room.clip(1)) / math.log(RUNG) + 0.5).astype(int)


def _spans(tensors: Sequence[Tensor], effects: Mapping[str, Effect]) -> dict[str, float]:
    """The range that each will be rounded to. A part of a Concat takes that of the whole."""
    spans = {tensor.name: effects[tensor.name].span if tensor.name in effects else 0.0 for tensor in tensors}
    for tensor in reversed(tensors):
        if (maker := producer(tensor)) is not None and maker.op in ("Concat", "Split", "MaxPool", "Resize", "Gather"):
            for source in (source for source in variables(maker) if source.name in spans):
                spans[source.name] = max(spans[source.name], spans[tensor.name])
    return spans
