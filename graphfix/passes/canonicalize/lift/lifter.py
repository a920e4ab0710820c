"""Writes one node again, on the feature maps that hold its inputs."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from graphfix.ir.axis_matrices import matrices_of, reduced_axes
from graphfix.ir.builder import Builder, Operand
from graphfix.ir.convolution import Convolution
from graphfix.ir.elementwise import ELEMENTWISE
from graphfix.ir.layers import is_layer
from graphfix.ir.movement import RESHAPES
from graphfix.ir.nodes import (
    Node,
    Tensor,
    axis_of,
    constant,
    element_count,
    has_constant_parameters,
    kind,
    parameter,
    producer,
    variables,
)
from graphfix.ir.windows import TO_NHWC
from graphfix.passes.canonicalize.lift.layouts import Layout
from graphfix.passes.canonicalize.lift.windows import WINDOWS, on_one_row, with_depth_in_channels

REDUCTIONS = {
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), "ReduceMean"),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), "ReduceMax"),
    "ReduceSum": "ReduceSum",
}
_POOLS = {"ReduceMean": "GlobalAveragePool", "ReduceMax": "GlobalMaxPool"}
_WIDEST_KERNEL = 32


class Lifter:
    """Each method gives the layout of the node's result, with its feature map; or None if it has no such form."""

    def __init__(self, build: Builder, layouts: Mapping[str, Layout]) -> None:
        self._build, self._layouts = build, layouts

    def lifted(self, node: Node, layout: Layout | None) -> Layout | None:
        """`layout` is that of the node's largest input."""
        op, rank = kind(node), len(variables(node)[0].shape)
        if op in WINDOWS and rank in (3, 5) and has_constant_parameters(node):
            image = self._image(node.inputs[0], Layout.channels_first(node.inputs[0].shape))
            return Layout.of_image((on_one_row if rank == 3 else with_depth_in_channels)(self._build, node, image))
        if op in ("Gemm", "MatMul") and is_layer(node) and (found := self._dense(node, layout)):
            return found
        if layout is None:
            return None
        if op in ELEMENTWISE or op == "BatchNormalization":
            return self._elementwise(node, layout)
        if op == "Concat":
            return self._concat(node, layout)
        if op in REDUCTIONS and has_constant_parameters(node):
            return self._reduction(node, layout)
        return self._along_an_axis(node, layout)

    def dense_by_parts(self, node: Node) -> Tensor | None:
        """For a Conv of one pixel that joins flattened feature maps: a Conv of each, and their sum."""
        conv, joined = Convolution.of(node), node.inputs[0]
        if conv is None or conv.transposed or conv.group > 1 or any(conv.pads) or list(joined.shape[2:]) != [1, 1]:
            return None
        while (maker := producer(joined)) is not None and kind(maker) in RESHAPES:
            joined = maker.inputs[0]
        if maker is None or kind(maker) != "Concat" or math.prod(joined.shape[: axis_of(maker)]) != 1:
            return None
        return self._sum_of_parts(conv.weights[:, :, 0, 0], conv.offsets, maker.inputs, 1)

    def _sum_of_parts(self, matrix: np.ndarray, bias: np.ndarray, parts: Sequence[Tensor], rows: int) -> Tensor | None:
        if not any(self._flattened(part, rows) or constant(part) is not None for part in parts):
            return None
        columns = np.split(matrix, np.cumsum([element_count(part) // rows for part in parts])[:-1], axis=1)
        layers = []
        for part, weights in zip(parts, columns, strict=True):
            if (values := constant(part)) is not None:
                if np.ptp(values.reshape(rows, -1), axis=0).any():
                    return None
                bias = bias + weights @ values.reshape(rows, -1)[0]
                continue
            layout = self._flattened(part, rows) or Layout((rows, weights.shape[1], 1, 1))
            order = layout.arranged(np.tile(np.arange(weights.shape[1]), rows)).ravel()
            layers.append((weights[:, order].reshape(-1, *layout.shape[1:]), self._image(part, layout)))
        terms = [Convolution(w, None if at else bias).apply(self._build, x) for at, (w, x) in enumerate(layers)]
        return reduce(lambda total, term: self._build.op("Add", total, term), terms)

    def _flattened(self, tensor: Tensor, rows: int) -> Layout | None:
        """If each row is a whole image, and one kernel can cover that."""
        layout = self._layouts.get(tensor.name)
        is_map = layout and layout.image and layout.shape[0] == rows and 1 < max(layout.shape[2:]) <= _WIDEST_KERNEL
        return layout if is_map else None

    def _image(self, tensor: Tensor, layout: Layout) -> Tensor:
        return layout.to_image(self._build, tensor, self._layouts.get(tensor.name))

    def _dense(self, node: Node, layout: Layout | None) -> Layout | None:
        source, given, attrs = node.inputs[0], parameter(node, 2), node.attrs
        matrix = (
            np.float32(attrs.get("alpha", 1)) * (node.inputs[1].values.T, node.inputs[1].values)[attrs.get("transB", 0)]
        )
        if attrs.get("transA") or (given is not None and given.size not in (1, len(matrix))):
            return None
        bias = np.broadcast_to(0 if given is None else given.ravel() * attrs.get("beta", 1), len(matrix))
        rows, bias, maker = math.prod(source.shape[:-1]), bias.astype(np.float32), producer(source)
        is_joined = maker is not None and kind(maker) == "Concat" and axis_of(maker) == len(source.shape) - 1
        if image := self._sum_of_parts(matrix, bias, maker.inputs if maker and is_joined else [source], rows):
            return Layout.of_image(image, True)
        if layout is None or layout.channel_axis(source.shape) != len(source.shape) - 1:
            if layout is not None and layout.image is not None and layout.shape[0] != rows and node.op == "MatMul":
                return None  # It mixes pixels.
            layout = Layout.channels_last(source.shape)
        conv = Convolution(np.ascontiguousarray(matrix)[:, :, None, None], bias)
        return Layout.of_image(conv.apply(self._build, self._image(source, layout)), True)

    def _elementwise(self, node: Node, layout: Layout) -> Layout | None:
        build, shape = self._build, node.outputs[0].shape
        has_parameters = node.op in ("BatchNormalization", "Clip")
        if math.prod(shape) != math.prod(layout.shape) or (has_parameters and not has_constant_parameters(node)):
            return None
        if node.op == "BatchNormalization":
            scale, bias, mean, variance = (t.values.reshape(-1, *[1] * len(shape[2:])) for t in node.inputs[1:])
            gain = scale / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
            gain, offset = (layout.arranged(np.broadcast_to(each, shape)) for each in (gain, bias - mean * gain))
            image = build.op("Add", build.op("Mul", self._image(node.inputs[0], layout), gain), offset)
            return Layout.of_image(image, layout.is_channels_last)
        operands = [self._operand(tensor, shape, layout) if tensor.name else tensor for tensor in node.inputs]
        if any(operand is None for operand in operands):
            return None
        return Layout.of_image(build.like(node, *operands)[0], layout.is_channels_last)

    def _operand(self, tensor: Tensor, shape: Sequence[int], layout: Layout) -> Operand:
        """Broadcast as it was."""
        if (values := constant(tensor)) is not None:
            return values.reshape(()) if values.size == 1 else layout.arranged(np.broadcast_to(values, shape))
        count = element_count(tensor)
        if count == math.prod(shape):
            return self._image(tensor, layout)
        places = layout.arranged(np.broadcast_to(np.arange(count, dtype=np.int32).reshape(tensor.shape), shape))
        if found := _layout_with(places):
            return self._image(tensor, found)
        if places.size != places.shape[1]:
            return None
        return self._build.op("Gather", self._image(tensor, Layout((1, count, 1, 1))), places.ravel(), axis=1)

    def _concat(self, node: Node, layout: Layout) -> Layout | None:
        largest, shape = max(variables(node), key=element_count).shape, node.outputs[0].shape
        axis, channels = axis_of(node), layout.channel_axis(largest)
        parts = [layout.resized(largest, tensor.shape) for tensor in node.inputs]
        if channels is None or not all(parts) or layout.resized(largest, shape) is None:
            return None
        if (
            axis != channels
            and math.prod(size for at, size in enumerate(shape[:axis]) if at != channels) > layout.shape[0]
        ):
            return None
        images: list[Operand] = []
        for tensor, part in zip(node.inputs, filter(None, parts), strict=True):
            if axis != channels:
                part = Layout((*part.shape[:2], 1, part.pixels), part.is_channels_last)
            values = constant(tensor)
            images.append(
                self._image(tensor, part)
                if values is None
                else np.broadcast_to(part.arranged(values), part.shape).copy()
            )
        return Layout.of_image(
            self._build.op("Concat", *images, axis=1 if axis == channels else 3), layout.is_channels_last
        )

    def _reduction(self, node: Node, layout: Layout) -> Layout | None:
        source, op, build = node.inputs[0], REDUCTIONS[node.op], self._build
        kept = [1 if axis in reduced_axes(node) else size for axis, size in enumerate(source.shape)]
        places = layout.arranged(
            np.broadcast_to(np.arange(math.prod(kept), dtype=np.int32).reshape(kept), source.shape)
        )
        _, firsts, groups = np.unique(places[0, :, 0, 0], return_index=True, return_inverse=True)
        result = _layout_with(places[:, firsts])
        is_grouped = len(firsts) < len(groups)
        if result is None or len(places) != layout.shape[0] or (is_grouped and op == "ReduceMax"):
            return None
        if not np.array_equal(places, places[:, firsts][:, groups]):
            return None
        image = self._image(source, layout)
        axes = [axis for axis in (1, 2, 3) if places.shape[axis] < layout.shape[axis]]
        if op in _POOLS and layout.pixels > 1 and result.pixels == 1:
            image, axes = build.op(_POOLS[op], image), [axis for axis in axes if axis == 1]
        if axes:
            image = build.reduce(op, image, axes)
        if is_grouped:
            matrix = (np.arange(len(firsts))[:, None] == groups).astype(np.float32)
            image = self._mixed(image, matrix / matrix.sum(axis=1, keepdims=True) if op == "ReduceMean" else matrix)
        return Layout.of_image(image, layout.is_channels_last if result.pixels == 1 else result.is_channels_last)

    def _along_an_axis(self, node: Node, layout: Layout) -> Layout | None:
        matrices = None if node.op in WINDOWS else matrices_of(node)
        if not matrices:
            return None
        (axis, matrix), source = next(iter(matrices.items())), variables(node)[0]
        batch, channels = layout.shape[:2]
        before, after = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
        if axis == layout.channel_axis(source.shape):
            return Layout.of_image(self._mixed(self._image(source, layout), matrix), layout.is_channels_last)
        before, after = (
            (before / batch, after / channels) if layout.is_channels_last else (before / batch / channels, after)
        )
        if before % 1 or after % 1 or 1 not in (before, after):
            return None
        size = (int(before), matrix.shape[1]) if after == 1 else (matrix.shape[1], int(after))
        image = self._image(source, Layout((batch, channels, *size), layout.is_channels_last))
        operands = (image, np.ascontiguousarray(matrix.T)) if after == 1 else (matrix, image)
        return Layout.of_image(self._build.op("MatMul", *operands), layout.is_channels_last)

    def _mixed(self, image: Tensor, matrix: np.ndarray) -> Tensor:
        """Not yet a Conv, since `lower-linear` may merge it with its neighbours."""
        return self._build.op("Einsum", matrix, image, equation="oc,nchw->nohw")


def _layout_with(places: np.ndarray) -> Layout | None:
    """The one in which a tensor's elements lie at these places of a feature map."""
    for is_last in (False, True):
        if np.array_equal((places.transpose(TO_NHWC) if is_last else places).ravel(), np.arange(places.size)):
            return Layout(places.shape, is_last)
    return None
