"""Questions about single nodes and tensors."""

import math
from typing import TypeAlias

import numpy as np
import onnx_graphsurgeon as gs

Node: TypeAlias = gs.Node
Tensor: TypeAlias = gs.Tensor

CONVOLUTIONS = ("Conv", "ConvTranspose")
MATRIX_PRODUCTS = ("Gemm", "MatMul")
_RUNNABLE_DOMAINS = (None, "", "ai.onnx", "ai.onnx.ml", "com.microsoft")


def kind(node: Node | None) -> str:
    """The operator, qualified outside the standard domain so that a custom `Conv` is never taken for one."""
    if node is None:
        return ""
    return node.op if node.domain in (None, "", "ai.onnx") else f"{node.domain}.{node.op}"


def producer(tensor: Tensor) -> Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def consumers(tensor: Tensor) -> list[Node]:
    """Each reader once, even one that reads the tensor twice."""
    return list({id(node): node for node in tensor.outputs}.values())


def constant(tensor: Tensor | None) -> np.ndarray | None:
    return tensor.values if isinstance(tensor, gs.Constant) else None


def optional_input(node: Node, index: int) -> Tensor | None:
    return node.inputs[index] if index < len(node.inputs) and node.inputs[index].name else None


def parameter(node: Node, index: int) -> np.ndarray | None:
    """The value of an input, or None where it is absent or computed."""
    return constant(optional_input(node, index))


def variables(node: Node) -> list[Tensor]:
    """The inputs that are computed at run time."""
    return [tensor for tensor in node.inputs if tensor.name and not isinstance(tensor, gs.Constant)]


def has_constant_parameters(node: Node) -> bool:
    """Whether only the first input is computed at run time."""
    computed = variables(node)
    return len(computed) == 1 and computed[0] is node.inputs[0]


def static_shape(tensor: Tensor) -> tuple[int, ...] | None:
    shape = tensor.shape
    if shape is None:
        return None
    for size in shape:  # Thrice as fast as all(), and lint asks ten thousand times.
        if not isinstance(size, int) or size < 0:
            return None
    return tuple(shape)


def element_count(tensor: Tensor) -> int:
    shape = static_shape(tensor)
    return 0 if shape is None else math.prod(shape)


def is_feature_map(tensor: Tensor) -> bool:
    """Whether this is a computed float tensor of four known, non-empty axes."""
    if isinstance(tensor, gs.Constant) or tensor.dtype != np.float32:
        return False
    shape = static_shape(tensor)
    return shape is not None and len(shape) == 4 and 0 not in shape


def axis_of(node: Node, default: int = 0) -> int:
    """The node's `axis`, counted from the front."""
    return int(node.attrs.get("axis", default)) % len(node.inputs[0].shape)


def clip_bounds(node: Node) -> tuple[float, float] | None:
    """The bounds of a Relu or of a Clip with constant bounds; None for any other node."""
    if kind(node) == "Relu":
        return 0.0, math.inf
    if kind(node) != "Clip" or not has_constant_parameters(node):
        return None
    low, high = parameter(node, 1), parameter(node, 2)
    # Exporters write "no bound" as the largest float.
    return (
        -math.inf if low is None or low.item() < -1e30 else float(low.item()),
        math.inf if high is None or high.item() > 1e30 else float(high.item()),
    )


def per_channel(values: np.ndarray | None, feature_map: Tensor) -> np.ndarray | None:
    """A constant as one value a channel, or None if it varies along another axis or widens the tensor."""
    if values is None or values.ndim > 4:
        return None
    channels = feature_map.shape[1]
    shape = (1,) * (4 - values.ndim) + values.shape
    if shape not in ((1, 1, 1, 1), (1, channels, 1, 1)):
        return None
    return np.full(channels, values.reshape(-1), np.float64)


def split_operands(node: Node) -> tuple[Tensor, np.ndarray] | None:
    """The computed operand and the constant one of a two-input node, if it has one of each."""
    computed = variables(node)
    if len(node.inputs) != 2 or len(computed) != 1:
        return None
    return computed[0], node.inputs[1 if computed[0] is node.inputs[0] else 0].values


def parameter_count(node: Node) -> int:
    """The weights and biases of a convolution or matrix product."""
    operands = node.inputs if kind(node) in CONVOLUTIONS + MATRIX_PRODUCTS else ()
    if kind(node) in ("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"):
        operands = [tensor for tensor in node.inputs if len(tensor.shape or ()) > 1]  # Not scales or zero points.
    makers = [(tensor, producer(tensor)) for tensor in operands]
    stored = [maker.inputs[0] if maker and maker.op == "DequantizeLinear" else tensor for tensor, maker in makers]
    return sum(element_count(tensor) for tensor in stored if isinstance(tensor, gs.Constant))


def macs(node: Node) -> int:
    """Multiply-accumulates of a convolution or matrix product; 0 for other nodes and unknown shapes."""
    op = kind(node)
    if op not in CONVOLUTIONS + MATRIX_PRODUCTS:
        return 0
    left, right = static_shape(node.inputs[0]), static_shape(node.inputs[1])
    if not left or not right:
        return 0
    if op == "ConvTranspose":
        return math.prod(left) * math.prod(right[1:])
    if op == "Conv":
        return element_count(node.outputs[0]) * math.prod(right[1:])
    return element_count(node.outputs[0]) * left[0 if node.attrs.get("transA") else -1]


def is_custom(node: Node) -> bool:
    """Whether onnxruntime cannot run it."""
    return node.domain not in _RUNNABLE_DOMAINS
