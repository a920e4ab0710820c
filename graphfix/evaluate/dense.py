"""The decoder of a detector that scores every anchor, as a graph, so that training can go through it."""

from dataclasses import dataclass

from graphfix.evaluate.decoders import BUILT_IN
from graphfix.evaluate.decoders.tracing import traced_tables
from graphfix.evaluate.predictions import OBJECT_TASKS
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.builder import Builder
from graphfix.ir.network import Network, upstream


@dataclass(frozen=True)
class DenseDecoder:
    network: Network
    """From the model's outputs to its boxes, its scores, and then any details and any prototypes."""
    size: tuple[int, int]
    keypoint_count: int


def dense_decoder(network: Network, predictor: Predictor) -> DenseDecoder | None:
    """`network` is a copy of the source, to use up."""
    if predictor.decoder.name not in BUILT_IN or predictor.kind not in OBJECT_TASKS:
        return None
    build = Builder(network, network.nodes[-1])
    tables = traced_tables(predictor.decoder, build, network.outputs, predictor.blank_outputs, predictor.info)
    if tables.decoding != "Dense":
        return None
    part = network.extract(upstream(tables.parts, frozenset(tensor.name for tensor in network.outputs)), tables.parts)
    return DenseDecoder(part, predictor.input.size, tables.keypoint_count)
