"""Writes an integer stage as int8 NHWC TFLite, avoiding the forms that TVM gets wrong. Vela takes the same ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.tflite_file import TfliteFile
from graphfix.errors import GraphfixError
from graphfix.ir.filters import Filter
from graphfix.ir.nodes import Node, Tensor, axis_of, clip_bounds, consumers, split_operands
from graphfix.ir.resizes import sampling
from graphfix.ir.scales import Grid
from graphfix.ir.windows import TO_NCHW, TO_NHWC, Window
from graphfix.quantize.qdq import constant_grid
from graphfix.quantize.sharing import is_clipped_at_once, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount

_ACTIVATIONS = {(0.0, math.inf): "RELU", (0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1"}
_STATES_ITS_GRID = ("Conv", "ConvTranspose", "Add", "LeakyRelu", "Sigmoid", "Tanh", "Identity")
"""TVM reads a tensor's scale from such a reader. With any other, it assumes scale 1 and zero point 0."""


@dataclass(frozen=True)
class Port:
    """An input or output of the TFLite file. `tensor` is None for a part of a Split that nothing reads."""

    tensor: str | None
    shape: tuple[int, ...]
    """In the file, so NHWC."""
    layout: str
    """Of the ONNX tensor."""
    grid: Grid


@dataclass(frozen=True)
class Tflite:
    content: bytes
    inputs: list[Port]
    outputs: list[Port]


def write_tflite(stage: IntegerStage) -> Tflite:
    return _Writer(stage).write()


class _Writer:
    def __init__(self, stage: IntegerStage) -> None:
        self._stage, self._network, self._file = stage, stage.network, TfliteFile()
        self._index: dict[str, int] = {}
        self._fused: set[str] = set()
        transposes = [node for node in self._network.nodes if node.op == "Transpose"]
        self._nhwc = {
            (node.inputs[0] if list(node.attrs["perm"]) == TO_NCHW else node.outputs[0]).name for node in transposes
        }

    def write(self) -> Tflite:
        network = self._network
        inputs = [self._input(tensor) for tensor in network.inputs]
        for node in network.nodes:
            emit = getattr(self, f"_emit_{node.op}", None)
            if emit is None:
                raise GraphfixError(f"the target accepts node {node.name!r}, but {node.op} has no TFLite form")
            emit(node)
        # TVM crashes on a Split with an unread part, so those are outputs too.
        unread = [t for node in network.nodes for t in node.outputs if t.name and not network.is_used(t)]
        outputs: list[int] = []
        for tensor in [*network.outputs, *unread]:
            index = self._index[tensor.name]
            outputs.append(self._copy(index, tensor) if index in (*outputs, *inputs) else index)
        return Tflite(
            self._file.finish(inputs, outputs),
            [self._port(tensor, tensor.name) for tensor in network.inputs],
            [self._port(tensor, tensor.name) for tensor in network.outputs] + [self._port(t, None) for t in unread],
        )

    def _port(self, tensor: Tensor, name: str | None) -> Port:
        layout = "NHWC" if tensor.name in self._nhwc else "NCHW"
        return Port(name, self._shape(tensor), layout, self._stage.grids[tensor.name])

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(tensor.shape) if tensor.name in self._nhwc else tuple(tensor.shape[axis] for axis in TO_NHWC)

    def _new(self, tensor: Tensor) -> int:
        index = self._file.activation(tensor.name, self._shape(tensor), self._stage.grids[tensor.name])
        self._index[tensor.name] = index
        return index

    def _copy(self, index: int, like: Tensor) -> int:
        """A QUANTIZE that changes nothing, but tells TVM the grid and makes a tensor of its own."""
        copy = self._file.activation(like.name, self._shape(like), self._stage.grids[like.name])
        self._file.operator("QUANTIZE", [index], [copy])
        return copy

    def _input(self, tensor: Tensor) -> int:
        index = self._new(tensor)
        readers = consumers(tensor)
        while len(readers) == 1 and readers[0].op in ("Transpose", "Reshape"):  # TVM looks through these.
            readers = consumers(readers[0].outputs[0])
        # With several readers, TVM would also make several NPU functions.
        if len(readers) != 1 or readers[0].op not in _STATES_ITS_GRID:
            self._index[tensor.name] = self._copy(index, tensor)
        return index

    def _simple(self, node: Node, code: str, options: str | None = None, *extra: int, **fields: object) -> None:
        source = self._index[node.inputs[0].name]
        self._file.operator(code, [source, *extra], [self._new(node.outputs[0])], options, **fields)

    def _fused_activation(self, node: Node) -> int:
        result = node.outputs[0]
        name = (
            _ACTIVATIONS.get(clip_bounds(result.outputs[0]) or (0, 0))
            if is_clipped_at_once(self._network, result)
            else None
        )
        if name is None or self._saturates(result.outputs[0]):
            return schema.ActivationFunctionType.NONE
        self._fused.add(result.name)
        return getattr(schema.ActivationFunctionType, name)

    def _saturates(self, clip: Node) -> bool:
        """Whether rounding onto the clip's grid already does the clipping."""
        bounds, grid = clip_bounds(clip), self._stage.grids[clip.outputs[0].name]
        assert bounds is not None
        slack = grid.scale / 2
        return bounds not in _ACTIVATIONS or (grid.low > bounds[0] - slack and grid.high < bounds[1] + slack)

    def _filter_operands(self, node: Node, order: tuple[int, ...]) -> tuple[int, int]:
        integer = self._stage.filters[node.outputs[0].name]
        weights = self._file.constant(integer.steps.transpose(order), integer.scales, axis=order.index(0))
        return weights, self._file.constant(integer.bias, integer.bias_scales)

    def _emit_Conv(self, node: Node) -> None:
        conv, window, image = Filter.of(node), Window.of(node), node.inputs[0]
        assert conv is not None
        source = self._index[image.name]
        if window.tflite_padding is None:  # One PAD for each convolution: TVM leaves a shared one on the CPU.
            top, left, bottom, right = window.pads
            shape = (1, window.size[0] + top + bottom, window.size[1] + left + right, image.shape[1])
            padded = self._file.activation(image.name, shape, self._stage.grids[image.name])
            sides = self._file.indices([[0, 0], [top, bottom], [left, right], [0, 0]])
            self._file.operator("PAD", [source, sides], [padded], "Pad")
            source = padded
        code, options, order, extra = (
            ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 2, 3, 0), {"depthMultiplier": 1})
            if conv.is_depthwise
            else ("CONV_2D", "Conv2D", (0, 2, 3, 1), {})
        )
        self._file.operator(
            code,
            [source, *self._filter_operands(node, order)],
            [self._new(node.outputs[0])],
            options,
            **_window_fields(window),
            **extra,
            dilationHFactor=window.dilations[0],
            dilationWFactor=window.dilations[1],
            fusedActivationFunction=self._fused_activation(node),
        )

    def _emit_ConvTranspose(self, node: Node) -> None:
        """Never with a fused activation, which TVM's importer drops."""
        weights, bias = self._filter_operands(node, (0, 2, 3, 1))
        inputs = [
            self._file.indices(self._shape(node.outputs[0])),
            weights,
            self._index[node.inputs[0].name],
            bias,
        ]
        fields = _window_fields(Window.of(node))
        self._file.operator("TRANSPOSE_CONV", inputs, [self._new(node.outputs[0])], "TransposeConv", **fields)

    def _emit_Relu(self, node: Node) -> None:
        source, result = node.inputs[0], node.outputs[0]
        same_grid = self._stage.grids[source.name] == self._stage.grids[result.name]
        if source.name in self._fused or (same_grid and self._saturates(node)):
            self._index[result.name] = self._index[source.name]
        elif self._saturates(node):
            self._simple(node, "QUANTIZE")
        else:
            self._simple(node, _ACTIVATIONS[clip_bounds(node) or (0, 0)])

    _emit_Clip = _emit_Relu

    def _emit_Add(self, node: Node) -> None:
        result, operands = node.outputs[0], split_operands(node)
        if operands is None:
            left, right = (self._index[tensor.name] for tensor in node.inputs)
            if left == right:  # TVM fails on ADD(x, x).
                right = self._copy(left, node.inputs[0])
        else:
            left = self._index[operands[0].name]
            if moves_zero_point(self._network, node):
                values = np.array([moved_amount(node, self._stage.grids)], np.float32)
                if not values.any():
                    self._index[result.name] = left
                    return
            else:
                values = np.broadcast_to(operands[1], result.shape).transpose(TO_NHWC)
            grid = constant_grid(values)
            right = self._file.constant(grid.quantize(values), [grid.scale], grid.zero_point)
        activation = self._fused_activation(node)
        self._file.operator("ADD", [left, right], [self._new(result)], "Add", fusedActivationFunction=activation)

    def _emit_Resize(self, node: Node) -> None:
        """Nearest has both coordinate flags off, the one setting on which TVM and LiteRT agree."""
        result = node.outputs[0]
        size, form = self._file.indices(result.shape[2:]), sampling(node)
        if node.attrs.get("mode") == "linear":
            flags = {"alignCorners": form == "align_corners", "halfPixelCenters": form == "half_pixel"}
            self._simple(node, "RESIZE_BILINEAR", "ResizeBilinear", size, **flags)
            return
        self._simple(node, "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", size)
        # The NPU rescales in a resize, to whatever grid TVM found on its output.
        if self._network.is_output(result) or any(r.op not in (*_STATES_ITS_GRID, "Concat") for r in consumers(result)):
            self._index[result.name] = self._copy(self._index[result.name], result)

    def _emit_MaxPool(self, node: Node) -> None:
        window = Window.of(node)
        code = "MAX_POOL_2D" if node.op == "MaxPool" else "AVERAGE_POOL_2D"
        sides = {"filterHeight": window.kernel[0], "filterWidth": window.kernel[1]}
        self._simple(node, code, "Pool2D", **sides, **_window_fields(window))

    _emit_AveragePool = _emit_MaxPool

    def _emit_GlobalAveragePool(self, node: Node) -> None:
        self._simple(node, "MEAN", "Reducer", self._file.indices([1, 2]), keepDims=True)

    def _emit_Concat(self, node: Node) -> None:
        inputs = [self._index[tensor.name] for tensor in node.inputs]
        axis = TO_NCHW[axis_of(node)]
        self._file.operator("CONCATENATION", inputs, [self._new(node.outputs[0])], "Concatenation", axis=axis)

    def _emit_Split(self, node: Node) -> None:
        sizes = [tensor.shape[axis_of(node)] for tensor in node.outputs]
        inputs = [
            self._index[node.inputs[0].name],
            self._file.indices(sizes),
            self._file.indices(TO_NCHW[axis_of(node)]),
        ]
        self._file.operator("SPLIT_V", inputs, [self._new(t) for t in node.outputs], "SplitV", numSplits=len(sizes))

    def _emit_Reshape(self, node: Node) -> None:
        shape = self._shape(node.outputs[0])
        self._simple(node, "RESHAPE", "Reshape", self._file.indices(shape), newShape=list(shape))

    def _emit_DepthToSpace(self, node: Node) -> None:
        self._simple(node, "DEPTH_TO_SPACE", "DepthToSpace", blockSize=node.attrs["blocksize"])

    def _emit_LeakyRelu(self, node: Node) -> None:
        self._simple(node, "LEAKY_RELU", "LeakyRelu", alpha=node.attrs.get("alpha", 0.01))

    def _emit_Sigmoid(self, node: Node) -> None:
        self._simple(node, "LOGISTIC")

    def _emit_HardSwish(self, node: Node) -> None:
        self._simple(node, "HARD_SWISH", "HardSwish")

    def _emit_Mul(self, node: Node) -> None:
        """Of two tensors: by now a constant factor is a convolution."""
        self._simple(node, "MUL", "Mul", self._index[node.inputs[1].name])

    def _emit_Tanh(self, node: Node) -> None:
        self._simple(node, "TANH")

    def _emit_Identity(self, node: Node) -> None:
        self._simple(node, "QUANTIZE")

    def _emit_Transpose(self, node: Node) -> None:
        self._index[node.outputs[0].name] = self._index[node.inputs[0].name]


def _window_fields(window: Window) -> dict[str, int]:
    return {
        "padding": getattr(schema.Padding, window.tflite_padding or "VALID"),
        "strideH": window.strides[0],
        "strideW": window.strides[1],
    }
