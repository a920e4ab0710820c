"""Follows each refused node through the target's passes to its place in the build."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network, upstream
from graphfix.ir.nodes import CONVOLUTIONS, Node, consumers, is_custom, is_feature_map, kind, macs, producer, variables
from graphfix.partition.placement import Placement, layers_in_the_head, place
from graphfix.partition.refusals import not_deployable
from graphfix.partition.rewriting import rewrite
from graphfix.passes.base import Fidelity, Pass, Rewrite
from graphfix.targets.base import Rule, Target, Violation

Refusals = list[tuple[Rule, Violation]]


@dataclass
class NodeTrace:
    """What became of one source node."""

    refusals: Refusals = field(default_factory=list)
    """In the source model."""
    fixes: list[Pass] = field(default_factory=list)
    """The passes that removed or changed a refused node that stands for it."""
    left: Refusals = field(default_factory=list)
    """What is still refused after all passes, outside the head."""
    in_head: bool = False
    why_in_head: str | None = None
    """For a convolution that the head has, though the user did not ask for that."""
    why_not_deployable: str | None = None
    converts_input: bool = False
    """It only brings an input to float or to four axes, which the CPU does before the NPU starts."""
    stranded_macs: int = 0
    declined: str | None = None


@dataclass(frozen=True)
class Trace:
    traces: dict[str, NodeTrace]
    """By the name of the source node."""
    placement: Placement


def trace_build(source: Network, target: Target, cut: str | Sequence[str]) -> Trace:
    """Edits `source`. Without samples, the passes give the structure of a real build and run no model."""
    tracker = _Tracker(source, target)
    rewritten = rewrite(source, target, cut, watch=tracker.look)
    placement, traces = place(rewritten.network, target, rewritten.head), tracker.traces
    blockers, cutting = {}, _custom_nodes_before_layers(rewritten.network)
    for node in rewritten.network.nodes:
        if node.name in rewritten.head and node.name not in cutting:
            traces[tracker.source_of(node)].in_head = True
        elif node.name in cutting or (node.name in placement.reasons and placement.reasons[node.name].code):
            trace = blockers[node.name] = traces[tracker.source_of(node)]
            known = {rule.code for rule, _ in trace.left}
            trace.left += [refusal for refusal in target.violations(node) if refusal[0].code not in known]
            trace.stranded_macs += macs(node)
            trace.converts_input = _converts_input(node)
    islands = placement.reasons.keys() - blockers.keys() - (set() if cutting else rewritten.head.keys())
    _blame_islands(rewritten.network, islands, blockers)
    for node in layers_in_the_head(
        placement.stages[-1][1] if placement.stages else [], rewritten.head, placement.reasons
    ):
        traces[tracker.source_of(node)].why_in_head = placement.reasons[node.name].text
    for node, why in not_deployable(rewritten.network, placement.reasons, target):
        traces[tracker.source_of(node)].why_not_deployable = why
    for outcome in rewritten.outcomes:
        for name, reason in outcome.declined.items():
            traces[name].declined = f"{outcome.name} declined: {reason}"
    return Trace(dict(traces), placement)


def _converts_input(node: Node) -> bool:
    step = node
    while kind(step) == "Cast" or only_moves(step):
        source, maker = step.inputs[0], producer(step.inputs[0])
        if maker is None:
            return not is_feature_map(source)
        step = maker
    return False


def _custom_nodes_before_layers(network: Network) -> set[str]:
    """These pull all that follows them into the head, which is a loss and not a mere decoding step."""
    if not any(map(is_custom, network.nodes)):
        return set()
    layers = [node.outputs[0] for node in network.nodes if kind(node) in CONVOLUTIONS]
    return {node.name for node in upstream(layers) if is_custom(node)}


class _Tracker:
    def __init__(self, source: Network, target: Target) -> None:
        self.traces: defaultdict[str, NodeTrace] = defaultdict(NodeTrace)
        self._target, self._provenance = target, source.provenance
        self._heirs: dict[str, str] = {}
        self._refused: dict[str, tuple[str, _Complaint]] = {}
        """By node name: the source node that it stands for, and what is wrong with it."""
        self._accepted: set[str] = set()
        self._edits = source.edit_count
        for node in source.nodes:
            self.traces[node.name].refusals = refusals = list(target.violations(node))
            if refusals:
                self._refused[node.name] = node.name, _complaint(node, refusals)
            else:
                self._accepted.add(node.name)

    def source_of(self, node: Node) -> str:
        origin = self._provenance.origin(node)
        return self._heirs.get(node.name) or self._heirs.get(origin) or origin

    def look(self, network: Network, step: Pass | None) -> None:
        """Credit `step` with the refusals that are gone. None starts afresh, once the head is set aside."""
        if step is not None and network.edit_count == self._edits:
            return
        self._edits, now = network.edit_count, {}
        for node in network.nodes:
            if node.name not in self._accepted and (refusals := list(self._target.violations(node))):
                now[node.name] = node, _complaint(node, refusals)
            else:
                self._accepted.add(node.name)
        gone: defaultdict[_Complaint, list[str]] = defaultdict(list)
        for name, (source, complaint) in self._refused.items():
            if name not in now or now[name][1] != complaint:
                gone[complaint].append(source)
        for name, (node, complaint) in now.items():
            # Folding a BatchNormalization makes a refused Conv again under another's name. That mends nothing.
            if name not in self._refused and (sources := gone.get(complaint)):
                own = self.source_of(node)
                self._heirs[name] = own if own in sources else sources[0]
                sources.remove(self._heirs[name])
                if isinstance(step, Rewrite) and step.only_where_unsupported and step.fidelity is Fidelity.APPROXIMATE:
                    self.traces[self._heirs[name]].fixes.append(step)  # It prepared the node for an exact pass.
        if step is not None:
            for source in (source for sources in gone.values() for source in sources):
                self.traces[source].fixes.append(step)
        self._refused = {name: (self.source_of(node), complaint) for name, (node, complaint) in now.items()}


_Complaint = tuple[str, ...]


def _complaint(node: Node, refusals: Refusals) -> _Complaint:
    return kind(node), *(rule.code for rule, _ in refusals)


def _blame_islands(network: Network, islands: set[str], blockers: dict[str, NodeTrace]) -> None:
    """Give the MACs of each supported node that runs on the CPU to the nearest refused node."""
    frontier = [(node, blockers[node.name]) for node in network.nodes if node.name in blockers]
    for node, trace in frontier:  # Grows on the way: breadth first.
        neighbours: list[Node | None] = [*map(producer, variables(node))]
        for other in neighbours + [reader for tensor in node.outputs for reader in consumers(tensor)]:
            if other is not None and other.name in islands:
                islands.remove(other.name)
                trace.stranded_macs += macs(other)
                frontier.append((other, trace))
