"""Finds a last upsampling before a map of classes, so that the library computes it only where two classes meet."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from graphfix.deploy.host_graph import HostGraph
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.maps import UNSEEN
from graphfix.ir.movement import only_moves
from graphfix.ir.network import upstream
from graphfix.ir.nodes import Tensor, kind, producer
from graphfix.ir.runtime import observer

_FINISHES = {
    "None": lambda logits: logits,
    "Softmax": lambda logits: softmax(logits, 0),
    "Sigmoid": expit,
    "ArgMax": lambda logits: logits.argmax(0)[None],
}


@dataclass(frozen=True)
class LastUpsampling:
    cells: Tensor
    """[1, classes, height, width], before it."""
    rows: np.ndarray
    """Where each row of the map lies among them. Likewise `columns`."""
    columns: np.ndarray
    finish: str
    """What follows it: a key of `_FINISHES`."""


def last_upsampling(host: HostGraph, tables: Tables) -> LastUpsampling | None:
    """None unless the maps are just that, as a random input confirms."""
    if tables.decoding not in ("Scores", "ClassNumbers"):
        return None
    tensor, finishes = tables.maps, list[str]()
    while tensor.name not in host.resizes:
        if (node := producer(tensor)) is None or not (only_moves(node) or kind(node) in (*_FINISHES, "Cast")):
            return None
        tensor, finishes = node.inputs[0], finishes + [node.op] * (node.op in _FINISHES)
    (cells, positions), finish = host.resizes[tensor.name], finishes[0] if finishes else "None"
    if (finish == "ArgMax") != (tables.decoding == "ClassNumbers") or cells.shape[1] >= UNSEEN:
        return None
    if finish == "Softmax" and tables.background is not None:  # The winner then does not follow from the logits' order.
        return None
    network = host.network([tables.maps])
    part = network.extract(upstream(network.outputs, frozenset([tensor.name])))
    logits = np.random.default_rng(0).standard_normal(tensor.shape, np.float32)
    found, meant = observer(part, part.outputs)({tensor.name: logits})[tables.maps.name], _FINISHES[finish](logits[0])
    is_same = found.shape == meant.shape and np.allclose(found, meant, atol=1e-5)
    return LastUpsampling(cells, *positions, finish) if is_same else None
