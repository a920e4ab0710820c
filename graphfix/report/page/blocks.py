"""Groups a placed network into a few dozen blocks, by structure alone.

A block is a run of nodes in execution order. Branches that part and meet again nearby stay together, and
a new block starts at a stage's edge, at a change of resolution, and where a tensor leaves for a long skip.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from graphfix.ir.nodes import Node, is_feature_map, macs, static_shape, variables
from graphfix.ir.stage import Stage

_WANTED_BLOCKS = 40
_WIDEST_BRANCHING = 48
"""In layers. Branches that take longer to meet are a skip between blocks."""
_NARROWEST_BRANCHING = 12
_FEW_LAYERS = 3
"""A run this short is no block of its own, where it can join a neighbour."""


@dataclass(frozen=True)
class Block:
    stage: str
    device: str
    nodes: list[str]
    shape: tuple[int, ...] | None
    """Of its last node's output."""
    size: tuple[int, int] | None
    """The height and width of that output, if it is a feature map."""
    reads: list[int]
    """The blocks that feed it, by position."""


def find_blocks(stages: Sequence[Stage]) -> list[Block]:
    layers = {stage.name: _layers(stage) for stage in stages}
    total = sum(map(len, layers.values()))
    blocks: list[Block] = []
    makers: dict[str, int] = {}
    for stage in stages:
        runs = _runs(layers[stage.name], total) if stage.device == "npu" else [stage.network.nodes]
        for nodes in filter(None, runs):
            reads = sorted({makers[t.name] for node in nodes for t in variables(node) if t.name in makers})
            makers.update({tensor.name: len(blocks) for node in nodes for tensor in node.outputs})
            shape, size = static_shape(nodes[-1].outputs[0]), _size(nodes[-1]) if stage.device == "npu" else None
            blocks.append(Block(stage.name, stage.device, [node.name for node in nodes], shape, size, reads))
    return blocks


def _layers(stage: Stage) -> list[list[Node]]:
    """What a pass made of one source node counts as one layer."""
    return [list(nodes) for _, nodes in groupby(stage.network.nodes, stage.network.provenance.origin)]


def _size(node: Node) -> tuple[int, int] | None:
    return tuple(node.outputs[0].shape[2:]) if is_feature_map(node.outputs[0]) else None


def _runs(layers: list[list[Node]], total: int) -> Iterator[list[Node]]:
    makers = {tensor.name: at for at, layer in enumerate(layers) for node in layer for tensor in node.outputs}
    sources = [
        {makers.get(tensor.name, -1) for node in layer for tensor in variables(node)} - {at}
        for at, layer in enumerate(layers)
    ]
    last_reader = dict.fromkeys(range(len(layers)), len(layers))  # What nothing here reads leaves the stage.
    last_reader.update({source: at for at, read in enumerate(sources) for source in read})
    least = total // _WANTED_BLOCKS if total > _WANTED_BLOCKS * _NARROWEST_BRANCHING else 0
    widest = min(_WIDEST_BRANCHING, max(_NARROWEST_BRANCHING, total // 3))

    def continues(run: range, piece: range) -> bool:
        is_chain = sources[piece[0]] == {run[-1]} and all(last_reader[at] <= piece[-1] for at in run)
        same_size = _size(layers[run[-1]][-1]) == _size(layers[piece[0]][0]) == _size(layers[piece[-1]][-1])
        is_slight = min(len(run), len(piece)) <= _FEW_LAYERS and len(run) + len(piece) <= widest
        is_prelude = len(run) == 1 and not any(map(macs, layers[run[0]]))
        return len(run) < least or (is_chain and (is_prelude or (same_size and is_slight)))

    runs: list[range] = []
    for piece in _pieces(sources, last_reader, widest):
        if runs and continues(runs[-1], piece):
            piece = range(runs.pop().start, piece.stop)
        runs.append(piece)
    return ([node for at in run for node in layers[at]] for run in runs)


def _pieces(sources: list[set[int]], last_reader: dict[int, int], widest: int) -> Iterator[range]:
    """Single layers, and runs in which one tensor branches and all its branches meet again."""
    start = 0
    while start < len(sources):
        fork, end, reach, is_open = start - 1, start, start, False
        for at in range(start, min(start + widest, len(sources))):
            if min(sources[at], default=fork) < fork:
                break
            is_open |= at > start and fork in sources[at]
            if is_open and reach <= at:
                end, is_open = at, False
            reach = max(reach, last_reader[at])
        yield range(start, end + 1)
        start = end + 1
