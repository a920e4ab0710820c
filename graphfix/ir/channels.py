"""Finds the channels that move together, and rebuilds a network with channels added or removed.

Every channel of every feature map belongs to one class. A dense convolution starts new classes;
activations, pools and depthwise convolutions pass them on; Concat, Split and Gather rearrange them;
Add and Mul join the classes of their operands. A grouped convolution joins the same position of every
group, which keeps its groups equal. Any other node is opaque: it must see its tensors unchanged.
"""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import onnx_graphsurgeon as gs

from graphfix.ir.builder import Builder
from graphfix.ir.convolution import Convolution, take
from graphfix.ir.network import Network
from graphfix.ir.nodes import CONVOLUTIONS, Node, Tensor, axis_of, constant, is_feature_map, kind, parameter, variables

_PER_CHANNEL = frozenset(
    {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Identity", "Add", "Sub", "Mul"}
    | {"MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Reshape", "Concat", "Split"}
    | {"PRelu", "Mish", "Gelu", "Softplus", "Erf", "Elu", "Max", "Min", "Sum", "BatchNormalization", "GlobalMaxPool"}
)


class Role(Enum):
    MIXES = auto()
    KEEPS = auto()
    CONCATENATES = auto()
    SPLITS = auto()
    GATHERS = auto()
    OPAQUE = auto()


def role(node: Node) -> Role:
    tensors = [*variables(node), *node.outputs]
    if not all(is_feature_map(tensor) for tensor in tensors):
        return Role.OPAQUE
    if conv := Convolution.of(node):
        return Role.KEEPS if conv.is_depthwise else Role.MIXES
    if kind(node) == "Gather":
        indices = parameter(node, 1)
        return Role.GATHERS if indices is not None and indices.ndim == 1 and axis_of(node) == 1 else Role.OPAQUE
    if kind(node) == "Concat" and len(variables(node)) < len(node.inputs):
        return Role.OPAQUE
    if kind(node) in ("Concat", "Split") and axis_of(node) == 1:
        return Role.CONCATENATES if node.op == "Concat" else Role.SPLITS
    same_channels = len({tuple(tensor.shape[:2]) for tensor in tensors}) == 1
    # Any other divisor would be 0 in an added channel.
    divides_by_a_number = kind(node) == "Div" and (divisor := parameter(node, 1)) is not None and divisor.size == 1
    return Role.KEEPS if same_channels and (kind(node) in _PER_CHANNEL or divides_by_a_number) else Role.OPAQUE


def fixed_classes(network: Network, classes: Mapping[str, np.ndarray]) -> np.ndarray:
    """Those that the network's edges or an opaque node see, so that they cannot change for free."""
    seen = [t for node in network.nodes if role(node) is Role.OPAQUE for t in [*node.inputs, *node.outputs]]
    labels = [classes[t.name] for t in [*seen, *network.inputs, *network.outputs] if t.name in classes]
    return np.unique(np.concatenate([np.zeros(0, int), *labels]))


class ChannelLabels(dict[str, np.ndarray]):
    count = 0

    def start(self, tensors: list[Tensor]) -> None:
        """Gives each channel of these a new number."""
        for tensor in filter(is_feature_map, tensors):
            self[tensor.name] = np.arange(self.count, self.count + tensor.shape[1])
            self.count += tensor.shape[1]


def channel_classes(network: Network, *, through_depthwise: bool = True) -> dict[str, np.ndarray]:
    """For each feature map, the class of each of its channels. Classes count up from 0."""
    labels, joined = ChannelLabels(), list[tuple[np.ndarray, np.ndarray]]()
    labels.start(network.inputs)
    for node in network.nodes:
        part = role(node)
        if part in (Role.MIXES, Role.OPAQUE) or (node.op in CONVOLUTIONS and not through_depthwise):
            labels.start(node.outputs)
            if part is Role.MIXES and (groups := node.attrs.get("group", 1)) > 1:
                for side in (labels[node.inputs[0].name], labels[node.outputs[0].name]):
                    joined.append((side, np.tile(side[: len(side) // groups], groups)))
            continue
        first, *others = (labels[tensor.name] for tensor in variables(node))
        if part is Role.CONCATENATES:
            results = [np.concatenate([first, *others])]
        elif part is Role.GATHERS:
            results = [first[node.inputs[1].values]]
        elif part is Role.SPLITS:
            results = np.split(first, np.cumsum([tensor.shape[1] for tensor in node.outputs])[:-1])
        else:
            joined += [(first, other) for other in others if other is not first]
            results = [first] * len(node.outputs)
        labels.update(zip((tensor.name for tensor in node.outputs), results, strict=True))
    classes = connected(labels.count, joined)
    return {name: classes[channels] for name, channels in labels.items()}


def connected(count: int, joined: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The lowest label that each label is joined to."""
    lowest = np.arange(count)
    if not joined:
        return lowest
    left, right = (np.concatenate(side) for side in zip(*joined, strict=True))
    while not np.array_equal(lowest[left], lowest[right]):
        ends = np.stack([lowest[left], lowest[right]])
        np.minimum.at(lowest, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(lowest[lowest], lowest):
            lowest = lowest[lowest]
    return lowest


def rearrange(network: Network, layouts: Mapping[str, np.ndarray]) -> None:
    """Give each named tensor these of its channels; -1 is a new channel, which no result depends on.

    Layouts must agree within each class. Convolution weights absorb the change; at opaque nodes and at
    the network's edges, a 1x1 convolution that only copies channels converts between the two forms.
    """
    changed: dict[str, Tensor] = {}

    def new_form(build: Builder, tensor: Tensor) -> Tensor:
        if tensor.name in layouts and tensor.name not in changed:
            changed[tensor.name] = Convolution.selecting(layouts[tensor.name], tensor.shape[1]).apply(build, tensor)
        return changed.get(tensor.name, tensor)

    replaced: list[tuple[Builder, Tensor, Tensor]] = []
    for node in network.nodes:
        part = role(node)
        if part is Role.OPAQUE or not any(t.name in layouts for t in [*node.inputs, *node.outputs]):
            continue
        build = Builder(network, node)
        if part is Role.MIXES:
            results = [_rebuild_mixing(build, node, changed, layouts)]
        else:
            results = _rebuild(build, node, part, [new_form(build, tensor) for tensor in node.inputs], layouts)
        for old, new in zip(node.outputs, results, strict=True):
            changed[old.name] = new
            replaced.append((build, old, new))

    # From the end, so that a tensor is converted back only if something still reads its old form.
    for build, old, new in reversed(replaced):
        if not network.is_used(old):
            continue
        if old.name in layouts:
            new = Convolution.selecting(_positions(old, layouts), len(layouts[old.name])).apply(build, new)
        network.replace(old, new)


def _layout(tensor: Tensor, layouts: Mapping[str, np.ndarray]) -> np.ndarray:
    return layouts.get(tensor.name, np.arange(tensor.shape[1]))


def _positions(tensor: Tensor, layouts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Where each former channel now is; -1 for a removed one."""
    positions, layout = np.full(tensor.shape[1], -1), _layout(tensor, layouts)
    positions[layout[layout >= 0]] = np.flatnonzero(layout >= 0)
    return positions


def _rebuild_mixing(
    build: Builder, node: Node, changed: Mapping[str, Tensor], layouts: Mapping[str, np.ndarray]
) -> Tensor:
    conv, image, result = Convolution.of(node), node.inputs[0], node.outputs[0]
    assert conv is not None
    if image.name in changed and image.name in layouts:
        conv = conv.take_inputs(np.split(layouts[image.name], conv.group)[0])
    if result.name in layouts:  # Not `take_outputs`: halfway through, a grouped convolution can look depthwise.
        layout = layouts[result.name]
        conv = replace(conv, weights=take(conv.weights, layout, 0), bias=take(conv.offsets, layout, 0))
    return conv.apply(build, changed.get(image.name, image))


def _rebuild(
    build: Builder, node: Node, part: Role, inputs: list[Tensor], layouts: Mapping[str, np.ndarray]
) -> list[Tensor]:
    if part is Role.CONCATENATES:
        return [build.concat(inputs, 1)]
    if part is Role.SPLITS:
        return build.split(inputs[0], 1, [len(_layout(tensor, layouts)) for tensor in node.outputs])
    result = node.outputs[0]
    layout = _layout(result, layouts)
    if part is Role.GATHERS:
        return build.like(node, inputs[0], _positions(node.inputs[0], layouts)[node.inputs[1].values[layout]])
    if node.op == "BatchNormalization":
        return build.like(node, inputs[0], *(take(tensor.values, layout, 0) for tensor in inputs[1:]))
    if conv := Convolution.of(node):
        return [conv.take_outputs(layout).apply(build, inputs[0])]
    shape = [result.shape[0], len(layout), *result.shape[2:]]
    if node.op == "Reshape":
        return build.like(node, inputs[0], shape)
    if node.op == "Resize" and len(inputs) == 4 and len(inputs[3].shape or ()) and inputs[3].shape[0] == 4:
        return build.like(node, *inputs[:3], shape)
    return build.like(node, *(_rearranged_operand(tensor, layout, result.shape[1]) for tensor in inputs))


def _rearranged_operand(tensor: Tensor, layout: np.ndarray, channels: int) -> gs.Tensor | np.ndarray:
    values = constant(tensor)
    if values is None or values.ndim < 3 or values.shape[-3] != channels:
        return tensor
    return take(values, layout, values.ndim - 3)
