"""Whether samples, as they are prepared, suit the source model, and if not, which usual preprocessing does.

Confidence alone cannot tell: fed pixels that are 255 times too large, a detector is sure of hundreds of boxes.
Two things can. Training leaves the deviation of the first layer's outputs near 1, for the inputs it was trained on.
And what the model rightly finds, it finds again in a mirror.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from graphfix.data.inputs import Feeds
from graphfix.data.lazy_feeds import LazyFeeds
from graphfix.data.preprocess import USUAL_SCALINGS, Preprocess
from graphfix.data.quality import LOOKED_AT, Problem, sample_problems
from graphfix.data.samples import image_files, prepared_anew
from graphfix.data.views import mirrored
from graphfix.errors import GraphfixError
from graphfix.evaluate.confidence import confidence
from graphfix.evaluate.finding import find_task
from graphfix.evaluate.mirroring import found_again
from graphfix.evaluate.options import MIN_CONFIDENCE, EvalOptions
from graphfix.evaluate.predictions import OBJECT_TASKS
from graphfix.evaluate.predictor import Predictor, finite
from graphfix.ir.cores import side_by_side
from graphfix.ir.runtime import with_its_head

_USUAL_SPREAD = (1 / 16, 16)
"""Halfway, by ratio, from 1 to an error of 255 times."""
_TRIED_ON = 6
_NEAR = 6
"""Spreads within this ratio are too alike for a wrong scale to explain."""
_PLAIN_GAIN, _STANDARD_ERRORS = 0.1, 3
_RESCALING = ("BatchNormalization", "InstanceNormalization", "Add", "Sub", "Mul", "Div", "Cast")


def data_problems(
    model: onnx.ModelProto, samples: Sequence[Feeds], preprocess: Preprocess, options: EvalOptions
) -> list[Problem]:
    """`model` is the source, with fixed input shapes. Images are prepared anew, at its own size."""
    problems = sample_problems(samples)
    try:
        probe = _Probe(model, preprocess, options)
    except GraphfixError:  # A custom operator. Any other cause is reported by the step that it stops.
        return problems
    samples = prepared_anew(samples[:LOOKED_AT], probe.inputs, preprocess)
    # On blank or dark pictures some other scaling always looks better, and is not the cure.
    if not any(problem.voids_check for problem in problems) and (better := _better(probe, samples, preprocess)):
        return [*problems, better]
    if probe.finds_objects and not any((confidence(probe.look(feeds)[1]) or 0) >= MIN_CONFIDENCE for feeds in samples):
        text = (
            f"the source model finds nothing in the {len(samples)} samples looked at, so they cannot show what a build "
            "loses. Check the preprocessing, or use pictures of what it was trained to find"
        )
        problems.append(Problem(text, voids_check=False))
    return problems


@dataclass(frozen=True)
class _Trial:
    spread: float
    """Of the first layer's outputs: the median channel's deviation."""
    confidence: float
    """The mean of each sample's best finding. Zero without a task."""
    consistencies: np.ndarray
    """How much more each sample shares with its own mirror image than with another's. Empty if it was not measured."""

    @property
    def is_in_range(self) -> bool:
        return _is_usual(self.spread)

    @property
    def consistency(self) -> float:
        return float(self.consistencies.mean()) if self.consistencies.size else 0.0


def _is_usual(spread: float) -> bool:
    return _USUAL_SPREAD[0] <= spread <= _USUAL_SPREAD[1]


class _Probe:
    """The source model, which also shows what its first layer gives."""

    def __init__(self, model: onnx.ModelProto, preprocess: Preprocess, options: EvalOptions) -> None:
        self._layer, self._outputs = _first_layer(model.graph), [value.name for value in model.graph.output]
        self._session = with_its_head(model, [self._layer] if self._layer else [])
        self.inputs, self.metadata, self.head = self._session.inputs, self._session.metadata, self._session.head
        task = find_task(self, [], options)  # Not on the samples, which are in doubt.
        self.finds_objects = task.decoder is not None and task.kind in OBJECT_TASKS
        self.has_findings = self.finds_objects or (task.decoder is not None and task.kind == "classification")
        self._predictor = Predictor(self, preprocess, task) if self.has_findings else None

    def run(self, feeds: Feeds) -> dict[str, np.ndarray]:
        values = self._session.run(feeds)
        return {name: values[name] for name in self._outputs}

    def look(self, feeds: Feeds) -> tuple[float, Any]:
        """The first layer's spread, and any findings."""
        values, spread = self._session.run(feeds), 1.0
        if self._layer and (maps := values[self._layer]).ndim == 4:
            spread = float(np.median(maps[:, :, :: 1 + maps.shape[2] // 64].std((0, 2, 3), np.float32)))
        if self._predictor:
            return spread, self._predictor.decode(finite([values[name] for name in self._outputs]))
        return spread, None

    def trial(self, samples: Sequence[Feeds], to_beat: float | None = None) -> _Trial:
        """One that could not be in range, or could not have a consistency above `to_beat`, is cut short."""
        first = [self.look(samples[0])] if to_beat is not None else []
        is_hopeless = any(not _is_usual(spread / 2) and not _is_usual(spread * 2) for spread, _ in first)
        spreads, plain = zip(
            *first, *side_by_side(self.look, () if is_hopeless else samples[len(first) :]), strict=True
        )
        spread, sureness = float(np.median(spreads)), float(np.mean([confidence(each) or 0 for each in plain]))
        # No sample's consistency is above its confidence.
        if not (self._predictor and _is_usual(spread) and sureness > (to_beat or -1)):
            return _Trial(spread, sureness, np.empty(0))
        flipped = ({spec.name: mirrored(feeds[spec.name], spec) for spec in self.inputs} for feeds in samples)
        mirrors, size = side_by_side(self._predictor.on_feeds, flipped), self._predictor.input.size
        # A model that says the same of every picture agrees with any mirror.
        shared = [
            found_again(plain[at], mirror, size) - found_again(plain[at], mirrors[at - 1], size)
            for at, mirror in enumerate(mirrors)
        ]
        return _Trial(spread, sureness, np.array(shared))


def _first_layer(graph: onnx.GraphProto) -> str | None:
    """The first convolution's result, after any normalization."""
    name, is_integer, computed = None, False, {value.name for value in graph.input}
    for node in graph.node:
        variables = computed.intersection(node.input)
        if variables:
            computed.update(node.output)
            if name is None and node.op_type in ("Conv", "ConvInteger"):
                name, is_integer = node.output[0], node.op_type == "ConvInteger"
            elif name in variables and node.op_type in _RESCALING and (is_integer or len(variables) == 1):
                # An integer result is multiplied once by a scale, which may be computed too.
                name, is_integer = node.output[0], is_integer and node.op_type != "Mul"
    return None if is_integer else name


def _better(probe: _Probe, samples: Sequence[Feeds], given: Preprocess) -> Problem | None:
    if not all(spec.layout and np.dtype(spec.dtype).kind == "f" for spec in probe.inputs):
        return None
    now = probe.trial(samples[:_TRIED_ON])
    if now.is_in_range and not (probe.has_findings and now.consistency < 1 - _PLAIN_GAIN):
        return None
    others = _other_scalings(probe, samples, given, now)
    to_beat = now.consistency + now.is_in_range * _PLAIN_GAIN / 2
    trials = {remedy: probe.trial(other[:_TRIED_ON], to_beat) for remedy, other in others.items()}
    trials = {remedy: trial for remedy, trial in trials.items() if trial.is_in_range}
    if not trials:
        return None
    # Of those that do about as well, the first is the most usual.
    least = max(trial.consistency for trial in trials.values()) - _PLAIN_GAIN
    least = max(least, to_beat) if now.is_in_range else least
    if (remedy := next((remedy for remedy, trial in trials.items() if trial.consistency >= least), None)) is None:
        return None
    if not now.is_in_range:
        if probe.has_findings and trials[remedy].confidence < MIN_CONFIDENCE:
            return None
        if 1 / _NEAR < trials[remedy].spread / max(now.spread, 1e-30) < _NEAR:  # The layer itself is at the edge.
            return None
        how = f"{now.spread:.0f} times larger" if now.spread > 1 else f"{1 / max(now.spread, 1e-6):.0f} times smaller"
        return Problem(
            f"the preprocessing looks wrong: the source's first layer gives values about {how} than is usual. {remedy}",
            voids_check=True,
        )
    if len(samples) <= _TRIED_ON + 2:
        return None
    # The best of several is flattered by its luck, so it must win again on other samples.
    before, after = probe.trial(samples[_TRIED_ON:]), probe.trial(others[remedy][_TRIED_ON:])
    if not (before.is_in_range and after.is_in_range):
        return None
    gains = after.consistencies - before.consistencies
    if gains.mean() < max(_PLAIN_GAIN, _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))):
        return None
    return Problem(
        f"the preprocessing looks wrong: with another, the source's agreement with itself on mirrored images rises "
        f"from {before.consistency:.2f} to {after.consistency:.2f}. {remedy}",
        voids_check=True,
    )


def _other_scalings(
    probe: _Probe, samples: Sequence[Feeds], given: Preprocess, now: _Trial
) -> Mapping[str, Sequence[Feeds]]:
    """By what the user would do to get each."""
    if image_files(samples):
        is_colour = all(spec.channels == 3 for spec in probe.inputs)
        others = [
            replace(each, fit=given.fit, bgr=given.bgr) for each in USUAL_SCALINGS if is_colour or len(each.mean) == 1
        ]
        others += [replace(given, bgr=not given.bgr)] if is_colour else []
        return {
            f"Try {each.flags(given)}": prepared_anew(samples, probe.inputs, each) for each in others if each != given
        }
    if now.is_in_range or not probe.finds_objects:
        return {}
    factor, verb = (1 / 255, "dividing") if now.spread > 1 else (255, "multiplying")

    def scaled(index: int) -> Feeds:
        return {name: values * factor for name, values in samples[index].items()}

    return {f"Try {verb} the arrays by 255": LazyFeeds(scaled, range(len(samples)))}
