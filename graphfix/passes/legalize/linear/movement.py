"""Lowers any chain of operators that only moves data from feature maps to a feature map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphfix.ir.axis_matrices import matrices_of
from graphfix.ir.builder import Builder
from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.lines import interleaved, repacked, swapped, with_size
from graphfix.ir.movement import only_moves, trace_all
from graphfix.ir.nodes import (
    CONVOLUTIONS,
    Node,
    Tensor,
    consumers,
    element_count,
    is_feature_map,
    kind,
    producer,
    variables,
)
from graphfix.ir.pattern import Declined
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.canonicalize.trace_movement import is_native
from graphfix.passes.legalize.linear.along import MOST_PARTS
from graphfix.passes.legalize.linear.pricing import along, if_it_pays

_ON_AN_NPU = (
    *(*CONVOLUTIONS, *ELEMENTWISE, "BatchNormalization", "Concat", "Pad", "Resize"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
)
_LONGEST_PERIOD = 16


@dataclass(frozen=True)
class LowerMovement(Pass):
    """Write flips, rolls, tiles, pixel shuffles and interleaving by any factor with Split, Concat and Reshape.

    It follows each element from one or several feature maps, so the spelling does not matter. A chain stays on the CPU
    if the operator before or after it does, or if its NPU form is far slower than the trip there.
    """

    name = "lower-movement"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        network = context.network
        sources: dict[str, dict[str, Tensor]] = {}
        """For each tensor that a refused node has moved, the feature maps that it comes from."""
        for node in network.live_nodes():
            inputs = variables(node)
            if not _moves(node) or not all(tensor.name in sources or _can_start(tensor) for tensor in inputs):
                continue
            if not any(tensor.name in sources for tensor in inputs) and _needs_nothing(context, node):
                continue
            starts = {name: each for t in inputs for name, each in sources.get(t.name, {t.name: t}).items()}
            for result in list(node.outputs):
                sources[result.name] = starts
                if is_feature_map(result) and any(_could_run(r) and not _moves(r) for r in consumers(result)):
                    del sources[result.name]
                    with context.editing(node) as build:
                        network.replace(result, _lowered(context, build, list(starts.values()), result))


def _moves(node: Node) -> bool:
    is_join = kind(node) == "Concat" and len(variables(node)) == len(node.inputs) and element_count(node.outputs[0]) > 0
    return is_join or only_moves(node)


def _could_run(node: Node) -> bool:
    return kind(node) in _ON_AN_NPU or matrices_of(node) is not None


def _can_start(tensor: Tensor) -> bool:
    """Not amid the moves that follow an operator of the CPU's, where the rest of them cost nothing."""
    maker = producer(tensor)
    while maker is not None and only_moves(maker) and variables(maker):
        maker = producer(variables(maker)[0])
    return is_feature_map(tensor) and (maker is None or _could_run(maker) or _moves(maker))


def _needs_nothing(context: Context, node: Node) -> bool:
    """Channels are aligned, and gathered, by later passes."""
    tensors = [*variables(node), *node.outputs]
    if not all(map(is_feature_map, tensors)) or len({tensor.shape[0] for tensor in tensors}) > 1:
        return False
    return is_native(node) or context.is_supported(node)


def _lowered(context: Context, build: Builder, sources: list[Tensor], result: Tensor) -> Tensor:
    batch = result.shape[0]
    places = trace_all(sources, result)
    sizes = np.array([element_count(source) for source in sources])
    owners = np.searchsorted(np.cumsum(sizes), places[0], "right")
    steps = np.arange(batch).reshape(-1, 1, 1, 1) * (sizes // batch)[owners]
    if any(source.shape[0] != batch for source in sources) or not np.array_equal(places, places[0] + steps):
        raise Declined("it moves data between the images of a batch")
    local = places[0] - (np.cumsum(sizes) - sizes)[owners]
    return if_it_pays(context, build, partial(_moved, context, owners, local), sources, result)


def _moved(context: Context, owners: np.ndarray, places: np.ndarray, build: Builder, *sources: Tensor) -> Tensor:
    return _Mover(context, build, sources).moved(owners, places)


class _Mover:
    """`owners` says from which source each element comes, and `places` from where in it. Both are [C, H, W]."""

    def __init__(self, context: Context, build: Builder, sources: Sequence[Tensor]) -> None:
        self._context, self._build, self._sources, self._parts = context, build, sources, 0

    def moved(self, owners: np.ndarray, places: np.ndarray) -> Tensor:
        self._parts += 1
        if self._parts > MOST_PARTS:
            raise Declined(f"it takes more than {MOST_PARTS} separate copies")
        if not np.ptp(owners) and (found := self._from_one(self._sources[owners.flat[0]], places)):
            return found
        pixels = np.array([math.prod(source.shape[2:]) for source in self._sources])[owners]
        corners = np.stack([owners[:, 0, 0], (places % pixels)[:, 0, 0]])
        groups = np.unique(corners, axis=1, return_inverse=True)[1].ravel()
        if groups.any():
            members = sorted((np.flatnonzero(groups == group) for group in range(groups.max() + 1)), key=min)
            joined = self._build.concat([self.moved(owners[own], places[own]) for own in members], 1)
            return self._gathered(joined, np.argsort(np.concatenate(members)))
        keys = places % pixels + (places // pixels << 28) + (owners.astype(np.int64) << 50)
        for axis in (2, 1):
            if period := _period(keys, axis):
                phases = [np.arange(phase, keys.shape[axis], period) for phase in range(period)]
                return interleaved(self._build, self._each(owners, places, axis, phases), axis + 1)
        for axis in (2, 1, 0):
            if len(runs := _runs(keys, axis)) > 1:
                return self._build.concat(self._each(owners, places, axis, runs), axis + 1)
        raise Declined("it has no form as copies of rows, columns and channels")

    def _each(self, owners: np.ndarray, places: np.ndarray, axis: int, parts: Sequence[np.ndarray]) -> list[Tensor]:
        return [self.moved(owners.take(lines, axis), places.take(lines, axis)) for lines in parts]

    def _gathered(self, image: Tensor, channels: np.ndarray) -> Tensor:
        is_whole = np.array_equal(channels, np.arange(image.shape[1]))
        return image if is_whole else self._build.op("Gather", image, channels.astype(np.int64), axis=1)

    def _from_one(self, source: Tensor, places: np.ndarray) -> Tensor | None:
        build, (height, width) = self._build, places.shape[1:]
        channels, rows, columns = np.unravel_index(places, source.shape[1:])
        if _only_along(channels, 0):
            for is_swapped in (False, True):
                down, across = (rows, columns)[:: -1 if is_swapped else 1]
                if _only_along(down, 1) and _only_along(across, 2):
                    image = self._gathered(source, channels[:, 0, 0])
                    image = swapped(build, image) if is_swapped else image
                    for axis, lines in ((2, down[0, :, 0]), (3, across[0, 0])):
                        matrix = (lines[:, None] == np.arange(image.shape[axis])).astype(np.float32)
                        image = along(self._context, build, image, axis, matrix)
                    return image
        # In NHWC order, whole pixels may follow one another, each with the same choice of channels.
        count, pixels = math.prod(source.shape[2:]), (rows * source.shape[3] + columns).transpose(1, 2, 0)
        if places.size % count == 0 and (np.arange(count) == pixels.reshape(count, -1).T).all():
            chosen = channels.transpose(1, 2, 0).reshape(count, -1)
            if (chosen == chosen[0]).all():
                return repacked(build, self._gathered(source, chosen[0]), height, width)
        if _only_along(channels, 0) and (pixels == pixels[:, :, :1]).all():
            first = pixels.flat[0]
            if np.array_equal(pixels[:, :, 0].ravel(), first + np.arange(height * width)):
                line = with_size(build, self._gathered(source, channels[:, 0, 0]), 1, count)
                sizes = [size for size in (first, height * width, count - first - height * width) if size]
                return with_size(build, build.split(line, 3, sizes)[int(first > 0)], height, width)
        return None


def _only_along(values: np.ndarray, axis: int) -> bool:
    return bool((values == values[tuple(slice(None if each == axis else 1) for each in range(3))]).all())


def _period(keys: np.ndarray, axis: int) -> int | None:
    """The fewest phases, each of which goes through its source in even steps."""
    for period in range(1, min(keys.shape[axis] // 2, _LONGEST_PERIOD) + 1):
        lines = np.moveaxis(keys, axis, 0)
        if len(lines) % period == 0 and not np.ptp(lines[period:] - lines[:-period]):
            is_in_blocks = len(_runs(keys, axis)) < period
            return period if period > 1 and not is_in_blocks else None
    return None


def _runs(keys: np.ndarray, axis: int) -> list[np.ndarray]:
    """Of lines that follow one another by the most usual step."""
    lines = np.moveaxis(keys, axis, 0).reshape(keys.shape[axis], -1)
    steps = np.diff(lines, axis=0)
    is_even = (steps == steps[:, :1]).all(axis=1) & (np.abs(steps[:, 0]) < 2**49)
    values, counts = np.unique(steps[is_even, 0], return_counts=True)
    follows = is_even & (steps[:, 0] == (values[counts.argmax()] if len(values) else 0))
    return np.split(np.arange(len(lines)), np.flatnonzero(~follows) + 1)
