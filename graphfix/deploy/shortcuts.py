"""Finds out before a build is written how much of the NPU's outputs its library will read."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from graphfix.backends.ports import PortEntry, StageEntry, TensorEntry, tensor_entries
from graphfix.deploy.decoding import Decoding
from graphfix.deploy.definition import Span
from graphfix.deploy.host_graph import HostGraph
from graphfix.deploy.model_file import Arrays
from graphfix.deploy.threshold_first import ThresholdFirst
from graphfix.evaluate.predictor import Predictor
from graphfix.ir.network import Network
from graphfix.ir.nodes import element_count
from graphfix.ir.quant_params import INT8_MIN
from graphfix.partition.summaries import DifferenceOfLogits, Summary, SumOfScores
from graphfix.targets.host import NS_PER_VALUE

LEAST_CONFIDENCE = 0.05
"""Below it, score sums say nothing, and the library scans every score."""
PASSING_ANCHORS, SHARE_IN_BOXES, NS_PER_DECODED_BYTE = 32, 0.5, 10.0
"""Assumed for a frame: how many anchors the CPU must look at, and how much of the prototypes it needs."""
_LINE = 64


@dataclass(frozen=True)
class Reading:
    """Bytes are by the name of the NPU's output."""

    summaries: list[Summary] = field(default_factory=list)
    """Those that would help."""
    scanned: dict[str, float] = field(default_factory=dict)
    """Where there is no summary."""
    looked_up: dict[str, float] = field(default_factory=dict)
    """Where a summary says to look."""
    nanoseconds: float | None = None
    """Of the CPU's work besides scanning. None if it runs the whole head."""


def reading_of(
    predictor: Predictor, ports: Sequence[PortEntry], head: Network | None, outputs: list[TensorEntry]
) -> Reading:
    """`ports` are the outputs of all NPU stages, and `outputs` the model's."""
    stages, read = [StageEntry("npu", "npu", "", [], list(ports))], list(outputs)
    if head:
        stages.append(StageEntry("head", "cpu", "", tensor_entries(head.inputs), tensor_entries(head.outputs)))
        read += stages[-1].inputs
    made = {entry.name for stage in stages for entry in stage.outputs}
    try:
        host = HostGraph(
            [each for each in read if each.name not in made], stages, outputs, {"head": head} if head else {}
        )
        decoding = Decoding.of(predictor, host, Arrays())
    except Exception:  # `deploy` will say why it cannot take this head. A build can do without a library.
        return Reading()
    entries = dict(zip((tensor.name for tensor in host.calls[0].outputs), ports, strict=True))
    if logits := decoding.two_logits:
        port, size = entries[logits.name], element_count(logits)
        return Reading([DifferenceOfLogits(port)], {str(port.name): size}, {str(port.name): 0}, NS_PER_VALUE * size)
    if decoding.sparse:
        return _by_anchor(decoding.sparse, [entries[tensor.name] for tensor in decoding.sparse.ports])
    if lazy := decoding.upsampling:
        return Reading(nanoseconds=NS_PER_VALUE * (2 * element_count(lazy.cells) + len(lazy.rows) * len(lazy.columns)))
    return Reading()


def _by_anchor(sparse: ThresholdFirst, used: Sequence[PortEntry]) -> Reading:
    names, sizes = [str(port.name) for port in used], [int(np.prod(port.shape)) for port in used]
    scanned, looked_up = np.zeros(len(used)), np.zeros(len(used))
    share, decoded = min(PASSING_ANCHORS / sum(group.pixels for group in sparse.groups), 1), 0.0
    floors, channels = dict[int, int](), dict[int, set[int]]()

    def in_lines(span: Span) -> int:
        return min(span.count + _LINE - 1, used[span.port].shape[3])

    for group, ceiling in zip(sparse.groups, sparse.ceilings, strict=True):
        port, first, count = astuple(group.scanned)
        scanned[port] += group.pixels * in_lines(group.scanned)
        floors[port] = min(floors.get(port, 255), max(int(np.searchsorted(ceiling, LEAST_CONFIDENCE, "right")) - 1, 0))
        channels.setdefault(port, set()).update(range(first, first + count))
        for span in [*group.scored, *group.box.reads, *group.details.reads]:
            looked_up[span.port] += share * group.pixels * in_lines(span)
            decoded += share * group.pixels * span.count
    for port in {lookup.port for lookup in sparse.prototypes}:
        looked_up[port] += SHARE_IN_BOXES * sizes[port]
    sums: list[Summary] = [
        SumOfScores(used[at], sorted(channels[at]), floor + INT8_MIN) for at, floor in floors.items()
    ]
    whole, in_part = (dict(zip(names, np.minimum(each, sizes).tolist(), strict=True)) for each in (scanned, looked_up))
    return Reading(sums, whole, in_part, NS_PER_DECODED_BYTE * decoded)
