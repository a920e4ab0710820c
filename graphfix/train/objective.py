"""What recovery minimises: how far the student's outputs and features are from the source model's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from graphfix.data.inputs import Feeds
from graphfix.errors import GraphfixError
from graphfix.ir.convert import to_onnx
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import clip_bounds, is_feature_map, static_shape
from graphfix.ir.runtime import Session
from graphfix.train.module import Values, has_weights
from graphfix.train.student import IntegerModule, Student

FEATURE_WEIGHT = 1.0
_RARE = 0.01
"""A score that is below this in most places says whether something is there."""
_NUDGE = 0.1
_TINY = 1e-6


@dataclass(frozen=True)
class Table:
    """An output with a row for each place in the image, and almost all rows empty, as a detector's is."""

    axis: int
    """Of its columns."""
    presence: list[int]
    scores: list[int]
    """Other probabilities, which like the `values` matter only where something is present."""
    values: list[int]

    def columns(self, output: torch.Tensor) -> torch.Tensor:
        return output.movedim(self.axis, 0).flatten(1)

    @classmethod
    def recognise(cls, outputs: np.ndarray) -> Table | None:
        """`outputs` has one more axis, first, for several samples."""
        axes = [axis for axis in range(1, outputs.ndim) if outputs.shape[axis] > 1]
        for axis in sorted(axes, key=lambda axis: outputs.shape[axis]) if len(axes) > 1 else ():
            columns = np.moveaxis(outputs, axis, 0).reshape(outputs.shape[axis], -1)
            is_score = (columns.min(1) >= 0) & (columns.max(1) <= 1)
            if is_score.any() and not is_score.all():
                usual = np.where(is_score, np.median(columns[:, :: columns.shape[1] // 5000 + 1], 1), np.inf)
                is_rare = usual <= min(_RARE, max(100 * usual.min(), 1e-4))
                groups = (np.flatnonzero(group).tolist() for group in (is_rare, is_score & ~is_rare, ~is_score))
                return cls(axis - 1, *groups) if is_rare.any() else None
        return None


class Objective:
    """Each term is divided by its size before training, so none outweighs the others by its units."""

    def __init__(self, source: Network, student: Student, samples: Sequence[Feeds]) -> None:
        self._student = student
        self.outputs, self.features = _shared_tensors(source, student)
        if not self.outputs:
            raise GraphfixError("--recover has nothing to train: no output depends on a convolution on the NPU")
        self.names = [*self.outputs, *self.features]
        wanted = [source.tensors()[name] for name in self.names]
        self._teacher = Session(to_onnx(source.extract(upstream(wanted), wanted)))
        seen = [{name: targets[name] for name in self.outputs} for targets in map(self._teacher.run, samples)]
        ends_in_scores = any(node.op in ("Sigmoid", "Softmax") for node in student.modules[-1].network.nodes)
        stacks = {name: np.stack([each[name] for each in seen]) for name in self.outputs if ends_in_scores}
        self.tables = {name: table for name, stack in stacks.items() if (table := Table.recognise(stack))}
        self._probabilities = {name for name, stack in stacks.items() if stack.min() >= 0 and stack.max() <= 1}
        self._units = self._row_units(samples[0])
        sizes = torch.zeros(())
        with torch.no_grad():
            for feeds in samples:
                sizes = sizes + self._terms(student.run(feeds, self.names), self.targets(feeds), self.names).cpu()
        self._sizes = (sizes / len(samples)).clamp(min=1e-12).to(student.device)

    def targets(self, feeds: Feeds) -> Values:
        return {
            name: torch.from_numpy(array).to(self._student.device) for name, array in self._teacher.run(feeds).items()
        }

    def loss(self, feeds: Feeds) -> torch.Tensor:
        terms = self._terms(self._student.run(feeds, self.names), self.targets(feeds), self.names) / self._sizes
        count = len(terms) - len(self.features)
        return terms[:count].mean() + FEATURE_WEIGHT * terms[count:].sum() / max(len(self.features), 1)

    def output_error(self, got: Values, wanted: Values) -> float:
        terms = self._terms(got, wanted, self.outputs)
        return float((terms / self._sizes[: len(terms)]).mean())

    def _terms(self, got: Values, wanted: Values, names: Sequence[str]) -> torch.Tensor:
        terms = []
        for name in names:
            if name in self.tables:
                terms += self._table_terms(name, got[name], wanted[name])
            elif name in self._probabilities:
                terms.append(_divergence(got[name], wanted[name]).mean())
            else:
                terms.append(functional.mse_loss(got[name], wanted[name]))
        return torch.stack(terms)

    def _table_terms(self, name: str, got: torch.Tensor, wanted: torch.Tensor) -> list[torch.Tensor]:
        table = self.tables[name]
        got, wanted = table.columns(got), table.columns(wanted)
        present = wanted[table.presence]
        terms = [_divergence(got[table.presence], present).sum()]
        weight = present.amax(0)
        rows = (weight > _RARE).nonzero()[:, 0]
        got, wanted, weight = got[:, rows], wanted[:, rows], weight[rows]
        error = (got[table.values] - wanted[table.values]) / self._units[name][:, rows]
        # It grows only linearly for a large error, such as a box that chose another edge.
        terms.append((((error.square() + _NUDGE**2).sqrt() - _NUDGE) * weight).sum())
        if table.scores:
            terms.append((_divergence(got[table.scores], wanted[table.scores]) * weight).sum())
        return terms

    @torch.no_grad()
    def _row_units(self, feeds: Feeds) -> Values:
        """How far each row's values move for a unit change in the head's inputs: more on coarser grids."""
        if not self.tables:
            return {}
        head, values = self._student.modules[-1], self._student.run(feeds, self.outputs)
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


def _divergence(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Kullback-Leibler, of each probability taken alone."""
    got, wanted = (p * (1 - 2 * _TINY) + _TINY for p in (got.clamp(0, 1), wanted.clamp(0, 1)))
    return wanted * (wanted / got).log() + (1 - wanted) * ((1 - wanted) / (1 - got)).log()


def _shared_tensors(source: Network, student: Student) -> tuple[list[str], list[str]]:
    """The last tensors that both networks have and training can change, and the NPU's feature maps before them."""
    known, changing, makers = source.tensors(), set[str](), {}
    features, read = [], set[str]()
    for module in student.modules:
        for node in module.network.nodes:
            is_trained = isinstance(module, IntegerModule) and has_weights(node)
            read.update(tensor.name for tensor in node.inputs)
            for tensor in node.outputs if is_trained or any(t.name in changing for t in node.inputs) else ():
                changing.add(tensor.name)
                makers[tensor.name] = node
                if tensor.name in known and static_shape(known[tensor.name]) != static_shape(tensor):
                    del known[tensor.name]
                if isinstance(module, IntegerModule) and tensor.name in known and is_feature_map(tensor):
                    features += [] if any(map(clip_bounds, tensor.outputs)) else [tensor.name]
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
    return list(outputs), [name for name in features if name not in outputs]
