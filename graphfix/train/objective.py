"""What recovery minimises: how far the student's outputs and features are from the source model's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.convert import to_onnx
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import static_shape
from graphfix.ir.runtime import Session, pixel_sample
from graphfix.ir.scores import are_scores, computes_scores
from graphfix.ir.windows import pair
from graphfix.train.detections import DetectionTable, divergence
from graphfix.train.features import Feature, candidates
from graphfix.train.module import Values, has_weights
from graphfix.train.stages import FloatStage
from graphfix.train.student import Student

_NUDGE = 0.1
_PIXELS = 1024
_DIMMEST = 0.05
_LEAST_HEAT = 0.01
"""So that the faint detections of an empty image are not blown up."""


class Objective:
    """Each term is divided by its size before training, so none outweighs the others by its units."""

    def __init__(self, source: Network, student: Student, samples: Sequence[Feeds]) -> None:
        self._student = student
        self.outputs = _shared_outputs(source, student)
        if not self.outputs:
            raise GraphfixError("--recover has nothing to train: no output depends on a convolution on the NPU")
        self.features = _matched_features(source, student, samples, self.outputs)
        self.names = [*self.outputs, *(feature.own for feature in self.features)]
        self._teacher = _teacher(source, [*self.outputs, *(feature.theirs for feature in self.features)])
        seen = [{name: targets[name].copy() for name in self.outputs} for targets in map(self._teacher.run, samples)]
        ends_in_scores = any(map(computes_scores, student.modules[-1].network.nodes))
        stacks = {name: np.stack([each[name] for each in seen]) for name in self.outputs}
        recognise = DetectionTable.recognise if ends_in_scores else DetectionTable.recognise_logits
        self.tables = {name: table for name, stack in stacks.items() if (table := recognise(stack))}
        self._is_raw = not ends_in_scores
        self._probabilities = {n for n, x in stacks.items() if ends_in_scores and are_scores(x)}
        self._magnitudes = {n for n, x in stacks.items() if not ends_in_scores and _is_map_of_magnitudes(x)}
        self._units = self._row_units(samples[0])
        sizes = [self._all_terms(feeds).detach() for feeds in samples]
        self._sizes = torch.stack(sizes).mean(0).clamp(min=1e-12)

    def targets(self, feeds: Feeds) -> Values:
        return {
            name: torch.from_numpy(array).to(self._student.device) for name, array in self._teacher.run(feeds).items()
        }

    def loss(self, feeds: Feeds, feature_weight: float) -> torch.Tensor:
        terms = self._all_terms(feeds) / self._sizes
        count = len(terms) - len(self.features)
        return terms[:count].mean() + feature_weight * terms[count:].sum() / max(len(self.features), 1)

    def output_error(self, got: Values, wanted: Values) -> float:
        terms = torch.stack(self._output_terms(got, wanted))
        return float((terms / self._sizes[: len(terms)]).mean())

    def _all_terms(self, feeds: Feeds) -> torch.Tensor:
        got, wanted = self._student.run(feeds, self.names), self.targets(feeds)
        terms, focus = self._output_terms(got, wanted), self._focus(got, wanted)
        for feature in self.features:
            errors = feature.errors(got[feature.own], wanted[feature.theirs])
            terms.append((errors * functional.adaptive_avg_pool2d(focus, pair(errors.shape[2:]))).mean())
        return torch.stack(terms)

    def _output_terms(self, got: Values, wanted: Values) -> list[torch.Tensor]:
        terms = []
        for name in self.outputs:
            if name in self.tables:
                terms += self.tables[name].errors(got[name], wanted[name], self._units[name])
            elif name in self._probabilities:
                terms.append(divergence(got[name], wanted[name]).mean())
            elif name in self._magnitudes:
                floor = _DIMMEST * wanted[name].mean() + 1e-12
                terms.append(((got[name] - wanted[name]).abs() / (wanted[name] + floor)).mean())
            else:
                terms.append(functional.mse_loss(got[name], wanted[name]))
        return terms

    def _focus(self, got: Values, wanted: Values) -> torch.Tensor:
        """A weight for each place in the image, about half of it on what the source finds.

        A gradient traces each detection back to its pixel of the head's inputs, whatever the head's layout.
        """
        even = torch.ones(1, 1, 1, 1, device=self._student.device)
        names = self.tables if self._is_raw else [t.name for t in self._student.modules[-1].network.inputs]
        maps = [x for x in map(got.__getitem__, names) if x.ndim == 4 and x.requires_grad]
        if not (self.tables and maps):
            return even
        detections = [table.detections(got[name], wanted[name]) for name, table in self.tables.items()]
        traced = torch.autograd.grad(detections, maps, retain_graph=True, materialize_grads=True)
        size = max(x.shape[2:] for x in maps)
        heat = torch.stack([functional.interpolate(x.abs().sum(1, keepdim=True), size) for x in traced]).sum(0)
        return even + heat / (heat.mean() + _LEAST_HEAT)

    @torch.no_grad()
    def _row_units(self, feeds: Feeds) -> Values:
        """How far each row's values move for a unit change in the head's inputs: more on coarser grids."""
        head, values = self._student.modules[-1], self._student.run(feeds, self.outputs)
        if self._is_raw or not self.tables:
            return {name: torch.ones_like(table.columns(values[name])[:1]) for name, table in self.tables.items()}
        generator = torch.Generator().manual_seed(0)
        moves: dict[str, list[torch.Tensor]] = {name: [] for name in self.tables}
        # From zeros, so that the answer is the same for all rows of one grid, whatever the sample shows.
        zeros = {tensor.name: torch.zeros_like(values[tensor.name]) for tensor in head.network.inputs}
        still = values | head.evaluate(zeros, self.outputs)
        for _ in range(16):
            nudged = {n: (torch.randn(x.shape, generator=generator) * _NUDGE).to(x) for n, x in zeros.items()}
            moved = values | head.evaluate(nudged, self.outputs)
            for name, table in self.tables.items():
                moves[name].append(table.columns(moved[name] - still[name])[table.values] / _NUDGE)
        units = {name: torch.stack(each).square().mean((0, 1)).sqrt()[None] for name, each in moves.items()}
        return {name: torch.where(unit > 0, unit, 1.0) for name, unit in units.items()}


def _is_map_of_magnitudes(stack: np.ndarray) -> bool:
    """Such as depth, where an error matters in proportion to the value."""
    is_one_map = sum(side > 1 for side in stack.shape[2:]) == 2
    return is_one_map and bool(stack.min() >= 0) and bool(np.median(stack) > _DIMMEST * stack.mean())


def _teacher(source: Network, names: Sequence[str]) -> Session:
    wanted = list(map(source.tensors().__getitem__, dict.fromkeys(names)))
    return Session(to_onnx(source.extract(upstream(wanted), wanted)), reuses_memory=True)


@torch.no_grad()
def _matched_features(source: Network, student: Student, samples: Sequence[Feeds], outputs: list[str]) -> list[Feature]:
    pairs = {own: theirs for own, theirs in candidates(source, student).items() if theirs not in outputs}
    teacher = _teacher(source, [*outputs, *pairs.values()])
    pixels: dict[str, tuple[list[torch.Tensor], list[torch.Tensor]]] = {own: ([], []) for own in pairs}
    for seed, feeds in enumerate(samples if pairs else ()):
        got, wanted = student.run(feeds, list(pairs)), teacher.run(feeds)
        for own, theirs in pairs.items():
            for kept, values in zip(pixels[own], (got[own].cpu().numpy(), wanted[theirs]), strict=True):
                kept.append(torch.tensor(pixel_sample(values, _PIXELS, seed), device=student.device))
    return [feature for own, theirs in pairs.items() if (feature := Feature.fitted(own, theirs, *pixels[own]))]


def _shared_outputs(source: Network, student: Student) -> list[str]:
    """The last tensors that both networks have and training can change."""
    known, changing, makers = source.tensors(), set[str](), {}
    read: set[str] = set()
    for module in student.modules:
        for node in module.network.nodes:
            is_trained = isinstance(module, FloatStage) and has_weights(node)
            read.update(tensor.name for tensor in node.inputs)
            for tensor in node.outputs if is_trained or any(t.name in changing for t in node.inputs) else ():
                changing.add(tensor.name)
                makers[tensor.name] = node
                if tensor.name in known and static_shape(known[tensor.name]) != static_shape(tensor):
                    del known[tensor.name]
    ends = [tensor.name for module in student.modules for tensor in module.network.outputs]
    delivered = {tensor.name for tensor in source.outputs}
    pending = [name for name in ends if name in delivered or name not in read]
    outputs: dict[str, None] = {}
    while pending:
        name = pending.pop(0)
        if name in changing and name in known and known[name].dtype == np.float32:
            outputs[name] = None
        elif name in changing:
            changing.remove(name)
            pending += [tensor.name for tensor in makers[name].inputs]
    return list(outputs)
