"""Recognizes chains of Reshape, Transpose, Slice and the like by where they send each element."""

from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, crop
from graphfix.ir.movement import RESHAPES, only_moves, space_to_depth, trace
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import Node, Tensor, axis_of, is_feature_map, kind, static_shape
from graphfix.ir.windows import pads_of, pair
from graphfix.passes.base import Context, Fidelity, Pass

_WIDEST_BLOCK = 16


@dataclass(frozen=True)
class TraceMovement(Pass):
    """Replace data movement between two feature maps with the NPU operator that does the same.

    Channel shuffles and slices become a Gather of channels; crops become a Split; Focus and
    space-to-depth become part of a strided Conv; pixel shuffles become DepthToSpace in blocks of two.
    """

    name = "trace-movement"
    fidelity = Fidelity.EXACT

    def apply(self, context: Context) -> None:
        network = context.network
        sources = _sources(network)
        for node in reversed(list(network.nodes)):  # From the end, so that the longest chains go first.
            for result in list(node.outputs):
                if result.name in sources and network.is_used(result) and is_feature_map(result):
                    with context.editing(node) as build:
                        _replace_chain(network, build, sources[result.name], result)


def _sources(network: Network) -> dict[str, list[Tensor]]:
    """For each moved tensor, the feature maps that it wholly derives from, the furthest first."""
    sources: dict[str, list[Tensor]] = {}
    for node in network.nodes:
        if only_moves(node) or (kind(node) == "Concat" and static_shape(node.outputs[0])):
            chains = [
                sources.get(tensor.name, []) + ([tensor] if is_feature_map(tensor) else [])
                for tensor in (node.inputs if node.op == "Concat" else node.inputs[:1])
            ]
            shared = [t for t in chains[0] if all(any(t is other for other in chain) for chain in chains)]
            sources.update({tensor.name: shared[-8:] for tensor in node.outputs if shared})
    return sources


def is_native(node: Node) -> bool:
    if node.op == "DepthToSpace":
        return node.attrs["blocksize"] == 2 and node.attrs.get("mode", "DCR") == "DCR"
    if node.op == "Gather":
        return is_feature_map(node.inputs[0]) and axis_of(node) == 1 and node.inputs[1].values.ndim == 1
    if node.op in RESHAPES:
        return is_feature_map(node.outputs[0]) and node.inputs[0].shape[:2] == node.outputs[0].shape[:2]
    return node.op in ("Split", "Concat")


def _replace_chain(network: Network, build: Builder, sources: list[Tensor], result: Tensor) -> None:
    for source in sources:
        chain = upstream([result], frozenset({source.name}))
        if all(map(is_native, chain)) or source.shape[0] != 1 or result.shape[0] != 1:
            return
        if is_native(chain[0]) and chain[0].op != "Gather" and source is not sources[-1]:
            continue  # That node is fine as it is; start after it.
        indices = trace(source, result)
        selection = _as_selection(indices, source)
        if selection is not None:
            return _use_selection(network, build, selection, source, result)
        doublings = 0
        while indices.shape[2] > source.shape[2] and indices.shape[2] % 2 == indices.shape[3] % 2 == 0:
            indices, doublings = space_to_depth(indices, 2), doublings + 1
        selection = _as_selection(indices, source) if doublings else None
        if selection is not None:
            moved = _copy(build, selection, source)
            for _ in range(doublings):
                moved = build.op("DepthToSpace", moved, blocksize=2, mode="DCR")
            return network.replace(result, moved)


@dataclass(frozen=True)
class _Selection:
    """Output channel i copies `channels[i]`, at the tap (`rows[i]`, `columns[i]`) of a strided window."""

    channels: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    geometry: Convolution


def _as_selection(indices: np.ndarray, source: Tensor) -> _Selection | None:
    _, _, height, width = source.shape
    moved = indices[0].astype(np.int64)
    channels, rows, columns = np.unravel_index(moved[:, 0, 0], source.shape[1:])
    row_step = (moved[0, 1, 0] - moved[0, 0, 0]) // width if moved.shape[1] > 1 else 1
    column_step = moved[0, 0, 1] - moved[0, 0, 0] if moved.shape[2] > 1 else 1
    down, across = np.arange(moved.shape[1]) * row_step, np.arange(moved.shape[2]) * column_step
    bottom, right = height - 1 - rows.max() - down[-1], width - 1 - columns.max() - across[-1]
    kernel = (np.ptp(rows) + 1, np.ptp(columns) + 1)
    if min(row_step, column_step) < 1 or min(bottom, right) < 0 or max(kernel) > _WIDEST_BLOCK:
        return None
    if not np.array_equal(moved, moved[:, :1, :1] + down[:, None] * width + across):
        return None
    # A stride skips its remainder by itself; only the rest needs cropping.
    pads = pads_of(
        pair((-rows.min(), min(row_step - 1 - bottom, 0))), pair((-columns.min(), min(column_step - 1 - right, 0)))
    )
    geometry = Convolution(np.zeros((0, 0, *kernel)), None, pair((row_step, column_step)), pads)
    return _Selection(channels, rows - rows.min(), columns - columns.min(), geometry)


def _one_hot(selection: _Selection, source: Tensor) -> Convolution:
    weights = np.zeros((len(selection.channels), source.shape[1], *selection.geometry.kernel), np.float32)
    weights[np.arange(len(weights)), selection.channels, selection.rows, selection.columns] = 1
    return replace(selection.geometry, weights=weights)


def _copy(build: Builder, selection: _Selection, source: Tensor) -> Tensor:
    geometry = selection.geometry
    if geometry.kernel != (1, 1) or geometry.strides != (1, 1):
        return _one_hot(selection, source).apply(build, source)
    cropped = crop(build, source, [-pad for pad in geometry.pads])
    if np.array_equal(selection.channels, np.arange(source.shape[1])):
        return cropped
    return build.op("Gather", cropped, selection.channels.astype(np.int64), axis=1)


def _use_selection(network: Network, build: Builder, selection: _Selection, source: Tensor, result: Tensor) -> None:
    reader, block = network.sole_consumer(result), selection.geometry.strides
    conv = Convolution.of(reader)
    tiles_the_image = [size * step for size, step in zip(result.shape[2:], block, strict=True)] == list(
        source.shape[2:]
    )
    if (
        reader is None
        or conv is None
        or (conv.group, conv.transposed, conv.strides, conv.dilations) != (1, False, (1, 1), (1, 1))
        or not (block == selection.geometry.kernel == (2, 2) and tiles_the_image and max(conv.kernel) <= 3)
    ):
        return network.replace(result, _copy(build, selection, source))
    # Space-to-depth and the convolution after it are one convolution of twice the size and stride.
    weights = np.einsum("omij,mcyx->ociyjx", conv.weights, _one_hot(selection, source).weights)
    weights = weights.reshape(conv.output_count, source.shape[1], 2 * conv.kernel[0], 2 * conv.kernel[1])
    top, left, bottom, right = (2 * pad for pad in conv.pads)
    merged = replace(conv, weights=weights, strides=block, pads=(top, left, bottom, right))
    network.replace(reader.outputs[0], merged.apply(build, source))
