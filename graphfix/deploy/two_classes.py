"""Finds a map of classes that is just the two logits in one of the NPU's outputs."""

import numpy as np

from graphfix.deploy.host_graph import HostGraph
from graphfix.evaluate.decoders.tables import Tables
from graphfix.ir.movement import only_moves
from graphfix.ir.network import upstream
from graphfix.ir.nodes import Tensor, kind
from graphfix.ir.runtime import observer

_DEQUANTIZING = ("Cast", "Sub", "Mul")


def port_of_two_logits(host: HostGraph, tables: Tables) -> Tensor | None:
    if tables.decoding != "Scores" or tables.background is not None or tables.maps.shape[0] != 2:
        return None
    nodes = upstream([tables.maps])
    is_plain = tuple(kind(node) for node in nodes if not only_moves(node)) == _DEQUANTIZING
    ports = [port for call in host.calls for port in call.outputs if port is nodes[0].inputs[0]] if is_plain else []
    if not ports or list(ports[0].shape) != [1, *tables.maps.shape[1:], 2]:
        return None
    network, steps = (
        host.network([tables.maps]),
        np.random.default_rng(0).integers(100, size=ports[0].shape, dtype=np.int8),
    )
    maps = observer(network, network.outputs)({ports[0].name: steps})[tables.maps.name]
    return ports[0] if np.array_equal(maps.argmax(0), steps[0].argmax(2)) else None
