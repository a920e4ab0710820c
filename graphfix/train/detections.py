"""Finds the scores and boxes in a detector's outputs, and weighs their errors as average precision would."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import torch

from graphfix.ir.scores import score_columns, usual_logits

_RARE = 0.01
"""A score that is below this in most places says whether something is there."""
_RARE_LOGIT, _UNLIKELY_LOGIT = -4.0, -1.5
_FAINT = 0.05
_CROWD = 10.0
"""The sum of one class's scores in an image, past which further detections count for less."""
_COMMON, _BALANCE = 3.0, 0.5
"""A class that is found so many times more than the mean counts for less, by this power."""
_OBJECTNESS_SHARE, _VALUE_SHARE, _VISIBILITY_SHARE = 0.3, 0.5, 0.1
_COMPRESSED_VALUE_SHARE = 2.0
"""For a head with no anchor boxes to start from. Pruning would otherwise give up its boxes to save its scores."""
_SMALL_ERROR = 0.1
_TINY = 1e-6


@dataclass(frozen=True)
class DetectionTable:
    """An output with a row for each place in the image, and almost all rows empty, as a detector's is."""

    axis: int
    """Of its columns."""
    presence: list[int]
    scores: list[int]
    """Other probabilities, which like the `values` matter only where something is present."""
    values: list[int]
    holds_logits: bool = False
    """Whether the scores are still to go through a sigmoid, as in Darknet's raw grids."""
    anchors: int = 1
    """How many rows lie side by side in such a grid's channels."""
    rarities: torch.Tensor = field(default_factory=lambda: torch.ones(1, 1))
    """For each class, a weight that is lower the more often it is found."""
    scores_are_classes: bool = False

    def columns(self, output: torch.Tensor) -> torch.Tensor:
        columns = output.movedim(self.axis, 0).flatten(1)
        if self.anchors > 1:
            columns = columns.unflatten(0, (self.anchors, -1)).transpose(0, 1).flatten(1)
        if not self.holds_logits:
            return columns
        is_value = torch.zeros(len(columns), 1, dtype=torch.bool, device=columns.device)
        is_value[self.values] = True
        return torch.where(is_value, columns, columns.sigmoid())

    @classmethod
    def recognise_logits(cls, outputs: np.ndarray) -> DetectionTable | None:
        """A feature map in which four channels around zero, a box, come before one that is mostly far below it."""
        if outputs.ndim != 5 or min(outputs.shape[3:]) < 2:
            return None
        usual = usual_logits(outputs)
        is_value = usual > _UNLIKELY_LOGIT
        follows_a_box = np.all([np.roll(is_value, shift) for shift in range(1, 5)], axis=0)
        is_presence = (usual < _RARE_LOGIT) & follows_a_box
        if not is_presence.any():
            return None
        anchors = int(is_presence.sum())
        if len(usual) % anchors or not is_presence.reshape(anchors, -1).all(0).any():
            anchors = 1
        is_presence, is_value = (np.asarray(mask.reshape(anchors, -1).all(0)) for mask in (is_presence, is_value))
        columns = _where(is_presence), _where(~is_presence & ~is_value), _where(is_value)
        return cls(1, *columns, holds_logits=True, anchors=anchors).with_classes(outputs)

    @classmethod
    def recognise(cls, outputs: np.ndarray) -> DetectionTable | None:
        """`outputs` has one more axis, first, for several samples."""
        found = score_columns(outputs)
        if found is None:
            return None
        axis, is_score = found
        columns = np.moveaxis(outputs, axis, 0).reshape(outputs.shape[axis], -1)
        usual = np.where(is_score, np.median(columns[:, :: columns.shape[1] // 5000 + 1], 1), np.inf)
        is_rare = usual <= min(_RARE, max(100 * usual.min(), 1e-4))
        table = cls(axis - 1, _where(is_rare), _where(is_score & ~is_rare), _where(~is_score))
        return table.with_classes(outputs) if table.presence else None

    def with_classes(self, outputs: np.ndarray) -> DetectionTable:
        columns = torch.cat([self.columns(torch.tensor(output)) for output in outputs], 1)
        found = columns[self.presence]
        # One row has about one class, but any number of visible keypoints.
        scores = columns[self.scores] * found[0]
        are_classes = len(found) == 1 and len(scores) > 0 and bool(scores.sum() < 2 * found.sum())
        counts = (scores if are_classes else found).square().sum(1, keepdim=True)
        rarities = (1 + counts / (_COMMON * counts.mean() + _TINY)) ** -_BALANCE
        return replace(self, rarities=rarities, scores_are_classes=are_classes)

    def shares(self, *, is_compressed: bool) -> list[float]:
        """How much each of `errors` counts."""
        if self.scores_are_classes:
            return [_OBJECTNESS_SHARE, _VALUE_SHARE, 1.0]
        return [
            1.0,
            _COMPRESSED_VALUE_SHARE if is_compressed else _VALUE_SHARE,
            *[_VISIBILITY_SHARE] * bool(self.scores),
        ]

    def errors(self, got: torch.Tensor, wanted: torch.Tensor, units: torch.Tensor) -> list[torch.Tensor]:
        """Of the presence, the values and any other scores. `units` has the size of a value in each row."""
        got, wanted, rarities = self.columns(got), self.columns(wanted), self.rarities.to(got.device)
        seen, present = got[self.presence], wanted[self.presence]
        by_presence = 1 if self.scores_are_classes else rarities
        terms = [(_ranking_errors(seen, present) * by_presence).sum()]
        rows = (torch.maximum(present, seen).amax(0) > _RARE).nonzero()[:, 0]
        got, wanted, seen, present = got[:, rows], wanted[:, rows], seen[:, rows], present[:, rows]
        weight = (present * _lift(present) * by_presence).amax(0)
        error = (got[self.values] - wanted[self.values]) / units[:, rows]
        # It grows only linearly for a large error, such as a box that chose another edge.
        terms.append((((error.square() + _SMALL_ERROR**2).sqrt() - _SMALL_ERROR) * weight).sum())
        if self.scores_are_classes:
            terms.append((_ranking_errors(seen * got[self.scores], present * wanted[self.scores]) * rarities).sum())
        elif self.scores:
            terms.append((divergence(got[self.scores], wanted[self.scores]) * weight).sum())
        return terms

    def detections(self, got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """A number whose gradient by each logit of presence is how much the teacher's detection there counts."""
        present = self.columns(wanted)[self.presence]
        rows = (present.amax(0) > _RARE).nonzero()[:, 0]
        seen, present = self.columns(got)[:, rows][self.presence], present[:, rows]
        return (seen.logit(_TINY) * present * _lift(present)).sum()


def _where(mask: np.ndarray) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _ranking_errors(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return divergence(got, wanted) * _lift(torch.maximum(wanted, got.detach()))


def _lift(scores: torch.Tensor) -> torch.Tensor:
    """Average precision goes by rank and counts each class alike, so faint detections and rare classes are lifted."""
    return ((scores + _FAINT) * (1 + scores.sum(1, keepdim=True) / _CROWD)).rsqrt()


def divergence(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Kullback-Leibler, of each probability taken alone."""
    got, wanted = (p * (1 - 2 * _TINY) + _TINY for p in (got.clamp(0, 1), wanted.clamp(0, 1)))
    return wanted * (wanted / got).log() + (1 - wanted) * ((1 - wanted) / (1 - got)).log()
