"""Adds unused channels so that channel counts are multiples of a number."""

from dataclasses import dataclass

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.channels import Role, channel_classes, fixed_classes, rearrange, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.nodes import Node, Tensor
from graphfix.passes.base import Context, Fidelity, Pass
from graphfix.passes.trials import Trials

_MOST_TIMES = 8


@dataclass(frozen=True)
class PadConcatChannels(Pass):
    """Pad every part of a channel Concat or Split to a multiple of `multiple` channels, or more if the target asks.

    The producers' weights grow by zero filters and the consumers' by zero columns, through activations,
    adds, pools and depthwise convolutions. Inputs and outputs keep their shapes. With
    `only_where_refused`, it pads only the last part, of those that the target refuses.
    """

    name = "pad-concat-channels"
    fidelity = Fidelity.EXACT
    multiple: int = 16
    only_where_refused: bool = False

    def apply(self, context: Context) -> None:
        if not self.only_where_refused:
            return _pad(context, _parts(context), self._multiple_taken(context))
        for _ in range(_MOST_TIMES):  # The new channels reach other nodes, whose parts may then be refused.
            last_parts = {node.name: (node, tensor) for node, tensor in _parts(context)}.values()
            uneven = [(node, part) for node, part in last_parts if part.shape[1] % self.multiple]
            refused = [(node, part) for node, part in uneven if not context.is_supported(node)]
            if not refused:
                break
            _pad(context, refused, self.multiple)
            context.network.tidy()

    def _multiple_taken(self, context: Context) -> int:
        trials = Trials(context.network, context.broken_rules)
        multiples = range(self.multiple, _MOST_TIMES * self.multiple + 1, self.multiple)
        return next((n for n in multiples if trials.accepts([1, 2 * n, 8, 8], _split_and_joined)), self.multiple)


@dataclass(frozen=True)
class AlignChannels(Pass):
    """Pad the outputs of every convolution to a multiple of `multiple` channels, but for the model's outputs."""

    name = "align-channels"
    fidelity = Fidelity.EXACT
    multiple: int = 16

    def apply(self, context: Context) -> None:
        network = context.network
        convs = [(node, node.outputs[0]) for node in network.nodes if role(node) is Role.MIXES]
        classes = channel_classes(network)
        fixed = set(fixed_classes(network, classes).tolist())
        free = [(node, tensor) for node, tensor in convs if fixed.isdisjoint(classes[tensor.name].tolist())]
        _pad(context, free, self.multiple)


def _split_and_joined(build: Builder, image: Tensor) -> Tensor:
    return build.concat(build.split(image, 1, [image.shape[1] // 2] * 2), 1)


def _parts(context: Context) -> list[tuple[Node, Tensor]]:
    sides = {Role.CONCATENATES: "inputs", Role.SPLITS: "outputs"}
    nodes = [node for node in context.network.nodes if node.op in ("Concat", "Split") and role(node) in sides]
    return [(node, tensor) for node in nodes for tensor in getattr(node, sides[role(node)])]


def _pad(context: Context, wanted: list[tuple[Node, Tensor]], multiple: int, *, may_retry: bool = True) -> None:
    network = context.network
    if all(tensor.shape[1] % multiple == 0 for _, tensor in wanted):
        return
    classes = channel_classes(network)
    # How many new channels follow each channel of a class, wherever it appears.
    extra = np.zeros(max(labels.max() for labels in classes.values()) + 1, np.int64)
    settled = np.zeros(len(extra), bool)
    tangled = []
    for node, tensor in sorted(wanted, key=lambda item: item[1].shape[1]):  # Parts before the wholes they form.
        labels = classes[tensor.name]
        missing = -(len(labels) + extra[labels].sum()) % multiple
        if missing:
            distinct, counts = np.unique(labels, return_counts=True)
            free = labels[~settled[labels] & np.isin(labels, distinct[counts == 1])]
            if not len(free):
                tangled.append((node, tensor))
                continue
            extra[free[-1]] = missing
        settled[labels] = True
    if tangled and may_retry and all(node.op in ("Concat", "Split") for node, _ in tangled):
        for node in {node.name: node for node, _ in tangled}.values():
            _isolate(context, node)
        network.tidy()
        return _pad(context, _parts(context), multiple, may_retry=False)
    for node, _ in tangled:
        context.declined[network.provenance.origin(node)] = "its channels are tied to others that need another padding"
    layouts = {}
    for name, labels in classes.items():
        if extra[labels].any():
            layouts[name] = np.full(len(labels) + extra[labels].sum(), -1)
            layouts[name][np.arange(len(labels)) + np.cumsum(extra[labels]) - extra[labels]] = np.arange(len(labels))
    mended = [node for node, tensor in wanted if tensor.shape[1] % multiple and tensor.name in layouts]
    context.rewritten += dict.fromkeys(map(network.provenance.origin, mended))
    rearrange(network, layouts)


def _isolate(context: Context, node: Node) -> None:
    """Put copying convolutions on every side of a node, which frees its channels from all others."""
    with context.editing(node) as build:

        def copy(tensor: Tensor) -> Tensor:
            if tensor.dtype != np.float32:
                return tensor
            return Convolution.selecting(np.arange(tensor.shape[1]), tensor.shape[1]).apply(build, tensor)

        context.network.replace_outputs(node, [copy(result) for result in build.like(node, *map(copy, node.inputs))])
