"""Tells a detector's scores from its other outputs, by structure or by value."""

import numpy as np
import onnx

from graphfix.ir.movement import only_moves
from graphfix.ir.nodes import Node, Tensor, kind, producer

_LAYERS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")
_LEAVE_VALUES_BE = (
    *("Constant", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Resize", "Upsample"),
    *("QuantizeLinear", "DequantizeLinear", "BatchNormalization"),
)


def head_operators(graph: onnx.GraphProto) -> frozenset[str]:
    """Those that compute the outputs from the last layers' results. With none, the outputs are those results."""
    wanted, found = {value.name for value in graph.output}, set()
    for node in reversed(graph.node):
        if node.op_type not in _LAYERS and not wanted.isdisjoint(node.output):
            found.add(node.op_type)
            wanted.update(node.input)
    return frozenset(found.difference(_LEAVE_VALUES_BE))


def computes_scores(node: Node | None) -> bool:
    return kind(node) in ("Sigmoid", "Softmax")


def holds_scores(tensor: Tensor) -> bool:
    """Whether it is the result of such a node, rearranged or with the best of each row chosen."""
    maker = producer(tensor)
    while maker is not None and (only_moves(maker) or kind(maker) == "ReduceMax"):
        maker = producer(maker.inputs[0])
    return computes_scores(maker)


def are_scores(values: np.ndarray, slack: float = 0.0) -> bool:
    """Whether all lie from 0 to 1, give or take `slack`."""
    return bool(values.min() >= -slack and values.max() <= 1 + slack)


def score_columns(samples: np.ndarray) -> tuple[int, np.ndarray] | None:
    """For a table of scores and other values, such as boxes: the axis of its columns, and which are scores.

    The first axis of `samples` counts outputs for several inputs. The shortest axis that tells the two apart is taken.
    """
    axes = [axis for axis in range(1, samples.ndim) if samples.shape[axis] > 1]
    if len(axes) < 2:
        return None
    for axis in sorted(axes, key=lambda axis: samples.shape[axis]):
        others = tuple(other for other in range(samples.ndim) if other != axis)
        is_score = (samples.min(others) >= 0) & (samples.max(others) <= 1)
        if is_score.any() and not is_score.all():
            return axis, is_score
    return None


def usual_logits(maps: np.ndarray) -> np.ndarray:
    """The median of each channel of [..., channels, height, width]. It is far below zero for a score of presence."""
    return np.median(maps, [axis for axis in range(maps.ndim) if axis != maps.ndim - 3])
