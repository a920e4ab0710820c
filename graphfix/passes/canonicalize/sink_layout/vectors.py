"""Work that a model does on pooled or flattened feature maps, done on the maps themselves."""

import math

import numpy as np

from graphfix.ir.builder import Builder, Operand
from graphfix.ir.convolution import Convolution
from graphfix.ir.movement import RESHAPES, move, trace
from graphfix.ir.nodes import (
    Node,
    Tensor,
    constant,
    has_constant_parameters,
    is_feature_map,
    kind,
    parameter,
    producer,
    static_shape,
    variables,
)
from graphfix.ir.pattern import Match
from graphfix.ir.windows import TO_NHWC

POOLS = {"ReduceMean": "GlobalAveragePool", "ReduceMax": "GlobalMaxPool"}
_LONGEST_CHAIN = 8
_WIDEST_KERNEL = 32


def before_transpose(tensor: Tensor) -> Tensor | None:
    """The NCHW feature map of which this is the NHWC copy."""
    maker = producer(tensor)
    is_copy = maker is not None and kind(maker) == "Transpose" and list(maker.attrs.get("perm", ())) == TO_NHWC
    return maker.inputs[0] if maker is not None and is_copy and is_feature_map(tensor) else None


def before_reshape(tensor: Tensor) -> Tensor | None:
    """The 1x1 feature map of which this is a reshaped copy."""
    source = tensor
    while (maker := producer(source)) is not None and (kind(maker) in RESHAPES or before_transpose(source)):
        source = maker.inputs[0]
    is_vector = is_feature_map(source) and list(source.shape) == [1, source.shape[1], 1, 1]
    return source if is_vector and source is not tensor else None


def merge(node: Node, build: Builder) -> Tensor | None:
    vector, shape = before_reshape(node.inputs[0]), list(node.outputs[0].shape)
    if vector is None:
        return None
    return vector if list(vector.shape) == shape else build.op("Reshape", vector, shape)


def sink(node: Node, build: Builder) -> Tensor | None:
    shape = list(node.outputs[0].shape)
    vectors = {tensor.name: before_reshape(tensor) for tensor in variables(node)}
    if any(vector is None for vector in vectors.values()):
        return None
    if len(shape) < 2 or math.prod(shape[:-1]) != 1 or any(list(t.shape) != shape for t in variables(node)):
        return None
    if node.op == "BatchNormalization" and len(shape) != 2:
        return None

    def operand(tensor: Tensor) -> Operand:
        values = constant(tensor)
        if values is None:
            return vectors.get(tensor.name)
        return tensor if values.size == 1 or node.op == "BatchNormalization" else values.reshape(1, -1, 1, 1)

    return build.op("Reshape", build.like(node, *map(operand, node.inputs))[0], shape)


def as_global_pool(node: Node, build: Builder) -> Tensor | None:
    """For reductions that together leave one value of each channel of a feature map."""
    chain = [*_chain_before(node.inputs[0], node.op), node]
    for start, first in enumerate(chain):
        image = first.inputs[0]
        if is_feature_map(image) and has_constant_parameters(node) and _pools_channels(image, chain[start:]):
            pooled, shape = build.op(POOLS[node.op], image), list(node.outputs[0].shape)
            if list(pooled.shape) == shape:
                return pooled
            is_nhwc = shape == [pooled.shape[axis] for axis in TO_NHWC]
            return build.op("Transpose", pooled, perm=TO_NHWC) if is_nhwc else build.op("Reshape", pooled, shape)
    return None


def unflatten(match: Match, build: Builder) -> Tensor | None:
    """For a Conv that covers the whole of a rearranged feature map: the Conv that covers the map itself."""
    node, flat = match.node, match.node.inputs[0]
    chain = _chain_before(flat)
    images = (step.inputs[0] for step in chain if is_feature_map(step.inputs[0]))
    image, conv = next(images, None), Convolution.of(node) if chain else None
    if image is None or conv is None or not image.inputs or image.shape[0] != 1:
        return None
    covers_all = list(conv.weights.shape[1:]) == list(flat.shape[1:]) and flat.shape[0] == 1
    if not covers_all or conv.transposed or any(conv.pads) or max(image.shape[2:]) > _WIDEST_KERNEL:
        return None
    weights = conv.weights.reshape(conv.output_count, -1)[:, np.argsort(trace(image, flat), axis=None)]
    stored = build.constant(weights.reshape(conv.output_count, *image.shape[1:]))
    scales = match.network.provenance.weight_scales
    if node.inputs[1].name in scales:
        scales[stored.name] = scales[node.inputs[1].name]
    return build.op("Conv", image, stored, *node.inputs[2:], kernel_shape=list(image.shape[2:]))


def _chain_before(tensor: Tensor, *others: str) -> list[Node]:
    """The reshapes, Transposes and `others` in a row that end in this tensor, first one first."""
    chain: list[Node] = []
    while (maker := producer(tensor)) is not None and kind(maker) in (*RESHAPES, "Transpose", *others):
        tensor = maker.inputs[0]
        if len(chain) == _LONGEST_CHAIN or not has_constant_parameters(maker) or static_shape(tensor) is None:
            break
        chain.insert(0, maker)
    return chain


def _pools_channels(image: Tensor, chain: list[Node]) -> bool:
    planes = np.arange(image.shape[0] * image.shape[1], dtype=np.int32)
    if math.prod(chain[-1].outputs[0].shape) != len(planes):
        return False
    labels = np.broadcast_to(planes.reshape(*image.shape[:2], 1, 1), image.shape)
    for node in chain:
        if node.op not in POOLS:
            labels = move(node, labels)
            continue
        given = parameter(node, 1)
        axes = tuple(map(int, node.attrs.get("axes", ()) if given is None else given))
        if not axes or np.ptp(labels, axes).any():
            return False
        labels = labels.min(axes).reshape(node.outputs[0].shape)
    return np.array_equal(labels.ravel(), planes)
