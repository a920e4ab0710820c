"""The steps that a TFLite stage asks of the NPU, and the labels that each must read."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphfix.backends.ethos_n.kernels import rescale_factors
from graphfix.backends.ethos_n.read_back.errors import Miscompiled
from graphfix.backends.ethos_n.read_back.labels import FIRST_COMPUTED, Shape, counted_from, interleaved, of_constants
from graphfix.backends.ethos_n.read_back.steps import FULL_RANGE, Clamp, Mce, Ple, Step, differences, ple_step
from graphfix.backends.tflite.graph import ACTIVATIONS, BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph, Operator, Tensor

_WIDEST_UPSAMPLING_KERNEL = 7
_UPSAMPLING = {RESIZE: "NEAREST_NEIGHBOUR", BILINEAR: "BILINEAR"}
_KERNELS = {"MUL": "MULTIPLICATION", "LEAKY_RELU": "LEAKY_RELU", "LOGISTIC": "SIGMOID", "TANH": "SIGMOID"}

_Digest = tuple[tuple[Shape, int], ...]
_Lookup = Callable[[Step, Sequence[np.ndarray], Shape], np.ndarray]


@dataclass(frozen=True)
class _Meant:
    step: Step
    shape: Shape
    first_label: int
    origin: Operator


def _digest(*inputs: np.ndarray) -> _Digest:
    return tuple((labels.shape, zlib.crc32(np.ascontiguousarray(labels).data)) for labels in inputs)


def _copying(source: Tensor, result: Tensor, upsample: str = "OFF") -> Mce:
    ones = np.ones(result.shape[3], np.int32)
    gains, zero_points = ones * source.params.scale / result.params.scale, ones * result.zero_point
    return Mce(
        "depthwise", 1, (0, 0), upsample, source.zero_point, ones.reshape(-1, 1, 1, 1), 0 * ones, gains, zero_points
    )


def _convolved(step: Mce, bounds: Shape, labels: np.ndarray, shape: Shape, lookup: _Lookup) -> np.ndarray:
    """A filter of zeros gives a constant, and one that picks a channel moves it. Only the others are a step."""
    is_live = step.weights.any(axis=(1, 2, 3)) | (step.bias != 0)
    inputs = len(is_live) if step.operation == "depthwise" else step.weights.shape[3]
    if (labels.shape[3], shape[3]) != (inputs, len(is_live)):
        raise Miscompiled(f"filters of {step.weights.shape} turn {labels.shape} into {shape}")
    constants = np.broadcast_to(of_constants(step.output_zero_point.clip(bounds[0], bounds[1])), shape)
    if not is_live.any():
        return constants
    step, labels = step.essence(is_live, labels, shape[1:3])
    if not step.only_picks_channels or labels.shape[:3] != shape[:3]:
        labels = lookup(step, [labels], (*shape[:3], len(step.weights)))
    elif step.operation == "dense":
        labels = labels[..., step.weights.argmax(axis=3).ravel()]
    if bounds != FULL_RANGE and not step.stays_within(bounds):
        labels = lookup(Clamp(bounds), [labels], labels.shape)
    if is_live.all():
        return labels
    result = constants.copy()
    result[..., is_live] = labels
    return result


class Meaning:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._next_label = graph, FIRST_COMPUTED
        self._by_inputs: dict[tuple[type, _Digest], list[_Meant]] = {}
        self._matched: set[int] = set()
        self._labels = {tensor: self._fresh(tensor.shape) for tensor in graph.inputs}
        self.inputs = list(self._labels.values())
        for operator in graph.operators:
            self._origin = operator
            self._add(operator)
        self._outputs = [self._labels[tensor] for tensor in graph.outputs]
        self.shapes = {meant.shape for group in self._by_inputs.values() for meant in group}
        """Of the steps' results."""
        self.last_matched = graph.operators[0].outputs[0].name
        """The tensor that the replay has got to."""
        del self._labels

    def run_mce(self, step: Mce, bounds: Shape, labels: np.ndarray, shape: Shape) -> np.ndarray:
        """The labels of a compiled pass's result. Raises if no operator of the stage asks for that pass."""
        return _convolved(step, bounds, labels, shape, self._match)

    def run_ple(self, step: Ple, inputs: Sequence[np.ndarray], shape: Shape, banks: int) -> np.ndarray:
        if step.kernel not in ("PASSTHROUGH", "INTERLEAVE_2X2_2_2"):
            return self._match(step, inputs, shape)
        moved = inputs[0] if step.kernel == "PASSTHROUGH" else interleaved(inputs[0], banks)
        if moved.shape != shape:
            raise Miscompiled(f"a result of {moved.shape} is written as {shape}")
        return moved

    def check_outputs(self, ports: Sequence[int], read: Callable[[int, Shape], np.ndarray]) -> None:
        """`read` gives the labels in a compiled output, by its place, as a tensor of some shape."""
        if sorted(ports) != list(range(len(self._outputs))):
            raise Miscompiled(f"the compiled outputs are the stage's {ports}")
        for place, port in enumerate(ports):
            if not np.array_equal(read(place, self._outputs[port].shape), self._outputs[port]):
                raise Miscompiled(f"output {port} holds the wrong values", self._graph.outputs[port].name)

    def _match(self, step: Step, inputs: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
        def faults(meant: _Meant) -> list[str]:
            return differences(step, meant.step) + (
                [] if shape == meant.shape else [f"shape {shape}, not {meant.shape}"]
            )

        readers = self._by_inputs.get((type(step), _digest(*inputs)), [])
        if meant := next((each for each in readers if not faults(each)), None):
            self._matched.add(meant.first_label)
            self.last_matched = meant.origin.outputs[0].name
            return counted_from(meant.first_label, shape)
        steps = [each for (kind, _), group in self._by_inputs.items() if kind is type(step) for each in group]
        candidates = [*readers, *(each for each in steps if each.first_label not in self._matched)]
        if not candidates:
            raise Miscompiled(f"no layer asks for the pass {'of the MAC engine' if isinstance(step, Mce) else step}")
        meant = min(candidates, key=lambda each: len(faults(each)) + (each not in readers))
        name = meant.origin.outputs[0].name
        problem = f"is compiled with {'; '.join(faults(meant))}" if meant in readers else "reads the wrong values"
        raise Miscompiled(f"{meant.origin.code} for {name} {problem}", name)

    def _fresh(self, shape: Shape) -> np.ndarray:
        self._next_label += math.prod(shape)
        return counted_from(self._next_label - math.prod(shape), shape)

    def _expect(self, step: Step, inputs: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
        """Steps that cannot be told apart get the same labels."""
        known = self._by_inputs.setdefault((type(step), _digest(*inputs)), [])
        for meant in known:
            if meant.shape == shape and not differences(step, meant.step):
                return counted_from(meant.first_label, shape)
        known.append(_Meant(step, shape, self._next_label, self._origin))
        return self._fresh(shape)

    def _expect_mce(self, step: Mce, labels: np.ndarray, shape: Shape, bounds: Shape = FULL_RANGE) -> np.ndarray:
        return _convolved(step, bounds, labels, shape, self._expect)

    def _clamp(self, labels: np.ndarray, bounds: Shape) -> np.ndarray:
        return labels if bounds == FULL_RANGE else self._expect(Clamp(bounds), [labels], labels.shape)

    def _of(self, tensor: Tensor) -> np.ndarray:
        return of_constants(tensor.values) if tensor.is_constant else self._labels[tensor]

    def _add(self, operator: Operator) -> None:
        if operator.code == "PAD":
            return
        source, result = self._graph.image_of(operator), operator.outputs[0]
        labels = self._labels[source]
        if operator.code == "SPLIT_V":
            ends = np.cumsum([part.shape[operator.axis] for part in operator.outputs])
            self._labels.update(zip(operator.outputs, np.split(labels, ends[:-1], operator.axis), strict=True))
        elif operator.code in CONVOLUTIONS:
            self._labels[result] = self._convolve(operator, source, labels)
        elif operator.code in (*ACTIVATIONS, "QUANTIZE"):
            labels = self._clamp(labels, operator.clamp(source.params))
            self._labels[result] = self._expect_mce(_copying(source, result), labels, result.shape)
        else:
            self._labels[result] = self._clamp(self._compute(operator, source, labels), operator.clamp(result.params))

    def _compute(self, operator: Operator, source: Tensor, labels: np.ndarray) -> np.ndarray:
        code, result = operator.code, operator.outputs[0]
        if code == "CONCATENATION":
            return np.concatenate(list(map(self._of, operator.inputs)), operator.axis)
        if code == "RESHAPE" or operator.moves_zero_point:
            return labels.reshape(result.shape)
        if code in POOLS:
            return self._pool(operator, labels)
        if code == "MEAN":
            return self._expect(Ple("MEAN_XY_{}X{}".format(*source.shape[1:3])), [labels], result.shape)
        if code in _UPSAMPLING:
            return self._expect_mce(_copying(source, result, _UPSAMPLING[code]), labels, result.shape)
        if code == "DEPTH_TO_SPACE":  # A deconvolution that picks a channel for each phase.
            picks = np.eye(source.shape[3], dtype=np.int8).reshape(2, 2, result.shape[3], -1).transpose(2, 0, 1, 3)
            step = _copying(source, result, "TRANSPOSE")
            step = replace(
                step, operation="dense", pad=(1, 1), weights=2 * picks[:, ::-1, ::-1], multiplier=step.multiplier / 2
            )
            return self._expect_mce(step, labels, result.shape)
        is_plain = all(tensor.params == result.params for tensor in operator.inputs)
        kernel = _KERNELS.get(code, "ADDITION" if is_plain else "ADDITION_RESCALE")
        zero_points = [tensor.zero_point for tensor in operator.inputs]
        ple = ple_step(kernel, zero_points, result.zero_point, rescale_factors(operator))
        return self._expect(ple, list(map(self._of, operator.inputs)), result.shape)

    def _convolve(self, operator: Operator, source: Tensor, labels: np.ndarray) -> np.ndarray:
        result, window, weights = operator.outputs[0], self._graph.window(operator), operator.weights
        is_depthwise, filters = operator.code == "DEPTHWISE_CONV_2D", result.shape[3]
        step = Mce(
            operation="depthwise" if is_depthwise else "dense",
            stride=window.strides[0],
            pad=window.pads[:2],
            upsample="OFF",
            input_zero_point=source.zero_point,
            weights=(weights.values.swapaxes(0, 3) if is_depthwise else weights.values).astype(np.int16),
            bias=operator.bias.values,
            multiplier=np.broadcast_to(source.scales * weights.scales / result.scales, filters),
            output_zero_point=np.full(filters, result.zero_point),
        )
        if operator.code == "TRANSPOSE_CONV":  # Zeros between the pixels, then a convolution with the flipped kernel.
            pad = tuple(window.kernel[axis] - 1 - window.pads[axis] for axis in (0, 1))
            step = replace(step, stride=1, pad=pad, weights=step.weights[:, ::-1, ::-1])
            if max(window.kernel) > _WIDEST_UPSAMPLING_KERNEL:
                doubled = (1, 2 * source.shape[1], 2 * source.shape[2], source.shape[3])
                labels = self._expect_mce(_copying(source, source, "TRANSPOSE"), labels, doubled)
            else:
                step = replace(step, upsample="TRANSPOSE")
        return self._expect_mce(step, labels, result.shape, operator.clamp(result.params))

    def _pool(self, operator: Operator, labels: np.ndarray) -> np.ndarray:
        window, shape = self._graph.window(operator), operator.outputs[0].shape
        if operator.code == "AVERAGE_POOL_2D":
            is_mean = window.kernel == window.size and not any(window.pads)
            kernel = "MEAN_XY_{}X{}".format(*window.size) if is_mean else "AVGPOOL_3X3_1_1_UDMA"
            return self._expect(Ple(kernel), [labels], shape)
        if window.strides == (2, 2):
            parity = "ODD" if window.size[0] % 2 else "EVEN"
            kernels = {(1, 1): "DOWNSAMPLE_2X2", (2, 2): "MAXPOOL_2X2_2_2", (3, 3): f"MAXPOOL_3X3_2_2_{parity}"}
            return self._expect(Ple(kernels[window.kernel]), [labels], shape)
        for axis, direction, after in ((1, "x", (1, labels.shape[1], *shape[2:])), (0, "y", shape)):
            if window.kernel[axis] > 1:
                step = Ple("MAXPOOL1D", window=(direction, window.kernel[axis], window.pads[axis]))
                labels = self._expect(step, [labels], after)
        return labels
