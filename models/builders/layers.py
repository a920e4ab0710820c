"""The layers that the builders share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Map:
    name: str
    channels: int
    height: int
    width: int

    def like(self, name: str, channels: int | None = None, zoom: float = 1) -> Map:
        return Map(name, channels or self.channels, int(np.ceil(self.height * zoom)), int(np.ceil(self.width * zoom)))


class Layers:
    def __init__(self, height: int, width: int) -> None:
        self.image = Map("images", 3, height, width)
        self._rng = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are maps, names or arrays."""
        name = f"{op_type}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, list(map(self._name, inputs)), [name], name, **attributes))
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, str | Map):
            return getattr(value, "name", value)
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._weights.append(numpy_helper.from_array(array, f"constant_{len(self._weights)}"))
        return self._weights[-1].name

    def _random(self, shape: tuple[int, ...], fan_in: float, gain: float) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32) * (gain / fan_in**0.5)

    def conv(self, x: Map, channels: int, kernel: int = 1, stride: int = 1, group: int = 1, gain: float = 1.4) -> Map:
        depth = x.channels // group
        weights = self._random((channels, depth, kernel, kernel), depth * kernel**2, gain)
        geometry = {"strides": [stride] * 2, "pads": [(kernel - 1) // 2] * 4, "group": group}
        return x.like(self.op("Conv", x, weights, self._random((channels,), 1, 0.1), **geometry), channels, 1 / stride)

    def depthwise(self, x: Map, kernel: int = 3, stride: int = 1) -> Map:
        return self.conv(x, x.channels, kernel, stride, x.channels)

    def deconv(self, x: Map, channels: int) -> Map:
        weights = self._random((x.channels, channels, 4, 4), 4 * x.channels, 1.4)
        return x.like(self.op("ConvTranspose", x, weights, strides=[2, 2], pads=[1] * 4), channels, 2)

    def relu(self, x: Map) -> Map:
        return x.like(self.op("Relu", x))

    def silu(self, x: Map) -> Map:
        return x.like(self.op("Mul", x, self.op("Sigmoid", x)))

    def add(self, x: Map, y: Map) -> Map:
        return x.like(self.op("Add", x, y))

    def concat(self, *parts: Map) -> Map:
        return parts[0].like(self.op("Concat", *parts, axis=1), sum(part.channels for part in parts))

    def halves(self, x: Map) -> list[Map]:
        half = x.channels // 2
        return [x.like(self.op("Slice", x, [start], [start + half], [1]), half) for start in (0, half)]

    def max_pool(self, x: Map, kernel: int, stride: int) -> Map:
        geometry = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return x.like(self.op("MaxPool", x, **geometry), zoom=1 / stride)

    def upsample(self, x: Map) -> Map:
        form = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return x.like(self.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], **form), zoom=2)

    def shuffle(self, x: Map, groups: int) -> Map:
        swapped = self.op("Transpose", self.op("Reshape", x, [1, groups, -1, x.height, x.width]), perm=[0, 2, 1, 3, 4])
        return x.like(self.op("Reshape", swapped, [1, -1, x.height, x.width]))

    def model(self, *outputs: Map | str) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("images", 1, [1, 3, self.image.height, self.image.width])
        results = [helper.make_tensor_value_info(self._name(output), 1, None) for output in outputs]
        graph = helper.make_graph(self._nodes, "net", [image], results, self._weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)
