"""An editable model: an onnx-graphsurgeon graph, plus what graphsurgeon would lose."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.errors import GraphfixError
from graphfix.ir.nodes import Node, Tensor, consumers, producer, static_shape
from graphfix.ir.quant_params import QuantParams

gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.CRITICAL  # It logs to standard output.


@dataclass(frozen=True)
class Remedy:
    """What was done at a layer so that int8 harms it less."""

    text: str
    effect_before: float = 0.0
    """The estimated share of the outputs' variance that the layer's errors would have added, where that is known."""


@dataclass
class Provenance:
    """Where names and nodes came from. The parts of a cut network share one, so their names never clash."""

    header: onnx.ModelProto
    """The model without its graph: opsets, metadata and functions."""
    names: dict[str, int] = field(default_factory=dict)
    """Each name in use, and the last suffix given out for it."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each node that a pass made, the source node that it stands for."""
    control_flow: dict[str, onnx.NodeProto] = field(default_factory=dict)
    """Nodes with subgraphs, as loaded. In the graph, the tensors they capture are extra inputs."""
    qparams: dict[str, QuantParams] = field(default_factory=dict)
    """Activations' quantization parameters that came with the model."""
    weight_scales: dict[str, np.ndarray] = field(default_factory=dict)
    """Symmetric weight scales that came with the model: one, or one for each output channel."""
    inferred: dict[str, list] = field(default_factory=dict)
    """The output types that the builder has already worked out, by operator, attributes and inputs."""

    in_float: dict[str, str] = field(default_factory=dict)
    """Why the CPU must run a node, or all that stand for it, though the NPU could."""
    lowered: set[str] = field(default_factory=set)
    """The source nodes that were written in other operators only to spare the CPU."""

    remedies: dict[str, list[Remedy]] = field(default_factory=dict)
    """By the name of the source node."""
    finds_objects: bool = True
    """Whether the model's task may be one in which only the pixels near its findings matter."""
    scores_objects: bool = False
    """Whether it is known to be."""
    joints: int = 0
    """How many keypoints each of those findings is scored by."""

    def unique(self, stem: str) -> str:
        name = stem
        while name in self.names:
            self.names[stem] += 1
            name = f"{stem}_{self.names[stem]}"
        self.names[name] = 0
        return name

    def aside(self) -> Provenance:
        """For work that must leave no trace here, so that it does not matter whether it was done or was cached."""
        copies = {name: getattr(self, name).copy() for name in ("names", "origins", "in_float", "lowered")}
        return replace(self, **copies)

    def origin(self, node: Node) -> str:
        return self.origins.get(node.name, node.name)

    def note(self, node: Node, remedy: Remedy) -> None:
        self.remedies.setdefault(self.origin(node), []).append(remedy)


class Network:
    """A graph under edit.

    Names are unique, and a tensor's name always means the same values: an edit that changes
    what a tensor holds gives it a new name. Arrays are shared, so never edit one in place.
    """

    def __init__(self, graph: gs.Graph, provenance: Provenance) -> None:
        self.graph = graph
        self.provenance = provenance
        self.edit_count = 0
        self._output_names = {tensor.name for tensor in graph.outputs}

    @property
    def nodes(self) -> list[Node]:
        """In execution order as of the last `tidy`."""
        return self.graph.nodes

    @property
    def inputs(self) -> list[Tensor]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[Tensor]:
        return self.graph.outputs

    def live_nodes(self) -> Iterator[Node]:
        """The nodes in order, less those that an edit removes on the way."""
        return (node for node in list(self.nodes) if node.outputs)

    def is_output(self, tensor: Tensor) -> bool:
        return tensor.name in self._output_names

    def is_used(self, tensor: Tensor) -> bool:
        return bool(tensor.name) and (bool(tensor.outputs) or self.is_output(tensor))

    def sole_consumer(self, tensor: Tensor) -> Node | None:
        """The one node that reads this tensor, if nothing else needs it."""
        readers = consumers(tensor)
        return readers[0] if len(readers) == 1 and not self.is_output(tensor) else None

    def replace(self, old: Tensor, new: Tensor) -> None:
        """Make `old` a name for the values of `new`, and drop the nodes that this leaves unused."""
        if new is old:
            return
        if None not in (static_shape(old), static_shape(new)) and static_shape(old) != static_shape(new):
            raise GraphfixError(f"{old.name!r} has shape {static_shape(old)}, but its replacement {static_shape(new)}")
        self.edit_count += 1
        former = producer(old)
        is_fresh = bool(new.inputs) and not self.is_used(new) and new.name not in self.provenance.qparams
        if is_fresh or self.must_keep_name(old):
            if former is not None:
                self._swap_output(former, old, gs.Variable(self.provenance.unique(old.name), old.dtype, old.shape))
            if is_fresh:
                self._swap_output(new.inputs[0], new, old)
            else:
                gs.Node("Identity", self.provenance.unique(f"{old.name}/Identity"), inputs=[new], outputs=[old])
        else:
            for reader in consumers(old):
                reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]
        self.drop_unused([former] if former else [])

    def replace_outputs(self, node: Node, results: Sequence[Tensor]) -> None:
        for old, new in list(zip(node.outputs, results, strict=False)):
            if self.is_used(old):
                self.replace(old, new)

    def take_name(self, source: Tensor, copy: Tensor) -> None:
        """Let the producer of `source` write `copy` itself, and drop the node that made the copy."""
        self.edit_count += 1
        copier = copy.inputs[0]
        copier.outputs.clear()
        copier.inputs.clear()
        self._swap_output(source.inputs[0], source, copy)
        if source.name in self.provenance.qparams:
            self.provenance.qparams[copy.name] = self.provenance.qparams[source.name]

    def must_keep_name(self, tensor: Tensor) -> bool:
        return self.is_output(tensor) or any(n.name in self.provenance.control_flow for n in tensor.outputs)

    @staticmethod
    def _swap_output(node: Node, old: Tensor, new: Tensor) -> None:
        node.outputs = [new if tensor is old else tensor for tensor in node.outputs]

    def drop_unused(self, nodes: Iterable[Node]) -> None:
        """Detach these nodes if nothing reads them, then their producers in turn."""
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if any(self.is_used(tensor) for tensor in node.outputs):
                continue
            pending.extend(tensor.inputs[0] for tensor in node.inputs if tensor.inputs)
            node.inputs.clear()
            node.outputs.clear()

    def tidy(self) -> None:
        """Rebuild the node list from the links: just what the outputs need, in execution order."""
        order = upstream(self.outputs)
        kept = {id(node) for node in order}
        for node in self.nodes:
            if id(node) not in kept:
                node.inputs.clear()
                node.outputs.clear()
        self.graph.nodes = order

    def tensors(self) -> dict[str, Tensor]:
        """Every computed tensor, by name."""
        produced = [tensor for node in self.nodes for tensor in node.outputs if tensor.name]
        return {tensor.name: tensor for tensor in [*self.inputs, *produced]}

    def extract(self, nodes: Sequence[Node], outputs: Sequence[Tensor] | None = None) -> Network:
        """A copy of some nodes, given in order. Its outputs default to what the rest of the graph reads."""
        inside = {id(node) for node in nodes}
        computed = {tensor.name for node in nodes for tensor in node.outputs}
        if outputs is None:
            made = (tensor for node in nodes for tensor in node.outputs if tensor.name)
            outputs = [t for t in made if self.is_output(t) or any(id(reader) not in inside for reader in t.outputs)]
        read = [tensor for node in nodes for tensor in node.inputs] + list(outputs)
        inputs = {t.name: t for t in read if t.name and not isinstance(t, gs.Constant) and t.name not in computed}
        return assemble(nodes, list(inputs.values()), outputs, self.provenance)

    def copy(self, provenance: Provenance | None = None) -> Network:
        return assemble(self.nodes, self.inputs, self.outputs, provenance or self.provenance)

    def __reduce__(self) -> tuple[object, ...]:
        """Without the links, which pickle would follow thousands deep."""
        nodes = [
            SimpleNamespace(
                **{name: getattr(node, name) for name in ("op", "name", "domain")},
                **{side: list(map(_Unlinked, getattr(node, side))) for side in ("inputs", "outputs")},
                attrs={key: _Unlinked(x) if isinstance(x, gs.Tensor) else x for key, x in node.attrs.items()},
            )
            for node in self.nodes
        ]
        return assemble, (nodes, list(map(_Unlinked, self.inputs)), list(map(_Unlinked, self.outputs)), self.provenance)


@dataclass
class _Unlinked:
    tensor: Tensor

    def __reduce__(self) -> tuple[object, ...]:
        tensor = self.tensor
        if isinstance(tensor, gs.Constant):
            return gs.Constant, (tensor.name, tensor.values)
        return gs.Variable, (tensor.name, tensor.dtype, tensor.shape, tensor.type)


def assemble(
    nodes: Iterable[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor], provenance: Provenance
) -> Network:
    """Copy nodes, which may come from several networks, and link them by tensor name."""
    copies: dict[str, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if not tensor.name:
            return gs.Variable.empty()
        if tensor.name not in copies:
            copies[tensor.name] = (
                gs.Constant(tensor.name, tensor.values)
                if isinstance(tensor, gs.Constant)
                else gs.Variable(tensor.name, tensor.dtype, tensor.shape, tensor.type)  # Its `copy` loses the type.
            )
        return copies[tensor.name]

    linked = [
        gs.Node(n.op, n.name, dict(n.attrs), [copy(t) for t in n.inputs], [copy(t) for t in n.outputs], n.domain)
        for n in nodes
    ]
    return Network(gs.Graph(linked, [copy(t) for t in inputs], [copy(t) for t in outputs]), provenance)


def upstream(tensors: Sequence[Tensor], stop: frozenset[str] = frozenset()) -> list[Node]:
    """The nodes that compute these tensors, in execution order, not looking behind the names in `stop`."""
    order: list[Node] = []
    seen: set[int] = set()
    stack: list[Tensor | Node] = list(reversed(tensors))
    while stack:  # Not recursive: real graphs are thousands of nodes deep.
        item = stack.pop()
        if isinstance(item, gs.Node):
            order.append(item)
        elif item.inputs and item.name not in stop and id(item.inputs[0]) not in seen:
            node = item.inputs[0]
            seen.add(id(node))
            stack.append(node)
            stack.extend(reversed(node.inputs))
    return order


def downstream(starts: Iterable[Node]) -> list[str]:
    """The names of these nodes, and of all that depend on them."""
    seen: dict[str, None] = {}
    pending = list(starts)
    while pending:
        node = pending.pop()
        if node.name not in seen:
            seen[node.name] = None
            pending += [reader for tensor in node.outputs if tensor.name for reader in tensor.outputs]
    return list(seen)
