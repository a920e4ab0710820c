"""Makes the nodes of a replacement, with names and shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper

from graphfix.ir.convert import node_proto, type_of
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, Tensor

Operand = Tensor | np.ndarray | float | Sequence[int] | None
_LARGEST_SHAPE_OPERAND = 1024
_SHAPED_BY_SHAPES = ("Conv", "ConvTranspose", "Add", "Mul", "Clip")
"""The values of their constants have no say in the shape of their output."""


class Builder:
    """Adds nodes that stand for `source`. They join the graph when an output replaces a tensor."""

    def __init__(self, network: Network, source: Node) -> None:
        self._network = network
        self._origin = network.provenance.origin(source)
        self._made: list[Node] = []

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> Tensor:
        """A standard operator with one output. Numbers and arrays become constants; None omits an input."""
        return self.ops(op_type, inputs, 1, attributes)[0]

    def ops(
        self, op_type: str, inputs: Sequence[Operand], output_count: int, attributes: dict[str, Any]
    ) -> list[Tensor]:
        """A standard operator with several outputs."""
        provenance = self._network.provenance
        name = provenance.unique(f"{self._origin}/{op_type}")
        provenance.origins[name] = self._origin
        operands = [self._tensor(value) for value in inputs]
        outputs = [gs.Variable(provenance.unique(f"{name}:{index}")) for index in range(output_count)]
        plain = {key: _as_stored(v) if isinstance(v, _NUMERIC) else v for key, v in attributes.items()}
        node = gs.Node(op_type, name, plain, operands, outputs)
        self._made.append(node)
        self._infer_types(node)
        return outputs

    def constant(self, values: np.ndarray | float | Sequence[int]) -> Tensor:
        """Floats are stored as float32."""
        array = np.asarray(values)
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        return gs.Constant(self._network.provenance.unique(f"{self._origin}/constant"), array)

    def split(self, tensor: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
        if len(sizes) == 1:
            return [tensor]
        return self.ops("Split", [tensor, list(sizes)], len(sizes), {"axis": axis})

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return tensors[0] if len(tensors) == 1 else self.op("Concat", *tensors, axis=axis)

    def stack(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.concat([self.op("Unsqueeze", tensor, [axis]) for tensor in tensors], axis)

    def unstack(self, tensor: Tensor, axis: int) -> list[Tensor]:
        return [self.op("Squeeze", part, [axis]) for part in self.split(tensor, axis, [1] * tensor.shape[axis])]

    def affine(self, tensor: Tensor, gain: np.ndarray | float = 1.0, offset: np.ndarray | float = 0.0) -> Tensor:
        """`gain * tensor + offset`, each one number or one a channel; a step that does nothing is left out."""
        for op_type, values, neutral in (("Mul", np.ravel(gain), 1.0), ("Add", np.ravel(offset), 0.0)):
            if np.any(values != neutral):
                uniform = np.all(values == values[0])
                tensor = self.op(op_type, tensor, float(values[0]) if uniform else values.reshape(1, -1, 1, 1))
        return tensor

    def reduce(self, op_type: str, tensor: Tensor, axes: Sequence[int], keepdims: int = 1) -> Tensor:
        """In the spelling of the model's opset."""
        if op_type == "ReduceSum" or self.opset >= 18:
            return self.op(op_type, tensor, list(axes), keepdims=keepdims)
        return self.op(op_type, tensor, axes=list(axes), keepdims=keepdims)

    @property
    def opset(self) -> int:
        imports = self._network.provenance.header.opset_import
        return next(entry.version for entry in imports if entry.domain in ("", "ai.onnx"))

    def like(self, node: Node, *inputs: Operand) -> list[Tensor]:
        """The same operator on other inputs."""
        return self.ops(node.op, inputs, len(node.outputs), dict(node.attrs))

    def _discard_unused(self) -> None:
        self._network.drop_unused(self._made)

    def _tensor(self, value: Operand) -> Tensor:
        if value is None:
            return gs.Variable.empty()
        return value if isinstance(value, gs.Tensor) else self.constant(value)

    def _infer_types(self, node: Node) -> None:
        present = [tensor for tensor in node.inputs if tensor.name]
        if any(tensor.dtype is None for tensor in present):
            return
        opset = self.opset
        read = [] if node.op in _SHAPED_BY_SHAPES else [t for t in present if isinstance(t, gs.Constant)]
        small = {t.name: t.values for t in read if t.values.ndim <= 1 and t.values.size <= _LARGEST_SHAPE_OPERAND}
        # Passes make the same few nodes over and over, and asking ONNX costs far more than making one.
        operands = [
            (t.dtype and np.dtype(t.dtype).num, t.shape, small[t.name].tobytes() if t.name in small else None)
            for t in node.inputs
        ]
        question = repr((node.op, opset, node.attrs, operands, len(node.outputs)))
        answers = self._network.provenance.inferred
        if question not in answers:
            answers[question] = _ask_onnx(node, opset, small)
        for output, (dtype, shape) in zip(node.outputs, answers[question], strict=True):
            output.dtype, output.shape = dtype, None if shape is None else list(shape)


def _ask_onnx(node: Node, opset: int, values: dict[str, np.ndarray]) -> list[tuple[Any, Any]]:
    """The type and shape of each output, or None for what cannot be inferred."""
    types = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op, opset),
        node_proto(node),
        {t.name: type_of(t) for t in node.inputs if t.name},
        {name: numpy_helper.from_array(array, name) for name, array in values.items()},
    )
    answers: list[tuple[Any, Any]] = []
    for output in node.outputs:
        dtype = shape = None
        if output.name in types:
            inferred = types[output.name].tensor_type
            dtype = helper.tensor_dtype_to_np_dtype(inferred.elem_type)
            if inferred.HasField("shape"):
                shape = [d.dim_value if d.HasField("dim_value") else None for d in inferred.shape.dim]
        answers.append((dtype, shape))
    return answers


_NUMERIC = (float, tuple, list, np.ndarray, np.generic)


def _as_stored(numbers: Any) -> Any:
    """ONNX has float32 attributes, and a network must be the same after it has been saved."""
    array = np.asarray(numbers)
    return (array.astype(np.float32) if array.dtype.kind == "f" else array).tolist()
