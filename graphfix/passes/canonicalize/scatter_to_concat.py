"""Writes at constant indices, as cuts and joins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, axis_of, constant, is_feature_map, parameter, static_shape
from graphfix.ir.pattern import Match, op
from graphfix.passes.base import Fidelity, Rewrite

_COMBINED = {"none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@dataclass(frozen=True)
class ScatterToConcat(Rewrite):
    """Replace a write to chosen channels, rows and columns, such as `x[:, :8] = y`, with Slice and Concat."""

    name = "scatter-to-concat"
    fidelity = Fidelity.EXACT
    pattern = op(("ScatterND", "ScatterElements"))
    only_where_unsupported = True

    def rewrite(self, match: Match, build: Builder) -> Tensor | None:
        node, reduction = match.node, match.node.attrs.get("reduction", "none")
        data, _, updates = node.inputs
        if parameter(node, 1) is None or not is_feature_map(node.outputs[0]) or not static_shape(updates):
            return None
        places = _places(node)
        lines = [each[np.sort(np.unique(each, return_index=True)[1])] for each in np.unravel_index(places, data.shape)]
        is_grid = np.prod(list(map(len, lines))) == len(places)
        is_grid = is_grid and np.array_equal(np.ravel_multi_index(np.ix_(*lines), data.shape).ravel(), places)
        if reduction not in _COMBINED or not is_grid:
            match.decline("it does not write each element of some channels, rows and columns once, in order")
        shape = list(map(len, lines))
        if (values := constant(updates)) is not None:
            updates = build.constant(values.reshape(shape))
        elif list(updates.shape) != shape:
            updates = build.op("Reshape", updates, shape)
        partial = [(axis, own) for axis, own in enumerate(lines) if not np.array_equal(own, range(data.shape[axis]))]
        return _written(build, data, updates, partial, _COMBINED[reduction])


def _places(node: Node) -> np.ndarray:
    """The flat index that each update goes to."""
    shape, indices = node.inputs[0].shape, node.inputs[1].values
    numbers = np.arange(np.prod(shape)).reshape(shape)
    if node.op == "ScatterND":
        return numbers[tuple(np.moveaxis(indices, -1, 0))].ravel()
    positions = list(np.indices(indices.shape, sparse=True))
    positions[axis_of(node)] = indices
    return numbers[tuple(positions)].ravel()


def _written(
    build: Builder, data: Tensor, updates: Tensor, partial: Sequence[tuple[int, np.ndarray]], combined: str | None
) -> Tensor:
    if not partial:
        return build.op(combined, data, updates) if combined else updates
    (axis, own), *rest = partial
    new = _written(build, _taken(build, data, axis, own), updates, rest, combined)
    others = np.setdiff1d(np.arange(data.shape[axis]), own)
    parts = [(others[others < own[0]], None), (own, new), (others[others > own[0]], None)]
    tensors = [tensor or _taken(build, data, axis, lines) for lines, tensor in parts if len(lines)]
    return _taken(build, build.concat(tensors, axis), axis, np.argsort(np.concatenate([lines for lines, _ in parts])))


def _taken(build: Builder, tensor: Tensor, axis: int, lines: np.ndarray) -> Tensor:
    if (values := constant(tensor)) is not None:
        return build.constant(values.take(lines, axis))
    if (np.diff(lines) != 1).any():
        return build.op("Gather", tensor, lines, axis=axis)
    is_whole = len(lines) == tensor.shape[axis]
    return tensor if is_whole else build.op("Slice", tensor, lines[:1], lines[-1:] + 1, [axis])
