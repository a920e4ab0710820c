"""Estimates each step of a frame, as the deployed library runs it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from graphfix.data.inputs import InputSpec
from graphfix.ir.affine_views import view_of
from graphfix.ir.attention_heads import heads_of
from graphfix.ir.movement import RESHAPES
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor, element_count, kind, macs, producer, static_shape
from graphfix.ir.stage import Stage, runs_of
from graphfix.partition.frame_step import CALL, READ, FrameStep
from graphfix.partition.frame_time import Board
from graphfix.targets import host


@dataclass(frozen=True)
class Shortcuts:
    """The work that the library gets out of. Tensors are the NPU's outputs, by name."""

    bytes_read: Mapping[str, float] = field(default_factory=dict)
    """Of those that it reads only in part, and those that only help it to."""
    head_nanoseconds: float | None = None
    """If it does not run the whole head."""
    requantized: Collection[str] = ()
    """Those that a later NPU stage cannot take as they are."""
    takes_camera_frames: bool = False
    """Whether the NPU does, as they are."""


def frame_steps(
    model: tuple[Sequence[Tensor], Sequence[Tensor]],
    stages: Sequence[Stage],
    cycles: Mapping[str, float],
    board: Board,
    shortcuts: Shortcuts,
) -> Iterator[FrameStep]:
    """`model` is its inputs and its outputs. `cycles` are those of each NPU stage."""
    (inputs, outputs), hand_over = model, board.hand_over
    yield FrameStep("input", "cpu", 0 if shortcuts.takes_camera_frames else sum(map(_input_nanoseconds, inputs)) / 1e6)
    on_cpu = [*outputs, *(tensor for stage in stages if stage.device == "cpu" for tensor in stage.network.inputs)]
    read = {*(tensor.name for tensor in on_cpu), *shortcuts.requantized}
    for stage in stages:
        network = stage.network
        if stage.device == "cpu":
            short = shortcuts.head_nanoseconds if stage is stages[-1] else _fused_attention_nanoseconds(network)
            yield FrameStep(
                stage.name, "cpu", cpu_milliseconds(network.inputs, network.nodes) if short is None else short / 1e6
            )
            continue
        if handed_on := value_count(tensor for tensor in network.inputs if tensor.name in shortcuts.requantized):
            yield FrameStep(f"to_{stage.name}", "cpu", handed_on * host.NS_PER_VALUE / 1e6)
        call = runs_of(network) * host.MS_PER_CALL + hand_over.copying(
            value_count(network.inputs), value_count(network.outputs)
        )
        yield FrameStep(CALL + stage.name, "cpu", call, is_fitted=hand_over.is_fitted)
        yield FrameStep(stage.name, "npu", 1e3 * cycles[stage.name] / board.clock, is_fitted=bool(hand_over.runner))
        counts = (shortcuts.bytes_read.get(t.name, element_count(t) * (t.name in read)) for t in network.outputs)
        if not hand_over.copies and (count := sum(counts)):
            yield FrameStep(READ + stage.name, "cpu", hand_over.reading(count))
    if stages and stages[-1].device == "npu" and shortcuts.head_nanoseconds is not None:  # A decoder of raw outputs.
        yield FrameStep("head", "cpu", shortcuts.head_nanoseconds / 1e6)


def cpu_milliseconds(inputs: Iterable[Tensor], nodes: Sequence[Node]) -> float:
    written = value_count(tensor for node in nodes if kind(node) not in RESHAPES for tensor in node.outputs)
    return (sum(map(macs, nodes)) * host.NS_PER_MAC + (value_count(inputs) + written) * host.NS_PER_VALUE) / 1e6


def _fused_attention_nanoseconds(network: Network) -> float | None:
    """If the stage has nothing but attention and moves of its inputs."""
    if not any(kind(node) == "Softmax" for node in network.nodes):
        return None
    total = value_count([*network.inputs, *network.outputs]) * host.NS_PER_VALUE
    for view in map(view_of, network.outputs):
        if view is not None and producer(view.root) is None:
            continue
        heads = heads_of(view.root) if view else None
        if heads is None or any(producer(each.root) for each in (heads.query, heads.key, heads.value)):
            return None
        (count, queries, depth), (_, keys, channels) = heads.query.places.shape, heads.value.places.shape
        total += count * queries * keys * ((depth + channels) * host.NS_PER_INT8_MAC + host.NS_PER_LOGIT)
    return total


def value_count(tensors: Iterable[Tensor]) -> int:
    return sum(map(element_count, tensors))


def _input_nanoseconds(tensor: Tensor) -> float:
    spec = InputSpec(tensor.name, static_shape(tensor) or (), "")
    return element_count(tensor) * (host.NS_PER_PIXEL / spec.channels if spec.layout else host.NS_PER_VALUE)
