"""Other spellings of some CPU operators, which TVM compiles better, or rightly."""

import math
from collections.abc import Sequence

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.convert import to_onnx
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, has_constant_parameters, kind, producer, static_shape
from graphfix.ir.runtime import Session


def respelled(network: Network, node: Node, inputs: Sequence[Tensor], build: Builder) -> Tensor | None:
    """The result of a node of `network` on other inputs. None if the node is best as it is."""
    if any(static_shape(tensor) is None for tensor in [*node.inputs, *node.outputs] if tensor.name):
        return None
    if kind(node) == "MatMul":
        return _product_without_large_transpose(node, inputs, build)
    if kind(node) == "Resize" and has_constant_parameters(node) and inputs[0].dtype == np.float32:
        return _resize_by_taps(network.extract([node]), inputs[0], build)
    return None


def _product_without_large_transpose(node: Node, inputs: Sequence[Tensor], build: Builder) -> Tensor | None:
    """A B' is (B A')'. In attention, B is far larger than the two that this transposes."""
    maker, shapes = producer(inputs[1]), [tensor.shape for tensor in [*node.inputs, *node.outputs]]
    if maker is None or kind(maker) != "Transpose" or len({*map(len, shapes)}) > 1 or len(shapes[0]) < 2:
        return None
    rank, (left, right, result) = len(shapes[0]), map(math.prod, shapes)
    swap = [*range(rank - 2), rank - 1, rank - 2]
    if list(maker.attrs.get("perm", ())) != swap or right <= left + result:
        return None
    product = build.op("MatMul", maker.inputs[0], build.op("Transpose", inputs[0], perm=swap))
    return build.op("Transpose", product, perm=swap)


def _resize_by_taps(alone: Network, source: Tensor, build: Builder) -> Tensor | None:
    """Weighted gathers along each axis. TVM's own Resize lacks some of ONNX's forms, and gets others wrong."""
    session, before, after = Session(to_onnx(alone)), alone.inputs[0].shape, alone.outputs[0].shape

    def resized(values: np.ndarray) -> np.ndarray:
        (result,) = session.run({alone.inputs[0].name: np.broadcast_to(values, before).copy()}).values()
        return result

    taps = {}
    for axis in (axis for axis in range(len(before)) if before[axis] != after[axis]):
        # Combs with their teeth further apart than any kernel reaches, so that each output sees one tooth.
        period = min(before[axis], 8 * math.ceil(before[axis] / after[axis]) + 8)
        combs = (np.arange(before[axis]) % period == phase for phase in range(period))
        shape = [-1 if other == axis else 1 for other in range(len(before))]
        line = tuple(slice(None) if other == axis else 0 for other in range(len(before)))
        responses = np.stack([resized(comb.astype(np.float32).reshape(shape))[line] for comb in combs])
        taps[axis] = [(indices, weights.reshape(shape)) for indices, weights in _taps(responses, before[axis])]

    result = noise = np.random.default_rng(0).random(before, np.float32)
    for axis, along in taps.items():
        result = np.sum([result.take(indices, axis) * weights for indices, weights in along], 0)
    if not taps or not np.allclose(result, resized(noise), atol=1e-4):
        return None
    for axis, along in sorted(taps.items(), reverse=True):
        terms = [build.op("Mul", build.op("Gather", source, indices, axis=axis), weights) for indices, weights in along]
        source = terms[0]
        for term in terms[1:]:
            source = build.op("Add", source, term)
    return source


def _taps(responses: np.ndarray, size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """From [combs, outputs]: for each tap, every output's source and weight."""
    period, count = responses.shape
    first = (np.arange(count) * size // count - period // 2).clip(0, size - period)
    sources = first + (np.arange(period)[:, None] - first) % period
    largest = np.argsort(responses == 0, 0, kind="stable")[: max(np.count_nonzero(responses, 0).max(), 1)]
    return list(zip(np.take_along_axis(sources, largest, 0), np.take_along_axis(responses, largest, 0), strict=True))
