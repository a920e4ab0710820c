"""The networks that Telechips timed on its D5, rebuilt from their published shapes, with random weights."""

import math
from collections.abc import Callable

import onnx

from models.builders.layers import Layers, Map

_YOLOV8 = {
    "n": (1 / 3, 0.25, 1024),
    "s": (1 / 3, 0.5, 1024),
    "m": (2 / 3, 0.75, 768),
    "l": (1, 1, 512),
    "x": (1, 1.25, 512),
}
_YOLOV5 = {"n": (1 / 3, 0.25), "s": (1 / 3, 0.5), "m": (2 / 3, 0.75), "l": (1, 1), "x": (4 / 3, 1.25)}
_CLASSES = 80
_Stages = tuple[tuple[int, int, int, int, int], ...]
"""Expansion, channels, repeats, stride and kernel."""
_MOBILENET_V2: _Stages = (
    *((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 32, 3, 2, 3), (6, 64, 4, 2, 3)),
    *((6, 96, 3, 1, 3), (6, 160, 3, 2, 3), (6, 320, 1, 1, 3)),
)
_EFFICIENTNET_LITE0: _Stages = (
    *((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)),
    *((6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)),
)


class _Yolo(Layers):
    def __init__(self, side: int, depth: float, *, is_leaky: bool = False, is_separable: bool = False) -> None:
        super().__init__(side, side)
        self._depth, self._is_leaky, self._is_separable = depth, is_leaky, is_separable

    def activated(self, x: Map) -> Map:
        return x.like(self.op("LeakyRelu", x, alpha=0.1)) if self._is_leaky else self.silu(x)

    def unit(self, x: Map, channels: int, kernel: int = 1, stride: int = 1) -> Map:
        if self._is_separable and kernel > 1:
            x, kernel, stride = self.activated(self.depthwise(x, kernel, stride)), 1, 1
        return self.activated(self.conv(x, channels, kernel, stride))

    def bottlenecks(self, x: Map, count: int, first_kernel: int, adds: bool) -> list[Map]:
        maps = [x]
        for _ in range(max(round(count * self._depth), 1)):
            y = self.unit(self.unit(maps[-1], x.channels, first_kernel), x.channels, 3)
            maps.append(self.add(maps[-1], y) if adds else y)
        return maps

    def c2f(self, x: Map, channels: int, count: int, adds: bool = False) -> Map:
        kept, changed = self.halves(self.unit(x, channels))
        return self.unit(self.concat(kept, *self.bottlenecks(changed, count, 3, adds)), channels)

    def c3(self, x: Map, channels: int, count: int, adds: bool = False) -> Map:
        deep = self.bottlenecks(self.unit(x, channels // 2), count, 1, adds)[-1]
        return self.unit(self.concat(deep, self.unit(x, channels // 2)), channels)

    def pyramid(self, x: Map, kernels: tuple[int, ...] = ()) -> Map:
        """Pools in a row, or with `kernels` side by side."""
        pools = [self.unit(x, x.channels // 2)]
        for kernel in kernels or (5, 5, 5):
            pools.append(self.max_pool(pools[0 if kernels else -1], kernel, 1))
        return self.unit(self.concat(*pools), x.channels)

    def backbone(self, x: Map, block: Callable[..., Map], widths: list[int], counts: tuple[int, ...]) -> list[Map]:
        maps = [x]
        for width, count in zip(widths, counts, strict=False):
            maps.append(block(self.unit(maps[-1], width, 3, 2), width, count, adds=True))
        return maps[2:]

    def c3_neck(self, p3: Map, p4: Map, p5: Map) -> list[Map]:
        top = self.unit(p5, p4.channels)
        middle = self.unit(self.c3(self.concat(self.upsample(top), p4), p4.channels, 3), p3.channels)
        small = self.c3(self.concat(self.upsample(middle), p3), p3.channels, 3)
        medium = self.c3(self.concat(self.unit(small, p3.channels, 3, 2), middle), p4.channels, 3)
        return [small, medium, self.c3(self.concat(self.unit(medium, p4.channels, 3, 2), top), p5.channels, 3)]

    def tower(self, x: Map, channels: int) -> Map:
        return self.unit(self.unit(x, channels, 3), channels, 3)


def _widths(share: float, most: int = 1024) -> list[int]:
    return [math.ceil(min(64 << level, most) * share / 8) * 8 for level in range(5)]


def yolov8(size: str, *, is_leaky: bool = False) -> onnx.ModelProto:
    depth, share, most = _YOLOV8[size]
    net, (stem, *widths) = _Yolo(640, depth, is_leaky=is_leaky), _widths(share, most)
    p3, p4, p5 = net.backbone(net.unit(net.image, stem, 3, 2), net.c2f, widths, (3, 6, 6, 3))
    p5 = net.pyramid(p5)
    middle = net.c2f(net.concat(net.upsample(p5), p4), p4.channels, 3)
    small = net.c2f(net.concat(net.upsample(middle), p3), p3.channels, 3)
    medium = net.c2f(net.concat(net.unit(small, p3.channels, 3, 2), middle), p4.channels, 3)
    large = net.c2f(net.concat(net.unit(medium, p4.channels, 3, 2), p5), p5.channels, 3)
    heads = (max(p3.channels // 4, 64), 64), (max(p3.channels, _CLASSES), _CLASSES)
    return net.model(*(net.conv(net.tower(x, width), count) for x in (small, medium, large) for width, count in heads))


def yolov5(size: str) -> onnx.ModelProto:
    depth, share = _YOLOV5[size]
    net, (stem, *widths) = _Yolo(640, depth), _widths(share)
    first = net.activated(net.conv(net.image, stem, 6, 2))
    p3, p4, p5 = net.backbone(first, net.c3, widths, (3, 6, 9, 3))
    return net.model(*(net.conv(x, 3 * (5 + _CLASSES)) for x in net.c3_neck(p3, p4, net.pyramid(p5))))


def yolox_nano() -> onnx.ModelProto:
    net, (stem, *widths) = _Yolo(416, 1 / 3, is_separable=True), _widths(0.25)
    focused = net.image.like(net.op("SpaceToDepth", net.image, blocksize=2), 12, 0.5)
    p3, p4 = net.backbone(net.activated(net.conv(focused, stem, 3)), net.c3, widths, (3, 9, 9))
    p5 = net.c3(net.pyramid(net.unit(p4, widths[-1], 3, 2), (5, 9, 13)), widths[-1], 3)
    outputs = []
    for x in (net.unit(level, 64) for level in net.c3_neck(p3, p4, p5)):
        for_boxes = net.tower(x, 64)
        outputs += [net.conv(for_boxes, 4), net.conv(for_boxes, 1), net.conv(net.tower(x, 64), _CLASSES)]
    return net.model(*outputs)


def _inverted_residuals(stages: _Stages) -> onnx.ModelProto:
    net = Layers(224, 224)

    def clipped(x: Map) -> Map:
        return x.like(net.op("Clip", x, 0.0, 6.0))

    x = clipped(net.conv(net.image, 32, 3, 2))
    for expansion, channels, repeats, stride, kernel in stages:
        for repeat in range(repeats):
            wide = clipped(net.conv(x, x.channels * expansion)) if expansion > 1 else x
            y = net.conv(clipped(net.depthwise(wide, kernel, 1 if repeat else stride)), channels)
            x = net.add(x, y) if repeat else y
    x = clipped(net.conv(x, 1280))
    return net.model(net.conv(Map(net.op("GlobalAveragePool", x), x.channels, 1, 1), 1000))


def mobilenet_v2() -> onnx.ModelProto:
    return _inverted_residuals(_MOBILENET_V2)


def efficientnet_lite0() -> onnx.ModelProto:
    return _inverted_residuals(_EFFICIENTNET_LITE0)
