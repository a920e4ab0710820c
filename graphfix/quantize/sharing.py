"""Which tensors must share their quantization parameters, because an operator passes their bytes on unchanged."""

from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, clip_bounds, consumers, kind, per_channel, producer, split_operands

_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")
_PASSES_BYTES = (*_POOLS, "Resize", "Split", "Reshape", "DepthToSpace", "Transpose")
_REQUANTIZES = ("Conv", "ConvTranspose", "Add", "LeakyRelu")


def keeps_qparams(network: Network, node: Node, *, means_rescale: bool = False) -> bool:
    """Whether the node's outputs share the parameters of its first input."""
    if means_rescale and kind(node) == "GlobalAveragePool":
        return False
    if conv := Convolution.of(node):
        maker = producer(node.inputs[0])
        return conv.only_copies and not (maker is not None and moves_zero_point(network, maker))
    return kind(node) in _PASSES_BYTES


def is_clipped_at_once(network: Network, tensor: Tensor) -> bool:
    """Whether the tensor's producer can quantize straight to the range of the Relu or Clip that alone reads it."""
    maker, reader = producer(tensor), network.sole_consumer(tensor)
    if maker is None or reader is None or clip_bounds(reader) is None or tensor.name in network.provenance.qparams:
        return False
    return kind(maker) in _REQUANTIZES and not keeps_qparams(network, maker)


def moves_zero_point(network: Network, node: Node) -> bool:
    """Whether this adds one number just before convolutions, and so can keep the integers and change the zero point.

    The convolutions' biases take the fraction of a step that is left over.
    """
    operands = split_operands(node) if kind(node) == "Add" else None
    if operands is None or operands[1].size != 1 or per_channel(operands[1], operands[0]) is None:
        return False
    result = node.outputs[0]
    if network.is_output(result) or result.name in network.provenance.qparams:
        return False
    return all(kind(reader) == "Conv" for reader in consumers(result))


def shifts_channels(node: Node | None) -> bool:
    """Whether this convolution only adds a number to each channel. On its input's scale, it rounds nothing again."""
    conv = Convolution.of(node)
    if conv is None or conv.transposed or conv.weights[0].size > 1 or conv.strides != (1, 1) or any(conv.pads):
        return False
    return conv.input_count == conv.output_count and bool((conv.weights == 1).all() and conv.offsets.any())
