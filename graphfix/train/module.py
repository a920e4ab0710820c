"""A network as a `torch.nn.Module`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_graphsurgeon as gs
import torch

from graphfix.errors import GraphfixError
from graphfix.ir.builder import Builder
from graphfix.ir.channels import Role, role
from graphfix.ir.convolution import Convolution
from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.network import Network, assemble
from graphfix.ir.nodes import MATRIX_PRODUCTS, Node, is_feature_map, kind, optional_input, variables
from graphfix.ir.stage import IMAGE_BY_IMAGE, treats_images_apart
from graphfix.train.operators import Operator, operator_for

Values = dict[str, torch.Tensor]


class _Fixed(NamedTuple):
    """What never changes in a module. Copies share it, since graphsurgeon's graphs cannot be deep-copied."""

    network: Network
    whole: Network

    def __deepcopy__(self, memo: dict) -> _Fixed:
        return self


class GraphModule(torch.nn.Module):
    """Takes the network's inputs in order, in batches of any size. Gives its one output, or a tuple of them.

    The constants of the nodes named in `trained` are parameters, and all others are buffers.
    `whole` is the network that this one was cut from, if the rest must come back in `trained_network`.
    """

    def __init__(self, network: Network, trained: Collection[str] = (), whole: Network | None = None) -> None:
        super().__init__()
        network = network.copy()
        self._fixed = _Fixed(network, whole or network)
        self.operators: dict[str, Operator] = {}
        self._attributes: dict[str, str] = {}
        self._last_reader = {tensor.name: node.name for node in network.nodes for tensor in variables(node)}
        self._treats_images_apart = bool(network.inputs) and all(map(takes_any_batch, network.nodes))
        for index, node in enumerate(network.nodes):
            operator = operator_for(node)
            if operator is None:
                raise GraphfixError(
                    f"node {network.provenance.origin(node)!r} cannot be trained through: "
                    f"graphfix has no torch version of this {kind(node)}"
                )
            self.operators[node.name] = operator
            if node.name in trained and (conv := Convolution.of(node)) and optional_input(node, 2) is None:
                node.inputs = [*node.inputs[:2], Builder(network, node).constant(conv.offsets)]
            for position, tensor in enumerate(node.inputs):
                if isinstance(tensor, gs.Constant) and tensor.name not in self._attributes:
                    self._store(tensor, f"{node.op.lower()}_{index}_{position}", node.name in trained)

    @property
    def network(self) -> Network:
        return self._fixed.network

    def _store(self, tensor: gs.Constant, attribute: str, is_trained: bool) -> None:
        self._attributes[tensor.name] = attribute
        values = torch.from_numpy(np.array(tensor.values))
        if is_trained:
            self.register_parameter(attribute, torch.nn.Parameter(values))
        else:
            self.register_buffer(attribute, values)

    def constant(self, name: str) -> torch.Tensor:
        return getattr(self, self._attributes[name])

    def evaluate(self, inputs: Mapping[str, torch.Tensor], keep: Collection[str] = ()) -> Values:
        """The outputs, and any inner tensors named in `keep`, for inputs of just the network's shapes."""
        values = {name: self.constant(name) for name in self._attributes} | dict(inputs)
        wanted = {*keep, *(tensor.name for tensor in self.network.outputs)}
        for node in self.network.nodes:
            results = self.operators[node.name](*(values.get(tensor.name) for tensor in node.inputs))
            results = results if isinstance(results, tuple) else (results,)
            values.update(zip((tensor.name for tensor in node.outputs), results, strict=True))
            for name in {tensor.name for tensor in node.inputs} - wanted:
                if self._last_reader.get(name) == node.name:
                    del values[name]
        return {name: values[name] for name in wanted & values.keys()}

    def evaluate_batch(self, inputs: Mapping[str, torch.Tensor], keep: Collection[str] = ()) -> Values:
        """As `evaluate`, with one more axis, first, for the samples."""
        own = {tensor.name: inputs[tensor.name] for tensor in self.network.inputs}
        count = len(next(iter(inputs.values())))
        if self._treats_images_apart:
            images = {name: x.flatten(0, 1).contiguous(memory_format=torch.channels_last) for name, x in own.items()}
            return {name: x.unflatten(0, (count, -1)) for name, x in self.evaluate(images, keep).items()}
        if count == 1 or not own:
            results = self.evaluate({name: x[0] for name, x in own.items()}, keep)
            return {name: x.expand(count, *x.shape) for name, x in results.items()}
        return torch.vmap(lambda sample: self.evaluate(sample, keep))(own)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        declared = self.network.inputs
        shapes, given = [list(tensor.shape) for tensor in declared], [list(x.shape) for x in inputs]

        def run(*batch: torch.Tensor) -> tuple[torch.Tensor, ...]:
            values = self.evaluate({tensor.name: x for tensor, x in zip(declared, batch, strict=True)})
            return tuple(values[tensor.name] for tensor in self.network.outputs)

        if given == shapes:
            outputs = run(*inputs)
        elif given and given[0] and given == [[given[0][0], *shape[1:]] for shape in shapes if shape[:1] == [1]]:
            # The graph's reshapes are written for one image, so it is mapped over the batch.
            outputs = tuple(y.flatten(0, min(1, y.ndim - 1)) for y in torch.vmap(run)(*(x[:, None] for x in inputs)))
        else:
            raise GraphfixError(f"the module takes inputs of shapes {shapes}, or batches of them, not {given}")
        return outputs[0] if len(outputs) == 1 else outputs

    def trained_network(self) -> Network:
        """A copy of the network, with the parameters as they now are."""
        own = {node.name: node for node in self.network.nodes}
        whole = self._fixed.whole
        nodes = [own.get(node.name, node) for node in whole.nodes]
        network = assemble(nodes, whole.inputs, whole.outputs, whole.provenance)
        for tensor in (tensor for node in network.nodes for tensor in node.inputs):
            values = self.constant(tensor.name) if tensor.name in self._attributes else None
            if isinstance(values, torch.nn.Parameter):
                if not values.isfinite().all():
                    raise GraphfixError(f"parameter {self._attributes[tensor.name]} holds NaN or infinity")
                tensor.values = values.detach().cpu().float().numpy().copy()
        return network


def takes_any_batch(node: Node) -> bool:
    tensors = [*variables(node), *node.outputs]
    if not all(map(is_feature_map, tensors)):
        return False
    if kind(node) not in (*IMAGE_BY_IMAGE, *ELEMENTWISE):
        return role(node) is Role.GATHERS
    return treats_images_apart(node) and (node.op != "Transpose" or node.attrs.get("perm", [1])[0] == 0)


def has_weights(node: Node) -> bool:
    """Whether the node is a layer to train. One that only copies values is exact as it is."""
    conv = Convolution.of(node)
    return not conv.only_copies if conv else kind(node) in MATRIX_PRODUCTS


def runnable_part(network: Network, head: Collection[str]) -> Network:
    """Less what torch cannot run at the end of the `head`, such as a non-maximum suppression."""
    missing: set[str] = set()
    kept = []
    for node in network.nodes:
        if node.name in head and (operator_for(node) is None or any(t.name in missing for t in variables(node))):
            missing.update(tensor.name for tensor in node.outputs)
        else:
            kept.append(node)
    return leading_part(network, kept) if missing else network


def leading_part(network: Network, nodes: Sequence[Node]) -> Network:
    """These nodes alone, still taking all the network's inputs in their order."""
    return assemble(nodes, network.inputs, network.extract(nodes).outputs, network.provenance)
