"""A 2-D convolution's parameters, apart from any graph."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from graphfix.ir.builder import Builder
from graphfix.ir.nodes import Node, Tensor, has_constant_parameters, is_feature_map, kind, parameter, parameter_count
from graphfix.ir.windows import NO_PADS, Pads, Pair, Window, pair


@dataclass(frozen=True)
class Convolution:
    """Weights are [outputs, inputs / group, height, width], for a ConvTranspose too. Negative pads crop."""

    weights: np.ndarray
    bias: np.ndarray | None = None
    strides: Pair = (1, 1)
    pads: Pads = NO_PADS
    group: int = 1
    dilations: Pair = (1, 1)
    transposed: bool = False

    @classmethod
    def of(cls, node: Node | None) -> Convolution | None:
        """None unless the node is a 2-D float convolution with constant weights."""
        if node is None or kind(node) not in ("Conv", "ConvTranspose"):
            return None
        if not (has_constant_parameters(node) and is_feature_map(node.inputs[0])):
            return None
        window, group, transposed = Window.of(node), node.attrs.get("group", 1), node.op == "ConvTranspose"
        weights = node.inputs[1].values
        if transposed:
            weights = _swap_channel_axes(weights, group)
        return cls(weights, parameter(node, 2), window.strides, window.pads, group, window.dilations, transposed)

    @classmethod
    def depthwise(cls, kernel: np.ndarray, channels: int, strides: Pair = (1, 1), pads: Pads = NO_PADS) -> Convolution:
        """The same 2-D kernel on every channel."""
        return cls(np.tile(np.asarray(kernel, np.float32), (channels, 1, 1, 1)), None, strides, pads, channels)

    @classmethod
    def selecting(cls, channels: np.ndarray, input_count: int) -> Convolution:
        """Copies the listed input channels; -1 gives a channel of zeros."""
        return cls((channels[:, None] == np.arange(input_count)).astype(np.float32)[:, :, None, None])

    @property
    def output_count(self) -> int:
        return self.weights.shape[0]

    @property
    def input_count(self) -> int:
        return self.weights.shape[1] * self.group

    @property
    def kernel(self) -> Pair:
        return pair(self.weights.shape[2:])

    @property
    def offsets(self) -> np.ndarray:
        """The bias, with zeros where there is none."""
        return np.zeros(self.output_count, np.float32) if self.bias is None else self.bias

    @property
    def is_depthwise(self) -> bool:
        return self.group > 1 and self.group == self.output_count == self.input_count

    @property
    def only_copies(self) -> bool:
        """Whether each output value is one input value or zero, so that int8 values pass unchanged."""
        taps = self.weights.reshape(self.output_count, -1)
        if np.any(self.offsets) or not np.all((taps[0] == 0) | (taps[0] == 1)):
            return False
        if self.transposed and self.kernel == self.strides:  # Its taps never overlap.
            taps = self.weights.transpose(0, 2, 3, 1).reshape(-1, self.weights.shape[1])
        return bool(np.all((taps == 0) | (taps == 1)) and taps.sum(axis=1).max() == 1)

    def window(self, image: Tensor) -> Window:
        return Window(pair(image.shape[2:]), self.kernel, self.strides, self.pads, self.dilations)

    def over_inputs(self, values: np.ndarray) -> np.ndarray:
        """One value for each input channel, arranged to broadcast against the weights."""
        by_group = values.reshape(self.group, -1)
        return np.repeat(by_group, self.output_count // self.group, axis=0)[:, :, None, None]

    def response_to(self, values: np.ndarray) -> np.ndarray:
        """What a flat input with these channel values adds to each output, away from the borders."""
        return (self.weights * self.over_inputs(values)).sum(axis=(1, 2, 3))

    def without_padding(self, image: Tensor) -> Convolution:
        """Each weight times the share of the outputs for which it reads the image, to give a mean response."""
        if self.transposed:
            return replace(self, weights=self.weights / (self.strides[0] * self.strides[1]))
        window, shares = self.window(image), []
        for axis in (0, 1):
            starts = np.arange(window.output[axis]) * self.strides[axis] - self.pads[axis]
            places = starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]
            shares.append(((places >= 0) & (places < window.size[axis])).mean(axis=0))
        return replace(self, weights=self.weights * np.outer(*shares))

    def regrouped(self, group: int = 1) -> Convolution:
        """The same function with fewer groups, by block-diagonal weights."""
        merged = self.group // group
        if merged == 1:
            return self
        block = np.arange(self.output_count) // (self.output_count // self.group) % merged
        weights = np.zeros((self.output_count, merged, *self.weights.shape[1:]), np.float32)
        weights[np.arange(self.output_count), block] = self.weights
        return replace(self, weights=weights.reshape(self.output_count, -1, *self.kernel), group=group)

    def undilated(self) -> Convolution:
        if self.dilations == (1, 1):
            return self
        extent = Window((0, 0), self.kernel, dilations=self.dilations).extent
        weights = np.zeros((*self.weights.shape[:2], *extent), np.float32)
        weights[:, :, :: self.dilations[0], :: self.dilations[1]] = self.weights
        return replace(self, weights=weights, dilations=(1, 1))

    def take_outputs(self, channels: np.ndarray) -> Convolution:
        """Keep these output channels, in this order; -1 gives zeros. For dense and depthwise convolutions."""
        group = len(channels) if self.is_depthwise else self.group
        weights, bias = take(self.weights, channels, 0), take(self.offsets, channels, 0)
        return replace(self, weights=weights, bias=bias, group=group)

    def take_inputs(self, channels: np.ndarray) -> Convolution:
        """For an input that holds these of the former channels; -1 is one to ignore. For dense convolutions."""
        return replace(self, weights=take(self.weights, channels, 1))

    def stored_weights(self) -> np.ndarray:
        """In ONNX's axis order."""
        return _swap_channel_axes(self.weights, self.group) if self.transposed else self.weights

    def apply(self, build: Builder, image: Tensor) -> Tensor:
        pads = self.pads
        attributes = {"kernel_shape": self.kernel, "strides": self.strides, "group": self.group}
        if self.dilations != (1, 1):
            attributes["dilations"] = self.dilations
        if not self.transposed:
            image = crop(build, image, [-pad for pad in pads])
        elif min(pads[2:]) < 0:
            attributes["output_padding"] = (max(-pads[2], 0), max(-pads[3], 0))
        operands = [image, self.stored_weights(), *([] if self.bias is None else [self.bias])]
        op_type = "ConvTranspose" if self.transposed else "Conv"
        return build.op(op_type, *operands, pads=[max(pad, 0) for pad in pads], **attributes)


def learned_parameters(nodes: Iterable[Node]) -> int:
    """Without those of the convolutions that only copy."""
    return sum(parameter_count(node) for node in nodes if not ((conv := Convolution.of(node)) and conv.only_copies))


def take(values: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    """`np.take`, with zeros for the index -1."""
    taken = np.take(values, indices, axis)
    taken[(slice(None),) * axis + (indices < 0,)] = 0
    return taken


def crop(build: Builder, image: Tensor, margins: list[int]) -> Tensor:
    """Drop rows and columns (top, left, bottom, right) by splitting them off. Margins below 1 drop none."""
    for axis in (2, 3):
        before, after = max(margins[axis - 2], 0), max(margins[axis], 0)
        sizes = [before, image.shape[axis] - before - after, after]
        image = build.split(image, axis, [size for size in sizes if size])[1 if before else 0]
    return image


def repeat_edges(build: Builder, image: Tensor, pads: Pads) -> Tensor:
    """Pad with copies of the outermost rows and columns; negative pads crop."""
    image = crop(build, image, [-pad for pad in pads])
    for axis in (2, 3):
        before, after, size = max(pads[axis - 2], 0), max(pads[axis], 0), image.shape[axis]
        if before or after:
            first, last = min(before, 1), min(after, 1)
            sizes = [1] if size == 1 else [part for part in (first, size - first - last, last) if part]
            parts = build.split(image, axis, sizes)
            image = build.concat([parts[0]] * before + parts + [parts[-1]] * after, axis)
    return image


def repeat_pixels(build: Builder, image: Tensor, size: Pair) -> Tensor:
    """Nearest upsampling to twice the size, or to one less than that."""
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return build.op("Resize", image, None, None, [*image.shape[:2], *size], **nearest)


def doubled(build: Builder, image: Tensor, size: Pair) -> Tensor:
    """`repeat_pixels`, as an NPU does it: to two even sides or two odd ones, of at least 2.

    A convolution drops a line that is left over.
    """
    height, width = size
    if height % 2 == width % 2 and min(size) > 1:
        return repeat_pixels(build, image, size)
    image = repeat_pixels(build, image, (2 * image.shape[2], 2 * image.shape[3]))
    pads = (0, 0, height - image.shape[2] + 1, width - image.shape[3] + 1)
    return Convolution.depthwise(np.array([[1, 0], [0, 0]]), image.shape[1], pads=pads).apply(build, image)


def _swap_channel_axes(weights: np.ndarray, group: int) -> np.ndarray:
    first, second, *kernel = weights.shape
    return weights.reshape(group, first // group, second, *kernel).swapaxes(1, 2).reshape(-1, first // group, *kernel)
