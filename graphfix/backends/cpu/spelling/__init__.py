"""Spells operators that a library lacks in those that it has."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from graphfix.backends.cpu.operators import has_fixed_shapes, what_is_lacking
from graphfix.backends.cpu.spelling import bodies, indexing, mended, recurrent, sequences, small, windows
from graphfix.ir.builder import Builder, Operand
from graphfix.ir.convert import node_proto
from graphfix.ir.network import Network, Provenance, downstream
from graphfix.ir.nodes import Node, Tensor, is_custom, kind, static_shape, variables
from graphfix.ir.pattern import Declined

Spelling = Callable[[Builder, Node], Tensor | Sequence[Tensor] | None]
"""None leaves the node as it is."""
FOR_FIXED_SHAPES: dict[str, Spelling] = {
    **recurrent.SPELLINGS,
    **windows.SPELLINGS,
    **indexing.SPELLINGS,
    **mended.SPELLINGS,
}
FOR_ANY_SHAPES: dict[str, Spelling] = {**small.SPELLINGS}
MOST_NODES = 20_000
"""For one of the source's. TVM takes minutes over so many."""


class Speller(Builder):
    """All that it builds, a library has. It raises `Declined` for the rest."""

    def __init__(self, provenance: Provenance, source: Node) -> None:
        super().__init__(Network(gs.Graph(), provenance), source)
        self._provenance = provenance

    def again(self, node: Node, inputs: Sequence[Tensor], original: onnx.NodeProto | None) -> list[Tensor]:
        """A network's node on other inputs. If it has subgraphs, `original` is the node as it was loaded."""
        if original is not None:
            scope = dict(zip((tensor.name for tensor in node.inputs), inputs, strict=True))
            results = bodies.control_flow(self, original, scope)
        elif is_custom(node):
            raise Declined("it is a custom operator")
        elif node.op in sequences.OPERATORS or any(map(sequences.is_sequence, inputs)):
            results = self.ops(node.op, inputs, len(node.outputs), node.attrs)
        else:
            outputs = [gs.Variable(self._provenance.unique("tensor"), t.dtype, t.shape) for t in node.outputs]
            outputs = [new if old.name else gs.Variable.empty() for old, new in zip(node.outputs, outputs, strict=True)]
            name = self._provenance.unique(node.name)
            results = self._spelt(gs.Node(node.op, name, dict(node.attrs), list(inputs), outputs, node.domain))
        for old, new in zip(node.outputs, results, strict=False):
            if old.name and not sequences.is_sequence(new) and static_shape(new) is None and old.shape is not None:
                new.shape = old.shape
        return results

    def ops(
        self, op_type: str, inputs: Sequence[Operand], output_count: int, attributes: dict[str, Any]
    ) -> list[Tensor]:
        operands = list(map(self._tensor, inputs))
        if op_type in sequences.OPERATORS or any(map(sequences.is_sequence, operands)):
            return [sequences.result_of(self, op_type, operands, attributes)]
        if len(self._made) > MOST_NODES:
            raise Declined(f"spelt out, it has more than {MOST_NODES:,} nodes")
        try:
            node = super().ops(op_type, operands, output_count, attributes)[0].inputs[0]
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise Declined(f"its {op_type} is not valid: {error}") from error
        return self._computed(node) or self._spelt(node)

    def _computed(self, node: Node) -> list[Tensor] | None:
        """Sizes are often worked out inside a body, and must be known by the node that takes them."""
        if node.op in ("Shape", "Size") and (shape := static_shape(node.inputs[0])) is not None:
            feeds = {node.inputs[0].name: np.broadcast_to(np.float32(0), shape)}
        elif node.inputs and not variables(node) and node.op != "ConstantOfShape":
            feeds = {tensor.name: tensor.values for tensor in node.inputs if tensor.name}
        else:
            return None
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(node_proto(node), opsets={"": self.opset})
        return [self.exactly(values) for values in evaluator.run(None, feeds)]

    def exactly(self, values: Any) -> Tensor:
        """A constant that keeps its type."""
        return gs.Constant(self._provenance.unique("constant"), np.asarray(values))

    def _spelt(self, node: Node) -> list[Tensor]:
        spell = FOR_ANY_SHAPES.get(kind(node)) or (FOR_FIXED_SHAPES.get(kind(node)) if has_fixed_shapes(node) else None)
        if spell and (results := spell(self, node)) is not None:
            return list(results) if isinstance(results, Sequence) else [results]
        if (lacking := what_is_lacking(node)) is None:
            return list(node.outputs)
        if (results := bodies.by_its_function(self, node)) is None:
            raise Declined(lacking)
        return results


def library_refusals(network: Network, nodes: Iterable[Node]) -> dict[str, str]:
    """Why a library could not have some of these nodes, given in order, by their names.

    After a refused node, one of unknown sizes is passed over, since they may be unknown only for that reason.
    """
    provenance, found, known = network.provenance.aside(), {}, dict[str, Tensor]()
    after: set[str] = set()
    for node in (node for node in nodes if node.name not in after or has_fixed_shapes(node)):
        original = provenance.control_flow.get(node.name)
        if original or what_is_lacking(node) or any(sequences.is_sequence(known.get(t.name)) for t in node.inputs):
            try:
                inputs = [known.get(tensor.name) or tensor.copy() for tensor in node.inputs]
                results = Speller(provenance, node).again(node, inputs, original)
                known.update((old.name, new) for old, new in zip(node.outputs, results, strict=False) if old.name)
            except Declined as reason:
                found[node.name] = str(reason)
                after.update(downstream([node]))
    return found
