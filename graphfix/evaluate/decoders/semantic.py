"""A class for each pixel: from a map for each class, from maps of the foreground, or from a map of class numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphfix.evaluate.decoders.base import Decoder
from graphfix.evaluate.decoders.checks import SLACK, are_whole, need
from graphfix.evaluate.decoders.evidence import Evidence, Outputs
from graphfix.evaluate.decoders.pixelwise import correlation, covers_the_input, maps_of, thumbnail
from graphfix.evaluate.decoders.tables import Selection, Tables
from graphfix.evaluate.labels.names import stated_class_count
from graphfix.evaluate.maps import UNSEEN
from graphfix.evaluate.predictions import ClassMap, Layout, ModelInfo
from graphfix.ir.scores import are_scores

_A_COPY = 0.7
_CHOOSING = ("Sigmoid", "HardSigmoid", "Softmax", "ArgMax", "Greater")
_SURE, _SURE_LOGIT, _MOSTLY = 0.05, 1.5, 0.6
_IN_REGIONS, _MIRRORS = 0.85, 0.75


def stacked(outputs: Outputs, model: ModelInfo) -> np.ndarray:
    parts = [maps_of(outputs[at], model) for at in model.layout["outputs"]]
    return np.concatenate(parts, 0) if parts[1:] else parts[0]


def _read(outputs: Outputs, model: ModelInfo) -> Tables:
    if model.layout["numbers"]:
        return Tables("ClassNumbers", maps=stacked(outputs, model), class_count=stated_class_count(model.metadata))
    return Tables("Scores", maps=stacked(outputs, model), background=model.layout["background"])


def _fits(outputs: Outputs, model: ModelInfo) -> bool:
    return all(covers_the_input(each, model) for each in outputs) and len(maps_of(outputs[0], model)) < UNSEEN


def _outputs(evidence: Evidence) -> list[int]:
    """The first, and others that are masks of something else. Side outputs for training repeat the first."""

    def of(at: int) -> np.ndarray:
        return np.stack([maps_of(outputs[at], evidence.model) for outputs in evidence.runs])

    first, chosen = of(0), [0]
    for at in range(1, len(evidence.blank)) if first.shape[1] == 1 else ():
        is_alike = evidence.blank[at].shape == evidence.blank[0].shape and are_scores(of(at)) == are_scores(first)
        if is_alike and all(correlation(thumbnail(of(at)), thumbnail(of(other))) < _A_COPY for other in chosen):
            chosen.append(at)
    return chosen


def _sampled(evidence: Evidence, layout: Layout) -> np.ndarray:
    """[channels, pixels]"""
    maps = [stacked(outputs, replace(evidence.model, layout=layout)) for outputs in evidence.runs]
    return np.concatenate([each.reshape(len(each), -1)[:, :: 1 + each[0].size // 20_000 * 2] for each in maps], 1)


def _study(evidence: Evidence) -> Layout:
    layout: dict[str, Any] = {"outputs": _outputs(evidence), "numbers": False, "background": None}
    values = _sampled(evidence, layout)
    need(len(values) < UNSEEN, f"it has over {UNSEEN - 1} classes")
    is_chosen = evidence.has_any(("ArgMax", "Greater", "Less")) or values.max() > 0
    if len(values) == 1 and is_chosen and are_whole(values) and values.min() >= 0 and values.max() < UNSEEN:
        return layout | {"numbers": True}
    if are_scores(values, SLACK) and evidence.head != frozenset():
        # Where maps are judged each for itself, none may claim a pixel.
        is_shared = len(values) > 1 and (
            np.allclose(values.sum(0), 1, atol=0.05) or np.mean(values.max(0) > 0.4) > 0.97
        )
        return layout | {"background": None if is_shared else 0.5}
    is_log_softmax = np.allclose(np.exp(values.clip(max=1)).sum(0), 1, atol=0.05)
    is_shared = (
        len(values) > 1 and len(layout["outputs"]) == 1 and (is_log_softmax or np.mean(values.max(0) > -1) > 0.6)
    )
    return layout | {"background": None if is_shared else 0.0}


def _check_guess(evidence: Evidence, layout: Layout) -> None:
    """A trained model is sure of most pixels, finds whole regions, and finds them again in a mirror."""
    values, model = _sampled(evidence, layout), replace(evidence.model, layout=layout)
    if not layout["numbers"]:
        floor = [] if layout["background"] is None else [np.full(values.shape[1], layout["background"])]
        second, best = np.sort([*floor, *values], 0)[-2:]
        if are_scores(values, SLACK):
            is_sure = best - second > (0.5 - _SURE if floor else 0.5)
            need(evidence.has_any(_CHOOSING) or values.max() > 1 - _SURE, "no pixel is claimed")
        else:
            need(values.min() < 0 and np.mean(values == values.min()) < 0.05, "the values are not logits")
            is_sure = best - second > _SURE_LOGIT
        need(is_sure.mean() > _MOSTLY, "it is unsure of most pixels, as features are")

    def classes(outputs: Outputs) -> np.ndarray:
        found = _read(outputs, model).prediction(model.size, Selection())
        assert isinstance(found, ClassMap)
        return found.classes

    plain = np.array(list(map(classes, evidence.runs)))
    need(np.mean(plain[..., 1:] == plain[..., :-1]) > _IN_REGIONS, "its classes change from pixel to pixel")
    if not (evidence.has_any(_CHOOSING) and (layout["numbers"] or are_scores(values, SLACK))):
        mirrors = np.array(list(map(classes, evidence.mirrored)))
        need(len(np.unique(plain)) > 1, "one class wins every pixel of these samples")
        need(len(mirrors) and np.mean(plain == mirrors[..., ::-1]) > _MIRRORS, "its classes do not follow a mirror")


DECODER = Decoder("semantic", _read, _fits, _study, _check_guess, stated_as="semantic")
