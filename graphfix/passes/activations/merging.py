"""Folds the copies and the sums that pieces need into the convolutions around them."""

from collections.abc import Sequence
from dataclasses import replace

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, consumers, producer

_MOST_GROWTH_BY_MERGING = 1.5


def merge_pieces(network: Network, results: Sequence[Tensor]) -> None:
    """For the activations with these results: make the copies in the convolution before, and the sum in those after."""
    for result in results:
        _merge_copies(network, result.inputs[0].inputs[0].inputs[0].inputs[0])
    for result in results:
        _merge_sum(network, result)
    network.tidy()


def _merge_copies(network: Network, copied: Tensor) -> None:
    copying = copied.inputs[0]
    copies, maker = Convolution.of(copying), dense_maker(copying.inputs[0])
    if copies and maker and (conv := Convolution.of(maker)):
        wider = conv.take_outputs(copies.weights[:, :, 0, 0].argmax(axis=1))
        wider = replace(wider, bias=wider.offsets + copies.offsets)
        network.replace(copied, wider.apply(Builder(network, copying), maker.inputs[0]))


def _merge_sum(network: Network, result: Tensor) -> None:
    total, pieces = Convolution.of(result.inputs[0]), result.inputs[0].inputs[0]
    assert total is not None
    for reader in pointwise_readers(result):
        conv = Convolution.of(reader)
        assert conv is not None
        if conv.output_count * total.input_count <= _MOST_GROWTH_BY_MERGING * (conv.weights.size + total.weights.size):
            weights = (conv.weights[:, :, 0, 0] @ total.weights[:, :, 0, 0])[:, :, None, None]
            merged = replace(conv, weights=weights, bias=conv.offsets + conv.response_to(total.offsets))
            network.replace(reader.outputs[0], merged.apply(Builder(network, reader), pieces))


def dense_maker(source: Tensor) -> Node | None:
    conv = Convolution.of(producer(source))
    return producer(source) if conv and conv.group == 1 and not conv.only_copies else None


def pointwise_readers(result: Tensor) -> list[Node]:
    convs = [(reader, conv) for reader in consumers(result) if (conv := Convolution.of(reader))]
    return [n for n, c in convs if c.group == 1 and c.kernel == (1, 1) and not c.transposed and not any(c.pads)]
