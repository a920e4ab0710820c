"""The loss of a classifier or a detector against true labels."""

import torch
from torch.nn import functional

from graphfix.errors import GraphfixError
from graphfix.evaluate.predictions import Objects
from graphfix.train.labelled import Labelled, Truth
from graphfix.train.module import GraphModule, Values

_ANCHORS_AN_OBJECT = 10
_BOX_WEIGHT, _KEYPOINT_WEIGHT = 5.0, 5.0
_KEYPOINT_REACH = 0.1
"""As a share of the box's side."""
_TINY = 1e-6


class TaskLoss:
    def __init__(self, labelled: Labelled, outputs: list[str], device: torch.device) -> None:
        """`outputs` are those that training can change."""
        self._decoder = None if labelled.decoder is None else GraphModule(labelled.decoder).to(device)
        self._outputs = outputs
        if labelled.decoder and not {tensor.name for tensor in labelled.decoder.inputs} <= set(outputs):
            raise GraphfixError("--labels: the model's head has an operator that cannot be trained through")

    def __call__(self, got: Values, wanted: Values, truth: Truth) -> torch.Tensor:
        """Of one sample. `wanted` are the teacher's outputs."""
        if not isinstance(truth, Objects):
            scores, usual = (side[self._outputs[0]].flatten() for side in (got, wanted))
            are_probabilities = bool(usual.min() >= 0) and abs(float(usual.sum()) - 1) < 1e-3
            return -((scores + _TINY).log() if are_probabilities else scores.log_softmax(0))[truth]
        own, theirs = self._tables(got), self._tables(wanted)
        boxes, classes = own[0].new_tensor(truth.boxes), torch.as_tensor(truth.classes, device=own[0].device)
        counts = torch.as_tensor(truth.scores > 0, device=boxes.device)
        anchors, objects, shares = _assigned(theirs[0], theirs[1], boxes[counts], classes[counts])
        targets = torch.zeros_like(own[1])
        targets[anchors, classes[counts][objects]] = shares
        in_a_crowd = (_shared_area(theirs[0][:, None], boxes[~counts]) > _area(theirs[0])[:, None] / 2).any(1)
        misses = functional.binary_cross_entropy(own[1].clamp(_TINY, 1 - _TINY), targets, reduction="none").sum(1)
        errors = _BOX_WEIGHT * (1 - _overlap(own[0][anchors], boxes[counts][objects]))
        if truth.keypoints is not None and own[2:]:
            joints = boxes.new_tensor(truth.keypoints)[counts][objects]
            errors = errors + _KEYPOINT_WEIGHT * _keypoint_errors(own[2][anchors], joints, boxes[counts][objects])
        return (misses[~in_a_crowd | targets.any(1)].sum() + (errors * shares).sum()) / shares.sum().clamp(min=1)

    def _tables(self, outputs: Values) -> list[torch.Tensor]:
        assert self._decoder is not None
        values = self._decoder.evaluate(outputs)
        return [values[tensor.name] for tensor in self._decoder.network.outputs]


def _assigned(
    boxes: torch.Tensor, scores: torch.Tensor, true_boxes: torch.Tensor, classes: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Anchors, their objects and their target scores: those where the teacher already comes closest.

    This is the task-aligned assignment of TOOD (Feng et al., 2021).
    """
    if not len(classes):
        return classes, classes, boxes[:0, 0]
    overlaps = _overlap(boxes[:, None], true_boxes)
    fitness = (scores[:, classes].clamp(min=0) + _TINY).sqrt() * overlaps**6
    is_chosen = (fitness >= fitness.topk(min(_ANCHORS_AN_OBJECT, len(fitness)), 0).values[-1]) & (fitness > 0)
    anchors = is_chosen.any(1).nonzero()[:, 0]
    objects = (overlaps * is_chosen)[anchors].argmax(1)
    return anchors, objects, (fitness / fitness.amax(0).clamp(min=1e-30) * overlaps.amax(0))[anchors, objects]


def _area(boxes: torch.Tensor) -> torch.Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(-1)


def _shared_area(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return _area(torch.cat([first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:])], -1))


def _overlap(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Intersection over union."""
    shared = _shared_area(first, second)
    return shared / (_area(first) + _area(second) - shared + _TINY)


def _keypoint_errors(got: torch.Tensor, joints: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    """One less the similarity of the joints that are labelled."""
    distances = (got.view(joints.shape)[..., :2] - joints[..., :2]).square().sum(-1)
    misses = 1 - (-distances / (2 * _KEYPOINT_REACH**2 * _area(boxes)[:, None] + _TINY)).exp()
    is_labelled = joints[..., 2] > 0
    return (misses * is_labelled).sum(1) / is_labelled.sum(1).clamp(min=1)
