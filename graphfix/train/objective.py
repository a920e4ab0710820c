"""What recovery minimises: how far the student's outputs and features are from the teacher's."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import numpy as np
import torch
from torch.nn import functional

from graphfix.calibrate.pixels import pixel_sample
from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.evaluate.dense import DenseDecoder
from graphfix.evaluate.task import Task
from graphfix.ir.network import Network
from graphfix.ir.nodes import static_shape
from graphfix.ir.scores import are_scores, computes_scores
from graphfix.ir.windows import Pair, pair
from graphfix.train.decoded import Decoded
from graphfix.train.detections import DetectionTable, divergence
from graphfix.train.features import Feature, candidates
from graphfix.train.module import Values, has_weights
from graphfix.train.stages import FloatStage
from graphfix.train.student import Student
from graphfix.train.teacher import Teacher, as_batch

_NUDGE = 0.1
_PIXELS = 1024
_DIMMEST, _COMMON_FORGIVEN = 0.05, 0.7
_BESIDE_LABELS = 0.1
_MANY_CLASSES = 32
_TEMPERATURE, _PLAIN_SHARE = 1.5, 0.02
_LEAST_HEAT = 0.01
"""So that the faint detections of an empty image are not blown up."""

Term = Callable[[Values, Values], torch.Tensor]
"""From the student's outputs and the teacher's."""


class Objective:
    """Each term is divided by its size before training, so none outweighs the others by its units."""

    def __init__(
        self,
        teacher: Network,
        student: Student,
        samples: Sequence[Feeds],
        task: Task,
        decoder: DenseDecoder | None = None,
        *,
        is_compressed: bool = False,
    ) -> None:
        self._student = student
        self.outputs = _shared_outputs(teacher, student)
        if not self.outputs:
            raise GraphfixError("--recover has nothing to train: no output depends on a convolution on the NPU")
        self.features = _matched_features(teacher, student, samples, self.outputs)
        self.names = [*self.outputs, *(feature.own for feature in self.features)]
        self._given = _same_in_both(teacher, student, samples[0])
        theirs = [*self.outputs, *self._given, *(feature.theirs for feature in self.features)]
        self._teacher = Teacher(teacher, theirs, student.device)
        seen = [
            {name: targets[name].cpu().numpy().copy() for name in self.outputs}
            for targets in map(self.targets, samples)
        ]
        ends_in_scores = any(map(computes_scores, student.modules[-1].network.nodes))
        stacks = {name: np.stack([each[name] for each in seen]) for name in self.outputs}
        recognise = DetectionTable.recognise if ends_in_scores else DetectionTable.recognise_logits
        self.tables = {
            name: table for name, stack in stacks.items() if task.may_find_objects and (table := recognise(stack))
        }
        self._is_raw, self._decoded = not ends_in_scores, None
        is_in_one_table = (
            self.tables and task.kind not in ("instances", "oriented") and (self._is_raw or len(stacks) == 1)
        )
        if decoder and not is_in_one_table and {tensor.name for tensor in decoder.network.inputs} <= stacks.keys():
            self._decoded, self.tables = Decoded(decoder, list(map(self.targets, samples)), student.device), {}
        self.finds_objects = bool(self.tables or self._decoded)
        self._probabilities = {n for n, x in stacks.items() if ends_in_scores and are_scores(x)}
        raw = {} if ends_in_scores else stacks
        self._magnitudes = {n for n, x in raw.items() if task.kind == "depth" and x.min() >= 0}
        self._logits = set(raw) if task.kind == "classification" else set()
        self._class_axes = {
            name: axis for name, x in raw.items() if (axis := _class_axis(x.shape[1:], task)) is not None
        }
        self.has_many_classes = task.kind == "classification" and all(
            x[0].size >= _MANY_CLASSES for x in stacks.values()
        )
        self._units = self._row_units(samples[0])
        of_tables = {name: table.shares(is_compressed=is_compressed) for name, table in self.tables.items()}
        shares = [share for name in self.outputs for share in of_tables.get(name, [1.0])]
        shares = self._decoded.shares(is_compressed=is_compressed) if self._decoded else shares
        self._shares = torch.tensor(shares, device=student.device) / sum(shares)
        self._sizes = torch.ones(1, device=student.device)

    def measure_terms(self, samples: Sequence[Feeds]) -> None:
        """Takes each term's size from the weights that are loaded."""
        sizes = [self._all_terms(as_batch([feeds], self._student.device))[0].detach() for feeds in samples]
        self._sizes = torch.cat(sizes).mean(0).clamp(min=1e-12)
        if self.features:  # One that is still exact would otherwise hold every layer before it in place.
            of_features = self._sizes[-len(self.features) :]
            of_features.clamp_(min=float(of_features.mean()))

    def leave_out(self, removed: Mapping[str, np.ndarray]) -> None:
        """These channels of the student's features no longer count."""
        for feature in self.features:
            feature.weight[:, torch.as_tensor(removed[feature.own])] = 0

    def targets(self, feeds: Feeds) -> Values:
        return _sample(self._teacher.run(as_batch([feeds], self._student.device)), 0)

    def loss(self, batch: Values, feature_weight: float, more: Sequence[Term] = ()) -> torch.Tensor:
        """`more` has a further term for each sample. A crowded image counts for little more than the rest."""
        terms, pairs = self._all_terms(batch)
        terms, count = terms / self._sizes, terms.shape[1] - len(self.features)
        losses = terms[:, :count] @ self._shares + feature_weight * terms[:, count:].sum(1) / max(len(self.features), 1)
        if more:  # The teacher's values are wrong wherever they differ from labels, so they count for little here.
            losses = _BESIDE_LABELS * losses + torch.stack(
                [term(*each) for term, each in zip(more, pairs, strict=True)]
            )
        return (losses / losses.detach().clamp(min=1e-12).sqrt()).mean()

    def output_error(self, got: Values, wanted: Values) -> float:
        terms = torch.stack(self._output_terms(got, wanted))
        return float(terms / self._sizes[: len(terms)] @ self._shares)

    def _all_terms(self, batch: Values) -> tuple[torch.Tensor, list[tuple[Values, Values]]]:
        """[samples, terms], and each sample's outputs, beside the teacher's."""
        wanted = self._teacher.run(batch)
        got = self._student.run_batch(batch | {name: wanted[name] for name in self._given}, self.names)
        count = len(got[self.outputs[0]])
        pairs = [(_sample(got, at, self.outputs), _sample(wanted, at, self.outputs)) for at in range(count)]
        terms = list(torch.stack([torch.stack(self._output_terms(*each)) for each in pairs]).T)
        focus = self._focus(got, pairs)

        @cache
        def weights(size: Pair, images: int) -> torch.Tensor:
            return functional.adaptive_avg_pool2d(focus, size).repeat_interleave(images, 0)

        for feature in self.features:
            own = got[feature.own]
            errors = feature.errors(own.flatten(0, 1), wanted[feature.theirs].flatten(0, 1))
            terms.append((errors * weights(pair(own.shape[3:]), own.shape[1])).view(count, -1).mean(1))
        return torch.stack(terms, 1), pairs

    def _output_terms(self, got: Values, wanted: Values) -> list[torch.Tensor]:
        if self._decoded:
            return self._decoded.errors(got, wanted)
        terms = []
        for name in self.outputs:
            if name in self.tables:
                terms += self.tables[name].errors(got[name], wanted[name], self._units[name])
            elif name in self._probabilities:
                terms.append(divergence(got[name], wanted[name]).mean())
            elif name in self._logits:
                terms.append(_class_error(got[name].flatten(), wanted[name].flatten()))
            elif name in self._class_axes:
                terms.append(_class_errors(got[name], wanted[name], self._class_axes[name]))
            elif name in self._magnitudes:
                terms.append(_ratio_error(got[name], wanted[name]))
            else:
                terms.append(functional.mse_loss(got[name], wanted[name]))
        return terms

    def _focus(self, got: Values, pairs: Sequence[tuple[Values, Values]]) -> torch.Tensor:
        """A weight for each place in each sample, about half of it on what the teacher finds.

        A gradient traces each detection back to its pixel of the head's inputs, whatever the head's layout.
        """
        even = torch.ones(len(pairs), 1, 1, 1, device=self._student.device)
        names = (
            self.tables or self.outputs if self._is_raw else [t.name for t in self._student.modules[-1].network.inputs]
        )
        maps = [x for x in map(got.__getitem__, names) if x.ndim == 5 and x.requires_grad]
        if not (self.finds_objects and maps):
            return even
        detections = [
            table.detections(own[name], theirs[name]) for own, theirs in pairs for name, table in self.tables.items()
        ]
        detections += [self._decoded.detections(*each) for each in pairs if self._decoded]
        traced = torch.autograd.grad(detections, maps, retain_graph=True, materialize_grads=True)
        size = max(x.shape[3:] for x in maps)
        heat = torch.stack([functional.interpolate(x.abs().sum((1, 2))[:, None], size) for x in traced]).sum(0)
        return even + heat / (heat.mean((1, 2, 3), keepdim=True) + _LEAST_HEAT)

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


def _sample(batch: Values, at: int, names: Collection[str] = ()) -> Values:
    return {name: batch[name][at] for name in names or batch}


def _class_error(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Mostly of the likely classes, as in Hinton et al. (2015). The last term holds a row that is something else."""
    own, theirs = ((logits / _TEMPERATURE).log_softmax(0) for logits in (got, wanted))
    return (theirs.exp() * (theirs - own)).sum() + _PLAIN_SHARE * functional.mse_loss(got, wanted)


def _class_axis(shape: Sequence[int], task: Task) -> int | None:
    """Of logits for each pixel, or for each step of a line."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if task.kind == "text" and len(axes) == 2:
        return axes[not task.layouts.get(task.decoder or "", {}).get("classes_first")]
    return (1 if shape[1] <= shape[3] else 3) if task.kind == "semantic" and len(shape) == 4 else None


def _class_errors(got: torch.Tensor, wanted: torch.Tensor, axis: int) -> torch.Tensor:
    """They count most where the teacher is least sure, which is where a class can change. One map is against 0."""
    if got.shape[axis] == 1:
        return divergence((got / _TEMPERATURE).sigmoid(), (wanted / _TEMPERATURE).sigmoid()).mean()
    own, theirs = ((logits / _TEMPERATURE).log_softmax(axis) for logits in (got, wanted))
    return (theirs.exp() * (theirs - own)).sum(axis).mean()


def _ratio_error(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """A factor common to the whole map counts for less, as in Eigen et al. (2014)."""
    floor = _DIMMEST * wanted.mean() + 1e-12
    got = got + (got.clamp(min=0) - got).detach()  # A negative value has no logarithm, but must still be raised.
    errors = ((got + floor) / (wanted + floor)).log()
    return (errors - _COMMON_FORGIVEN * errors.mean()).abs().mean()


@torch.no_grad()
def _matched_features(
    teacher: Network, student: Student, samples: Sequence[Feeds], outputs: list[str]
) -> list[Feature]:
    pairs = {own: theirs for own, theirs in candidates(teacher, student).items() if theirs not in outputs}
    runner = Teacher(teacher, [*outputs, *pairs.values()], student.device)
    pixels: dict[str, tuple[list[torch.Tensor], list[torch.Tensor]]] = {own: ([], []) for own in pairs}
    for seed, feeds in enumerate(samples if pairs else ()):
        got, wanted = student.run(feeds, list(pairs)), runner.run(as_batch([feeds], student.device))
        for own, theirs in pairs.items():
            for kept, values in zip(pixels[own], (got[own], wanted[theirs][0]), strict=True):
                kept.append(torch.tensor(pixel_sample(values.cpu().numpy(), _PIXELS, seed), device=student.device))
    return [feature for own, theirs in pairs.items() if (feature := Feature.fitted(own, theirs, *pixels[own]))]


@torch.no_grad()
def _same_in_both(teacher: Network, student: Student, feeds: Feeds) -> list[str]:
    """The outputs of a first stage that does not train, if the teacher computes the same, so that one run does."""
    first = student.modules[0]
    names = [tensor.name for tensor in first.network.outputs]
    if isinstance(first, FloatStage) or not names or set(names) - teacher.tensors().keys():
        return []
    batch = as_batch([feeds], student.device)
    own, theirs = first.evaluate_batch(batch), Teacher(teacher, names, student.device).run(batch)
    pairs = [(own[name].float(), theirs[name].float()) for name in names]
    return names if all(x.shape == y.shape and (x - y).norm() <= 1e-4 * y.norm() for x, y in pairs) else []


def _shared_outputs(teacher: Network, student: Student) -> list[str]:
    """The last tensors that both networks have and training can change."""
    known, changing, makers = teacher.tensors(), set[str](), {}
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
    delivered = {tensor.name for tensor in teacher.outputs}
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
