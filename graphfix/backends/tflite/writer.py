"""Translates an integer stage to int8 NHWC TFLite, operator by operator."""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graphfix.backends.tflite.graph import ACTIVATIONS, BILINEAR, RESIZE, Graph, Operator, Tensor
from graphfix.errors import GraphfixError
from graphfix.ir import nodes
from graphfix.ir.convolution import Convolution
from graphfix.ir.network import Network
from graphfix.ir.nodes import Node, axis_of, clip_bounds, split_operands
from graphfix.ir.resizes import sampling
from graphfix.ir.stage import runs_of
from graphfix.ir.windows import TO_NCHW, TO_NHWC, Window
from graphfix.quantize.qdq import constant_qparams
from graphfix.quantize.sharing import is_clipped_at_once, moves_zero_point
from graphfix.quantize.stage import IntegerStage, moved_amount

_ACTIVATION_NAMES = {bounds: name for name, bounds in ACTIVATIONS.items()}


def to_tflite(stage: IntegerStage) -> Graph:
    """Its inputs and outputs are the stage's, in order."""
    return _Writer(stage).write()


def nhwc_tensors(network: Network) -> set[str]:
    """Those that ONNX too has in NHWC: the outer side of each Transpose."""
    transposes = [node for node in network.nodes if node.op == "Transpose"]
    return {(node.inputs[0] if list(node.attrs["perm"]) == TO_NCHW else node.outputs[0]).name for node in transposes}


class _Writer:
    def __init__(self, stage: IntegerStage) -> None:
        self._stage, self._network = stage, stage.network
        self._operators: list[Operator] = []
        self._tensors: dict[str, Tensor] = {}
        self._fused: set[str] = set()
        self._runs = runs_of(stage.network)
        self._nhwc = nhwc_tensors(stage.network)

    def write(self) -> Graph:
        network = self._network
        inputs = [self._new(tensor) for tensor in network.inputs]
        for node in network.nodes:
            emit = getattr(self, f"_emit_{node.op}", None)
            if emit is None:
                raise GraphfixError(f"the target accepts node {node.name!r}, but {node.op} has no TFLite form")
            emit(node)
        outputs: list[Tensor] = []
        for tensor in network.outputs:
            result = self._tensors[tensor.name]
            if result in inputs or result in outputs:  # Each port needs a tensor of its own.
                source, result = result, self._new(tensor)
                self._operators.append(Operator("QUANTIZE", [source], [result]))
            outputs.append(result)
        return Graph(self._operators, inputs, outputs)

    def _new(self, tensor: nodes.Tensor) -> Tensor:
        shape = tensor.shape if tensor.name in self._nhwc else [tensor.shape[axis] for axis in TO_NHWC]
        self._tensors[tensor.name] = Tensor.computed(
            tensor.name, self._of_one_run(shape), self._stage.qparams[tensor.name]
        )
        return self._tensors[tensor.name]

    def _of_one_run(self, shape: Sequence[int]) -> list[int]:
        return [shape[0] // self._runs, *shape[1:]]

    def _emit(self, node: Node, code: str, inputs: list[Tensor], options: object = None) -> None:
        self._operators.append(Operator(code, inputs, [self._new(tensor) for tensor in node.outputs], options))

    def _source(self, node: Node) -> Tensor:
        return self._tensors[node.inputs[0].name]

    def _fused_activation(self, node: Node) -> int:
        result = node.outputs[0]
        if not is_clipped_at_once(self._network, result) or self._saturates(result.outputs[0]):
            return schema.ActivationFunctionType.NONE
        self._fused.add(result.name)
        return getattr(schema.ActivationFunctionType, _activation_name(result.outputs[0]))

    def _saturates(self, clip: Node) -> bool:
        """Whether quantizing to the clip's range already does the clipping."""
        bounds, params = clip_bounds(clip), self._stage.qparams[clip.outputs[0].name]
        assert bounds is not None
        slack = params.scale / 2
        return bounds not in _ACTIVATION_NAMES or (params.low > bounds[0] - slack and params.high < bounds[1] + slack)

    def _weight_operands(self, node: Node, order: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        name = node.outputs[0].name
        integer = self._stage.convolutions[name]
        weights = Tensor.constant(integer.steps.transpose(order), integer.scales, axis=order.index(0), name=name)
        return weights, Tensor.constant(integer.bias, integer.bias_scales)

    def _emit_Conv(self, node: Node) -> None:
        conv, window, source = Convolution.of(node), Window.of(node), self._source(node)
        assert conv is not None
        if window.tflite_padding is None:  # One PAD for each convolution: TVM leaves a shared one on the CPU.
            top, left, bottom, right = window.pads
            shape = (1, window.size[0] + top + bottom, window.size[1] + left + right, source.shape[3])
            padded = Tensor.computed(f"{node.outputs[0].name}/padded", shape, source.params)
            sides = Tensor.indices([[0, 0], [top, bottom], [left, right], [0, 0]])
            self._operators.append(Operator("PAD", [source, sides], [padded], schema.PadOptionsT()))
            source = padded
        fields = _window_fields(window) | {"fusedActivationFunction": self._fused_activation(node)}
        fields["dilationHFactor"], fields["dilationWFactor"] = window.dilations
        if conv.is_depthwise:
            options: object = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **fields)
            self._emit(node, "DEPTHWISE_CONV_2D", [source, *self._weight_operands(node, (1, 2, 3, 0))], options)
        else:
            options = schema.Conv2DOptionsT(**fields)
            self._emit(node, "CONV_2D", [source, *self._weight_operands(node, (0, 2, 3, 1))], options)

    def _emit_ConvTranspose(self, node: Node) -> None:
        """Never with a fused activation, which TVM's importer drops."""
        weights, bias = self._weight_operands(node, (0, 2, 3, 1))
        shape = Tensor.indices(self._of_one_run([node.outputs[0].shape[axis] for axis in TO_NHWC]))
        options = schema.TransposeConvOptionsT(**_window_fields(Window.of(node)))
        self._emit(node, "TRANSPOSE_CONV", [shape, weights, self._source(node), bias], options)

    def _emit_Relu(self, node: Node) -> None:
        source, result = node.inputs[0], node.outputs[0]
        same_params = self._stage.qparams[source.name] == self._stage.qparams[result.name]
        if source.name in self._fused or (same_params and self._saturates(node)):
            self._tensors[result.name] = self._source(node)
        elif self._saturates(node):
            self._emit(node, "QUANTIZE", [self._source(node)])
        else:
            self._emit(node, _activation_name(node), [self._source(node)])

    _emit_Clip = _emit_Relu

    def _emit_Add(self, node: Node) -> None:
        result, operands = node.outputs[0], split_operands(node)
        if operands is None:
            left, right = (self._tensors[tensor.name] for tensor in node.inputs)
        else:
            left = self._tensors[operands[0].name]
            if moves_zero_point(self._network, node):
                values = np.array([moved_amount(node, self._stage.qparams)], np.float32)
                if not values.any():
                    self._tensors[result.name] = left
                    return
            elif operands[1].size == 1:
                values = operands[1].reshape(1)
            else:
                values = np.broadcast_to(operands[1], self._of_one_run(result.shape)).transpose(TO_NHWC)
            right = _quantized(values)
        self._emit(node, "ADD", [left, right], schema.AddOptionsT(fusedActivationFunction=self._fused_activation(node)))

    def _emit_Resize(self, node: Node) -> None:
        """Nearest has both coordinate flags off, the one setting on which TVM and LiteRT agree."""
        inputs, form = [self._source(node), Tensor.indices(node.outputs[0].shape[2:])], sampling(node)
        if node.attrs.get("mode") == "linear":
            flags = {"alignCorners": form == "align_corners", "halfPixelCenters": form == "half_pixel"}
            self._emit(node, BILINEAR, inputs, schema.ResizeBilinearOptionsT(**flags))
        else:
            self._emit(node, RESIZE, inputs, schema.ResizeNearestNeighborOptionsT())

    def _emit_MaxPool(self, node: Node) -> None:
        window = Window.of(node)
        code = "MAX_POOL_2D" if node.op == "MaxPool" else "AVERAGE_POOL_2D"
        sides = {"filterHeight": window.kernel[0], "filterWidth": window.kernel[1]}
        self._emit(node, code, [self._source(node)], schema.Pool2DOptionsT(**sides, **_window_fields(window)))

    _emit_AveragePool = _emit_MaxPool

    def _emit_GlobalAveragePool(self, node: Node) -> None:
        self._emit(node, "MEAN", [self._source(node), Tensor.indices([1, 2])], schema.ReducerOptionsT(keepDims=True))

    def _emit_Concat(self, node: Node) -> None:
        inputs = [self._tensors[tensor.name] for tensor in node.inputs]
        self._emit(node, "CONCATENATION", inputs, schema.ConcatenationOptionsT(axis=TO_NCHW[axis_of(node)]))

    def _emit_Split(self, node: Node) -> None:
        sizes = [tensor.shape[axis_of(node)] for tensor in node.outputs]
        inputs = [self._source(node), Tensor.indices(sizes), Tensor.indices(TO_NCHW[axis_of(node)])]
        self._emit(node, "SPLIT_V", inputs, schema.SplitVOptionsT(numSplits=len(sizes)))

    def _emit_Reshape(self, node: Node) -> None:
        source, result = self._source(node), self._new(node.outputs[0])
        options = schema.ReshapeOptionsT(newShape=list(result.shape))
        self._operators.append(Operator("RESHAPE", [source, Tensor.indices(result.shape)], [result], options))

    def _emit_DepthToSpace(self, node: Node) -> None:
        options = schema.DepthToSpaceOptionsT(blockSize=node.attrs["blocksize"])
        self._emit(node, "DEPTH_TO_SPACE", [self._source(node)], options)

    def _emit_LeakyRelu(self, node: Node) -> None:
        options = schema.LeakyReluOptionsT(alpha=node.attrs.get("alpha", 0.01))
        self._emit(node, "LEAKY_RELU", [self._source(node)], options)

    def _emit_Sigmoid(self, node: Node) -> None:
        self._emit(node, "LOGISTIC", [self._source(node)])

    def _emit_HardSwish(self, node: Node) -> None:
        self._emit(node, "HARD_SWISH", [self._source(node)], schema.HardSwishOptionsT())

    def _emit_Mul(self, node: Node) -> None:
        """By now, a constant factor is one number."""
        if operands := split_operands(node):
            inputs = [self._tensors[operands[0].name], _quantized(operands[1].reshape(1))]
        else:
            inputs = [self._tensors[tensor.name] for tensor in node.inputs]
        self._emit(node, "MUL", inputs, schema.MulOptionsT())

    def _emit_Tanh(self, node: Node) -> None:
        self._emit(node, "TANH", [self._source(node)])

    def _emit_Identity(self, node: Node) -> None:
        self._emit(node, "QUANTIZE", [self._source(node)])

    def _emit_Transpose(self, node: Node) -> None:
        self._tensors[node.outputs[0].name] = self._source(node)


def _quantized(values: np.ndarray) -> Tensor:
    params = constant_qparams(values)
    return Tensor.constant(params.quantize(values), [params.scale], params.zero_point)


def _activation_name(clip: Node) -> str:
    bounds = clip_bounds(clip)
    assert bounds is not None
    return _ACTIVATION_NAMES[bounds]


def _window_fields(window: Window) -> dict[str, int]:
    return {
        "padding": getattr(schema.Padding, window.tflite_padding or "VALID"),
        "strideH": window.strides[0],
        "strideW": window.strides[1],
    }
