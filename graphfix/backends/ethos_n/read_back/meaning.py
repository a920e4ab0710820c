"""The steps that a TFLite stage asks of the NPU, and the labels that each must read."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphfix.backends.base import StageError
from graphfix.backends.ethos_n.read_back.steps import FULL_RANGE, Clamp, Mce, Ple, Shape, Step, differences, ple_step
from graphfix.backends.tflite.graph import ACTIVATIONS, BILINEAR, CONVOLUTIONS, POOLS, RESIZE, Graph, Operator, Tensor

UNWRITTEN = 0
_WIDEST_UPSAMPLING_KERNEL = 7
_SIGMOID_UNIT = math.log2(math.e) * 256
_UPSAMPLING = {RESIZE: "NEAREST_NEIGHBOUR", BILINEAR: "BILINEAR"}

_Digest = tuple[tuple[Shape, bytes], ...]


class Unreadable(Exception):
    """The library's output is not in the form that Arm's own writes, so nothing could be compared."""


@contextmanager
def parsing() -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, ValueError, StopIteration, struct.error) as error:
        raise Unreadable from error


class Miscompiled(StageError):
    """The compiled network is not the stage."""


@dataclass(frozen=True)
class _Meant:
    step: Step
    shape: Shape
    first_label: int
    origin: Operator


def _digest(*inputs: np.ndarray) -> _Digest:
    return tuple((labels.shape, hashlib.sha1(np.ascontiguousarray(labels).data).digest()) for labels in inputs)


def _labels(first: int, shape: Shape) -> np.ndarray:
    return np.arange(first, first + math.prod(shape), dtype=np.uint32).reshape(shape)


def _copying(source: Tensor, result: Tensor, **fields: Any) -> Mce:
    """The compiler copies with weights of 2 at a scale of 1/2."""
    step = Mce("depthwise", "uint8", (1, 1), (1, 1), (0, 0), "OFF", source.zero_point, result.zero_point, 0, 0.0)
    return replace(step, multiplier=source.params.scale / result.params.scale / 2, **fields)


class Meaning:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._next_label = graph, UNWRITTEN + 1
        self._by_inputs: dict[tuple[type, _Digest], list[_Meant]] = {}
        self._interleaved: dict[_Digest, np.ndarray] = {}
        self._matched: set[int] = set()
        self.constants: dict[bytes, np.ndarray] = {}
        self._labels = {tensor: self._fresh(tensor.shape) for tensor in graph.inputs}
        self.inputs = list(self._labels.values())
        for operator in graph.operators:
            self._origin = operator
            self._add(operator)
        self.outputs = [self._labels[tensor] for tensor in graph.outputs]
        self.output_names = [tensor.name for tensor in graph.outputs]
        self.last_matched = graph.operators[0].outputs[0].name
        """The tensor that the replay has got to."""
        del self._labels

    def run_mce(
        self, step: Mce, bounds: Shape, labels: np.ndarray, shape: Shape, *, is_winograd: bool = False
    ) -> np.ndarray:
        """The labels of a compiled pass's result. Raises if no operator of the stage asks for that pass."""
        if step.stride != (1, 1):
            labels = self._interleaved.get(_digest(labels), labels[:, :0])
        is_copy = step.weights == "uint8" and step.upsample == "OFF" and step.multiplier == 0.5
        if not is_copy or step.input_zero_point != step.output_zero_point:
            labels = self._match(step, [labels], shape, is_winograd=is_winograd)
        return labels if bounds == FULL_RANGE else self._match(Clamp(bounds), [labels], labels.shape)

    def run_ple(self, step: Ple, inputs: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
        if step.kernel == "PASSTHROUGH":
            return inputs[0]
        if step.kernel == "INTERLEAVE_2X2_2_2":  # It lays an image out for a strided convolution.
            result = self._fresh(shape)
            self._interleaved[_digest(result)] = inputs[0]
            return result
        return self._match(step, inputs, shape)

    def _match(
        self, step: Step, inputs: Sequence[np.ndarray], shape: Shape, *, is_winograd: bool = False
    ) -> np.ndarray:
        def faults(meant: _Meant) -> list[str]:
            wanted = meant.step
            if is_winograd and isinstance(wanted, Mce):  # It works in pieces of 3.
                wanted = replace(wanted, kernel=tuple(n if n == 1 else -(-n // 3) * 3 for n in wanted.kernel))
            return differences(step, wanted) + ([] if shape == meant.shape else [f"shape {shape}, not {meant.shape}"])

        readers = self._by_inputs.get((type(step), _digest(*inputs)), [])
        if meant := next((each for each in readers if not faults(each)), None):
            self._matched.add(meant.first_label)
            self.last_matched = meant.origin.outputs[0].name
            return _labels(meant.first_label, shape)
        steps = [each for (kind, _), group in self._by_inputs.items() if kind is type(step) for each in group]
        candidates = [*readers, *(each for each in steps if each.first_label not in self._matched)]
        if not candidates:
            raise Miscompiled(f"no layer asks for the pass {step}")
        meant = min(candidates, key=lambda each: len(faults(each)) + (each not in readers))
        name = meant.origin.outputs[0].name
        problem = f"is compiled with {'; '.join(faults(meant))}" if meant in readers else "reads the wrong values"
        raise Miscompiled(f"{meant.origin.code} for {name} {problem}", name)

    def _fresh(self, shape: Shape) -> np.ndarray:
        self._next_label += math.prod(shape)
        return _labels(self._next_label - math.prod(shape), shape)

    def _expect(self, step: Step, inputs: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
        """Steps that cannot be told apart get the same labels."""
        known = self._by_inputs.setdefault((type(step), _digest(*inputs)), [])
        for meant in known:
            if meant.shape == shape and not differences(step, meant.step):
                return _labels(meant.first_label, shape)
        known.append(_Meant(step, shape, self._next_label, self._origin))
        return self._fresh(shape)

    def _clamp(self, labels: np.ndarray, bounds: Shape) -> np.ndarray:
        return labels if bounds == FULL_RANGE else self._expect(Clamp(bounds), [labels], labels.shape)

    def _of(self, tensor: Tensor) -> np.ndarray:
        if tensor.is_constant and tensor.values.tobytes() not in self.constants:
            self.constants[tensor.values.tobytes()] = self._fresh(tensor.shape)
        if tensor.is_constant:
            return self.constants[tensor.values.tobytes()].reshape(tensor.shape)
        return self._labels[tensor]

    def _add(self, operator: Operator) -> None:
        if operator.code == "PAD":
            return
        source, result = self._graph.image_of(operator), operator.outputs[0]
        labels = self._labels[source]
        if operator.code == "SPLIT_V":
            ends = np.cumsum([part.shape[operator.axis] for part in operator.outputs])
            self._labels.update(zip(operator.outputs, np.split(labels, ends[:-1], operator.axis), strict=True))
        elif operator.code in (*ACTIVATIONS, "QUANTIZE"):
            labels = self._clamp(labels, operator.clamp(source.params))
            if source.params != result.params:
                labels = self._expect(_copying(source, result), [labels], result.shape)
            self._labels[result] = labels
        else:
            self._labels[result] = self._clamp(self._compute(operator, source, labels), operator.clamp(result.params))

    def _compute(self, operator: Operator, source: Tensor, labels: np.ndarray) -> np.ndarray:
        code, result = operator.code, operator.outputs[0]
        if code == "CONCATENATION":
            return np.concatenate(list(map(self._of, operator.inputs)), operator.axis)
        if code == "RESHAPE" or operator.moves_zero_point:
            return labels.reshape(result.shape)
        if code in CONVOLUTIONS:
            return self._convolve(operator, source, labels)
        if code in POOLS:
            return self._pool(operator, labels)
        if code in _UPSAMPLING:
            return self._expect(_copying(source, result, upsample=_UPSAMPLING[code]), [labels], result.shape)
        if code == "DEPTH_TO_SPACE":
            spreading = _copying(source, result, operation="dense", kernel=(2, 2), pad=(1, 1), upsample="TRANSPOSE")
            return self._expect(spreading, [labels], result.shape)
        inputs = operator.inputs if code in ("ADD", "MUL") else [source]
        kernel, multipliers = _ple_kernel(operator, inputs)
        step = ple_step(kernel, [tensor.zero_point for tensor in inputs], result.zero_point, multipliers)
        return self._expect(step, list(map(self._of, inputs)), result.shape)

    def _convolve(self, operator: Operator, source: Tensor, labels: np.ndarray) -> np.ndarray:
        result, window = operator.outputs[0], self._graph.window(operator)
        step = Mce(
            operation="depthwise" if operator.code == "DEPTHWISE_CONV_2D" else "dense",
            weights="int8",
            kernel=window.kernel,
            stride=window.strides,
            pad=window.pads[:2],
            upsample="OFF",
            input_zero_point=source.zero_point,
            output_zero_point=result.zero_point,
            bias=int(operator.bias.values[0]),
            multiplier=source.params.scale * operator.weights.params.scale / result.params.scale,
        )
        if operator.code == "TRANSPOSE_CONV":  # Zeros between the pixels, then a convolution with the flipped kernel.
            step = replace(step, stride=(1, 1), pad=tuple(window.kernel[a] - 1 - window.pads[a] for a in (0, 1)))
            if max(window.kernel) > _WIDEST_UPSAMPLING_KERNEL:
                doubled = (1, 2 * source.shape[1], 2 * source.shape[2], source.shape[3])
                labels = self._expect(_copying(source, source, upsample="TRANSPOSE"), [labels], doubled)
            else:
                step = replace(step, upsample="TRANSPOSE")
        return self._expect(step, [labels], result.shape)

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


def _ple_kernel(operator: Operator, inputs: Sequence[Tensor]) -> tuple[str, list[float]]:
    result, scale = operator.outputs[0], inputs[0].params.scale
    ratios = [tensor.params.scale / result.params.scale for tensor in inputs]
    if operator.code == "ADD":
        return "ADDITION" if all(tensor.params == result.params for tensor in inputs) else "ADDITION_RESCALE", ratios
    if operator.code == "MUL":
        return "MULTIPLICATION", [ratios[0] * inputs[1].params.scale]
    if operator.code == "LEAKY_RELU":
        return "LEAKY_RELU", [ratios[0], ratios[0] * operator.options.alpha]
    if operator.code == "MEAN":
        return "MEAN_XY_{}X{}".format(*inputs[0].shape[1:3]), []
    return "SIGMOID", [scale * _SIGMOID_UNIT * {"LOGISTIC": 1, "TANH": 2}[operator.code]]
