"""Products of two tensors, and which of the two is the gate."""

from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, Tensor, element_count, kind, producer, variables

BOUNDED = ("Sigmoid", "HardSigmoid", "Clip", "Tanh")


def is_product(node: Node) -> bool:
    return kind(node) == "Mul" and len(variables(node)) == 2


def is_silu_product(node: Node) -> bool:
    """Of a tensor and its own sigmoid."""
    return is_product(node) and any(
        kind(maker := producer(gate)) == "Sigmoid" and maker is not None and maker.inputs[0] is signal
        for signal, gate in (node.inputs, node.inputs[::-1])
    )


def before_spreading(tensor: Tensor) -> Tensor:
    """The smaller tensor whose values this one only repeats, or else itself."""
    source = tensor
    while (maker := producer(source)) is not None and _only_repeats(maker):
        source = maker.inputs[0]
    is_stretched = any(small == 1 < large for small, large in zip(source.shape, tensor.shape, strict=True))
    return source if is_stretched else tensor


def _only_repeats(node: Node) -> bool:
    if conv := Convolution.of(node):
        return (conv.is_depthwise or conv.input_count == 1) and conv.only_copies
    if kind(node) == "Concat":
        first = _repeated(node.inputs[0])
        return all(_repeated(part) is first for part in node.inputs)
    return kind(node) == "Resize" and node.attrs.get("mode", "nearest") == "nearest"


def _repeated(tensor: Tensor) -> Tensor:
    while (maker := producer(tensor)) is not None and kind(maker) == "Concat" and len(set(map(id, maker.inputs))) == 1:
        tensor = maker.inputs[0]
    return tensor


def signal_and_gate(product: Node) -> tuple[Tensor, Tensor]:
    """The gate is the bounded one, and of two alike the one with fewer values of its own."""

    def is_signal(tensor: Tensor) -> tuple[bool, int]:
        source = before_spreading(tensor)
        return kind(producer(source)) not in BOUNDED, element_count(source)

    first, second = product.inputs
    return (first, second) if is_signal(first) >= is_signal(second) else (second, first)
