"""Judges a detector through its decoder, where no one output holds all that matters: masks, angles, separate boxes."""

from collections.abc import Sequence

import torch

from graphfix.evaluate.dense import DenseDecoder
from graphfix.train.detections import DetectionTable, divergence
from graphfix.train.module import GraphModule, Values

_UNITS_A_SIDE = 10
"""An error of a box counts by that box's size."""
_MOST_MASKS, _FAINT = 32, 0.05
_MASK_SHARE = 1.0


class Decoded:
    def __init__(self, decoder: DenseDecoder, seen: Sequence[Values], device: torch.device) -> None:
        """`seen` are the teacher's outputs for some samples."""
        self._module, self._decoder = GraphModule(decoder.network).to(device), decoder
        parts = [self._parts(each) for each in seen]
        self._has_masks, classes = len(parts[0]) == 4, parts[0][1].shape[1]
        tables = torch.stack([self._table(each, each) for each in parts]).cpu().numpy()
        columns = list(range(tables.shape[1]))
        self._judge = DetectionTable(0, columns[:classes], [], columns[classes:]).with_classes(tables)

    def shares(self, *, is_compressed: bool) -> list[float]:
        return self._judge.shares(is_compressed=is_compressed) + [_MASK_SHARE] * self._has_masks

    def errors(self, got: Values, wanted: Values) -> list[torch.Tensor]:
        own, theirs = self._parts(got), self._parts(wanted)
        units = _sides(theirs[0]).prod(1).sqrt()[None] / _UNITS_A_SIDE
        terms = self._judge.errors(self._table(own, theirs), self._table(theirs, theirs), units)
        return [*terms, self._mask_error(own, theirs)] if self._has_masks else terms

    def detections(self, got: Values, wanted: Values) -> torch.Tensor:
        return self._judge.detections(self._parts(got)[1].T, self._parts(wanted)[1].T)

    def _parts(self, outputs: Values) -> list[torch.Tensor]:
        values = self._module.evaluate(outputs)
        return [values[tensor.name] for tensor in self._module.network.outputs]

    def _table(self, parts: list[torch.Tensor], theirs: list[torch.Tensor]) -> torch.Tensor:
        """[columns, anchors]: the scores, and then pixels. An angle counts by how far it moves the box's ends."""
        boxes, scores = parts[:2]
        columns = [scores, boxes[:, :4], boxes[:, 4:] * _sides(theirs[0]).amax(1, keepdim=True) / 2]
        if self._decoder.keypoint_count:
            columns.append(parts[2].unflatten(1, (-1, 3))[..., :2].flatten(1))
        return torch.cat(columns, 1).T

    def _mask_error(self, own: list[torch.Tensor], theirs: list[torch.Tensor]) -> torch.Tensor:
        """Inside the boxes of the teacher's best anchors, each counting alike whatever its size."""
        scores, rows = theirs[1].amax(1).topk(min(_MOST_MASKS, len(theirs[1])))
        got, wanted = (torch.einsum("nk,kyx->nyx", each[2][rows], each[3]).sigmoid() for each in (own, theirs))
        inside = []
        for axis, cells in enumerate(got.shape[:0:-1]):
            centres = (torch.arange(cells, device=got.device) + 0.5) * self._decoder.size[axis] / cells
            inside.append((centres >= theirs[0][rows, axis, None]) & (centres <= theirs[0][rows, axis + 2, None]))
        counts = inside[0][:, None] & inside[1][:, :, None]
        errors = (divergence(got, wanted) * counts).sum((1, 2)) / counts.sum((1, 2)).clamp(min=1)
        return (errors * scores / (scores + _FAINT).sqrt()).sum()


def _sides(boxes: torch.Tensor) -> torch.Tensor:
    return (boxes[:, 2:4] - boxes[:, :2]).clamp(min=1)
