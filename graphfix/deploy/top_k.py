"""Reads a head that lists its best rows by TopK as the table of all anchors that it chooses from.

Its graph shows that it only picks values, and random outputs of the NPU show which.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from graphfix.data.inputs import Feeds
from graphfix.deploy.definition import Ranking
from graphfix.deploy.formulas import NotByAnchor
from graphfix.deploy.host_graph import HostGraph
from graphfix.errors import GraphfixError
from graphfix.evaluate.decoders.tables import Tables
from graphfix.evaluate.decoders.tracing import traced_tables
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.movement import RESHAPES, only_moves
from graphfix.ir.network import downstream, upstream
from graphfix.ir.nodes import Tensor, axis_of, element_count, kind, producer, static_shape, variables
from graphfix.ir.quant_params import INT8_MAX, INT8_MIN
from graphfix.ir.runtime import observer

_PICKS = ("TopK", "Gather", "GatherElements", "GatherND", "Concat", "Split", "Cast", "Identity")
_OVER_CLASSES = ("ReduceMax", "ArgMax")
_REFUSAL = "the model chooses its objects itself"
_LEVELS = (-96, -32, 32, 96, 127)
"""With so few, the order of ties shows."""
_BUSY_ANCHORS, _HIGH_BYTES = (0.15, 0.3, 0.6), 6
"""In each probe, so many anchors for each listed row have so many bytes above the lowest."""


def as_dense(predictor: Predictor, host: HostGraph, listed: Tables) -> tuple[Tables, Ranking]:
    """Raises `NotByAnchor`."""
    try:
        return _as_dense(predictor, host, listed)
    except (GraphfixError, ValueError) as error:  # The head, or its decoder, does not take such values or shapes.
        raise NotByAnchor(_REFUSAL) from error


def _as_dense(predictor: Predictor, host: HostGraph, listed: Tables) -> tuple[Tables, Ranking]:
    nodes = upstream(listed.rows)
    chosen = set(downstream(node for node in nodes if kind(node) == "TopK"))
    picked = [at for at, tensor in enumerate(host.outputs) if tensor.inputs and tensor.inputs[0].name in chosen]
    picking = [node for node in upstream([host.outputs[at] for at in picked]) if node.name in chosen]
    only_picks = all(
        kind(node) in _PICKS or only_moves(node) or all(np.dtype(t.dtype).kind == "i" for t in variables(node))
        for node in picking
    )
    if not picking or not only_picks or any(static_shape(t) is None for n in nodes for t in n.outputs):
        raise NotByAnchor(_REFUSAL)
    sources = [t for node in picking for t in variables(node) if not t.inputs or t.inputs[0].name not in chosen]
    candidates, count = _tables_of_anchors(host, sources), listed.scores.shape[0]
    if any(node.outputs[0].shape[axis_of(node, -1)] < count for node in picking if node.op == "TopK"):
        raise NotByAnchor(_REFUSAL)  # An earlier, shorter list can leave out what the last would have.
    outputs, feeds = [host.outputs[at] for at in picked], list(_random_ports(host, count / candidates[0].shape[0]))
    probes = _seen(host, [*candidates, *outputs, *listed.rows], feeds)
    for scores, *order in product(candidates, (True, False), (False, True)):
        ranking = Ranking(count, *order)
        rows = [_anchors(seen, scores, listed, ranking) for seen in probes]
        if all(len(each) for each in rows):
            break
    else:
        raise NotByAnchor(_REFUSAL)
    whole, blank, unlisted = host.build.concat(candidates, 1), list(predictor.blank_outputs), list(host.outputs)
    table = np.concatenate(
        [np.hstack([s[t.name][own] for t in candidates]) for s, own in zip(probes, rows, strict=True)]
    )
    for at, output in zip(picked, outputs, strict=True):
        unlisted[at] = _for_every_anchor(host, whole, table, np.stack([seen[output.name] for seen in probes]))
        blank[at] = np.zeros(unlisted[at].shape, np.float32)
    dense = traced_tables(predictor.decoder, host.build, unlisted, blank, predictor.info)
    pairs = [(ours, theirs) for ours, theirs in ((dense.boxes, listed.boxes), (dense.details, listed.details)) if ours]
    for found, seen, own in zip(_seen(host, [ours for ours, _ in pairs], feeds), probes, rows, strict=True):
        if not all(np.allclose(found[ours.name][own], seen[theirs.name], equal_nan=True) for ours, theirs in pairs):
            raise NotByAnchor(_REFUSAL)
    return replace(dense, decoding="Dense", scores=scores, classes=None), ranking


def _tables_of_anchors(host: HostGraph, sources: Sequence[Tensor]) -> list[Tensor]:
    """As [anchors, columns]. Flat scores, and the best class of each anchor, stand for the table behind them."""
    tables = {}
    for tensor in sources:
        while (maker := producer(tensor)) and (kind(maker) in _OVER_CLASSES or _flattens(maker.op, tensor)):
            tensor = maker.inputs[0]
        if tensor.dtype == np.float32:
            tables[tensor.name] = tensor
    anchors, op = max((size for tensor in tables.values() for size in tensor.shape), default=0), host.build.op
    if not tables or any(anchors not in tensor.shape for tensor in tables.values()):
        raise NotByAnchor(_REFUSAL)
    orders = [sorted(range(len(t.shape)), key=lambda axis: t.shape[axis] != anchors) for t in tables.values()]
    return [
        op("Reshape", op("Transpose", t, perm=o), [anchors, -1]) for t, o in zip(tables.values(), orders, strict=True)
    ]


def _flattens(op: str, result: Tensor) -> bool:
    return op in RESHAPES and max(result.shape, default=1) == element_count(result)


def _random_ports(host: HostGraph, listed_share: float) -> Iterator[Feeds]:
    ports, rng = [port for call in host.calls for port in call.outputs], np.random.default_rng(0)

    def sparse(shape: Sequence[int], busy: float) -> np.ndarray:
        is_busy = np.random.default_rng(math.prod(shape[:3])).random((*shape[:3], 1)) < busy * listed_share
        is_high = is_busy & (rng.random(shape) < _HIGH_BYTES / shape[3])
        return np.where(is_high, rng.choice(_LEVELS, shape), INT8_MIN).astype(np.int8)

    yield {port.name: rng.integers(INT8_MIN, INT8_MAX, port.shape, np.int8) for port in ports}
    yield from ({port.name: sparse(port.shape, busy) for port in ports} for busy in _BUSY_ANCHORS)


def _seen(host: HostGraph, tensors: list[Tensor], feeds: Sequence[Feeds]) -> list[Feeds]:
    network = host.network(tensors)
    if any(tensor.outputs for tensor in network.inputs[: len(host.inputs)]):
        raise NotByAnchor("the head reads the model's input")
    return list(map(observer(network, network.outputs), feeds))


def _anchors(seen: Feeds, scores: Tensor, listed: Tables, ranking: Ranking) -> np.ndarray:
    """That of each listed row. Empty unless the list is the best of these scores, in this order."""
    table = seen[scores.name]
    flat = np.arange(table.size) if ranking.is_multi_label else np.arange(len(table)) * table.shape[1] + table.argmax(1)
    values = table.ravel()[flat]
    flat = flat[values >= np.partition(values, least := -min(ranking.count, len(flat)))[least]]
    best = table.max(1)[flat // table.shape[1]] * ranking.ties_go_by_best
    anchors, classes = np.divmod(flat[np.lexsort((-best, -table.ravel()[flat]))][: ranking.count], table.shape[1])
    pairs = (listed.scores, table[anchors, classes]), (listed.classes, classes)
    return anchors if all(np.array_equal(seen[t.name][:, 0], ours) for t, ours in pairs) else anchors[:0]


def _for_every_anchor(host: HostGraph, whole: Tensor, chosen: np.ndarray, listed: np.ndarray) -> Tensor:
    """An output as it would be with a row for each anchor. Its scores and classes come from any column.

    `chosen` are the rows of `whole` that the probes listed, and `listed` has the output for each probe.
    """
    count, shape = len(chosen) // len(listed), list(listed.shape[1:])
    if count not in shape[-2:] or shape.index(count) != next((at for at, size in enumerate(shape) if size > 1), 0):
        raise NotByAnchor(_REFUSAL)
    columns = (listed.reshape(len(chosen), -1, 1) == chosen[:, None]).sum(0).argmax(1)
    shape[shape.index(count)] = whole.shape[0]
    return host.build.op("Reshape", host.build.op("Gather", whole, columns, axis=1), shape)
