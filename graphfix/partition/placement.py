"""Puts each node on the NPU or the CPU, and orders them into stages that form no cycle."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from graphfix.ir.convolution import Convolution
from graphfix.ir.layers import is_expectation
from graphfix.ir.movement import only_moves
from graphfix.ir.network import Network, downstream
from graphfix.ir.nodes import CONVOLUTIONS, Node, Tensor, kind, macs, split_operands, variables
from graphfix.ir.stage import Device, runs_of
from graphfix.partition.frame_steps import cpu_milliseconds, value_count
from graphfix.partition.head import HeadReason
from graphfix.targets.base import Target
from graphfix.targets.host import FAR_SLOWER, MS_PER_CALL, HandOver

MIN_MACS_PER_BYTE = 4
MIN_STAGE_MACS = 50_000
"""With no estimate of its time, a further NPU stage must do this much, and so many MACs for each byte it moves."""


@dataclass(frozen=True)
class Reason:
    """Why a node runs on the CPU. `code` is that of the rule it breaks, if it breaks one."""

    text: str
    code: str | None = None


@dataclass(frozen=True)
class Placement:
    stages: list[tuple[Device, list[Node]]]
    reasons: dict[str, Reason]
    """By node name, for every CPU node."""


def place(network: Network, target: Target, head: Mapping[str, HeadReason], *, whole_head: bool = False) -> Placement:
    """With `whole_head`, the CPU gets all of the head even where the target could decode."""
    traits, in_float, origin = target.backend.traits, network.provenance.in_float, network.provenance.origin
    if traits.takes_decoding and not whole_head:
        reasons = _head_less_decoding(network, target, head)
    else:
        reasons = {name: Reason(why.value) for name, why in head.items()}
    for node in network.nodes:
        if node.name not in reasons and (found := next(target.violations(node), None)):
            reasons[node.name] = Reason(f"{found[0].name}: {found[1]}", found[0].code)
        elif node.name not in reasons and (why := in_float.get(node.name) or in_float.get(origin(node))):
            reasons[node.name] = Reason(why)
    if not traits.takes_edge_arithmetic:
        _return_edge_arithmetic(network, reasons)
    while True:
        groups = _npu_groups(network, _levels(network, reasons))
        largest = max(groups, key=lambda group: sum(map(macs, group)), default=None)
        verdicts = [(group, _too_small(network, group, group is largest, target, reasons)) for group in groups]
        rejected = [(group, text) for group, text in verdicts if text]
        if not rejected:
            return placed(network, reasons)
        reasons.update({node.name: Reason(text) for group, text in rejected for node in group})


def placed(network: Network, reasons: dict[str, Reason]) -> Placement:
    """With just these nodes on the CPU."""
    levels = _levels(network, reasons)
    on_cpu: dict[int, list[Node]] = {}
    for node in network.nodes:
        if node.name in reasons:
            on_cpu.setdefault(levels[node.name], []).append(node)
    stages: list[tuple[Device, list[Node]]] = [("npu", group) for group in _npu_groups(network, levels)]
    stages += [("cpu", nodes) for nodes in on_cpu.values()]
    return Placement(sorted(stages, key=lambda stage: levels[stage[1][0].name]), reasons)


def layers_in_the_head(
    last_stage: Sequence[Node], head: Mapping[str, HeadReason], reasons: Mapping[str, Reason]
) -> list[Node]:
    """The convolutions that end up there, but for those that the user's cut put there or that only decode."""
    return [
        node
        for node in last_stage
        if node.name in reasons and kind(node) in CONVOLUTIONS and not is_expectation(node)
        if head.get(node.name) not in (HeadReason.AFTER_NECK, HeadReason.AFTER_TENSORS)
    ]


def _head_less_decoding(network: Network, target: Target, head: Mapping[str, HeadReason]) -> dict[str, Reason]:
    """The user's cut, what the target refuses, and what follows those."""
    in_head = [node for node in network.nodes if node.name in head]
    starts = [node for node in in_head if head[node.name] is not HeadReason.DECODES or not target.supports(node)]
    follows = Reason("lies in the head, after the cut or from an operator that the target lacks")
    return {
        name: follows if head[name] is HeadReason.DECODES else Reason(head[name].value) for name in downstream(starts)
    }


def _return_edge_arithmetic(network: Network, reasons: dict[str, Reason]) -> None:
    """Constant arithmetic that only the CPU reads would cost an NPU pass and a rounding; the CPU does it."""
    for node in reversed(network.nodes):
        is_arithmetic = kind(node) in ("Add", "Mul") and split_operands(node) is not None
        if node.name not in reasons and is_arithmetic and all(r.name in reasons for r in node.outputs[0].outputs):
            reasons[node.name] = Reason("is constant arithmetic that no NPU operator reads")


def _levels(network: Network, reasons: Mapping[str, Reason]) -> dict[str, int]:
    """Even levels run on the CPU and odd ones on the NPU. NPU nodes go early, and CPU nodes late."""
    levels: dict[str, int] = {}
    for node in network.nodes:
        level = max((levels[t.inputs[0].name] for t in variables(node) if t.inputs), default=0)
        is_cpu_level, is_on_cpu = level % 2 == 0, node.name in reasons
        levels[node.name] = level if is_cpu_level == is_on_cpu else level + 1
    last = max(levels.values(), default=0)
    last += last % 2
    for node in reversed(network.nodes):
        if node.name in reasons:
            latest = min((levels[r.name] for t in node.outputs if t.name for r in t.outputs), default=last)
            levels[node.name] = latest - latest % 2
    return levels


def _npu_groups(network: Network, levels: Mapping[str, int]) -> list[list[Node]]:
    """The NPU nodes of one level that share tensors: each group becomes one NPU function."""
    # A plain flood fill: importing networkx would take a third of lint's time.
    links = [
        [(t.name, levels[node.name]) for t in [*variables(node), *node.outputs] if t.name] for node in network.nodes
    ]
    waiting = {index for index, node in enumerate(network.nodes) if levels[node.name] % 2}
    touching: dict[tuple[str, int], list[int]] = {}
    for index in waiting:
        for link in links[index]:
            touching.setdefault(link, []).append(index)
    groups = []
    for first in sorted(waiting):
        group = [first] if first in waiting else []
        waiting.discard(first)
        for index in group:  # Grows on the way.
            reached = waiting.intersection(other for link in links[index] for other in touching.pop(link, ()))
            waiting -= reached
            group += reached
        if group:
            groups.append([network.nodes[index] for index in sorted(group)])
    return groups


def _too_small(
    network: Network, group: list[Node], is_largest: bool, target: Target, on_cpu: Collection[str]
) -> str | None:
    needs = target.backend.traits.stage_needs
    if needs and not any(kind(node) in needs for node in group):
        return "would be in an NPU stage that computes nothing"
    if is_largest:
        return None
    stage = network.extract(group)
    if target.cost_model and target.clock:
        here, reading = _hand_overs(network, stage, target.hand_over, on_cpu)
        here, there = here + 1e3 * target.cost(stage) / target.clock, cpu_milliseconds(stage.inputs, stage.nodes)
        if only_spares := _is_only_a_lowering(network, group):  # Its source nodes would write each value once.
            there = min(there, cpu_milliseconds([*stage.inputs, *stage.outputs], []))
        pays = here < (1 if only_spares else FAR_SLOWER) * there + reading
        figures = f"an estimated {here:.2g} ms, against {there + reading:.2g} on the CPU"
    else:
        work, traffic = sum(map(macs, group)), value_count([*stage.inputs, *stage.outputs])
        pays, figures = work >= MIN_STAGE_MACS + MIN_MACS_PER_BYTE * traffic, f"{work:,} MACs, {traffic:,} bytes"
    return None if pays else f"would be in an NPU stage too small to pay for its transfers ({figures})"


def _is_only_a_lowering(network: Network, group: Sequence[Node]) -> bool:
    """Whether a pass made the stage, which has no layer of the source's."""
    own = network.provenance
    others = [(node, Convolution.of(node)) for node in group if own.origin(node) not in own.lowered]
    if any(conv and not conv.only_copies for _, conv in others):
        return False
    copies = (node for node, conv in others if conv or only_moves(node) or kind(node) == "Concat")
    return len(others) < len(group) or any(node.name in own.origins for node in copies)


def _hand_overs(whole: Network, stage: Network, hand_over: HandOver, on_cpu: Collection[str]) -> tuple[float, float]:
    """The milliseconds that they add to a frame if these nodes are an NPU stage, and if they are on the CPU."""

    def is_read(tensor: Tensor) -> bool:
        return whole.is_output(tensor) or any(reader.name in on_cpu for reader in tensor.outputs)

    tensors = whole.tensors()
    inputs, outputs = ([tensors[tensor.name] for tensor in side] for side in (stage.inputs, stage.outputs))
    read = list(filter(is_read, outputs))
    call = runs_of(stage) * MS_PER_CALL + cpu_milliseconds(read, [])
    if hand_over.copies:
        return call + hand_over.copying(value_count(inputs), value_count(outputs)), 0
    unread = (each for each in inputs if each.inputs and each.inputs[0].name not in on_cpu and not is_read(each))
    return call + hand_over.reading(value_count(read)), hand_over.reading(value_count(unread))
