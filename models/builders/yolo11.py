"""YOLO11n's layers, up to the six last convolutions of its head."""

import onnx

from models.builders.layers import Layers, Map


class _Blocks(Layers):
    def unit(self, x: Map, channels: int, kernel: int = 1, stride: int = 1) -> Map:
        return self.silu(self.conv(x, channels, kernel, stride))

    def bottleneck(self, x: Map, hidden: int) -> Map:
        return self.add(x, self.unit(self.unit(x, hidden, 3), x.channels, 3))

    def c3k(self, x: Map) -> Map:
        half = x.channels // 2
        deep = self.bottleneck(self.bottleneck(self.unit(x, half), half), half)
        return self.unit(self.concat(deep, self.unit(x, half)), x.channels)

    def c3k2(self, x: Map, channels: int, hidden: int, *, deep: bool = False) -> Map:
        kept, changed = self.halves(self.unit(x, 2 * hidden))
        inner = self.c3k(changed) if deep else self.bottleneck(changed, hidden // 2)
        return self.unit(self.concat(kept, changed, inner), channels)

    def sppf(self, x: Map) -> Map:
        pools = [self.unit(x, x.channels // 2)]
        for _ in range(3):
            pools.append(self.max_pool(pools[-1], 5, 1))
        return self.unit(self.concat(*pools), x.channels)

    def c2psa(self, x: Map) -> Map:
        kept, y = self.halves(self.unit(x, x.channels))
        qkv = self.op("Reshape", self.conv(y, 2 * y.channels), [1, 2, 128, -1])
        q, k, v = (self.op("Slice", qkv, [start], [end], [2]) for start, end in ((0, 32), (32, 64), (64, 128)))
        scores = self.op("Mul", self.op("MatMul", self.op("Transpose", q, perm=[0, 1, 3, 2]), k), 32**-0.5)
        mixed = self.op("MatMul", v, self.op("Transpose", self.op("Softmax", scores, axis=-1), perm=[0, 1, 3, 2]))
        mixed_map, values = (y.like(self.op("Reshape", t, [1, -1, y.height, y.width])) for t in (mixed, v))
        y = self.add(y, self.conv(self.add(mixed_map, self.depthwise(values)), y.channels))
        y = self.add(y, self.conv(self.unit(y, 2 * y.channels), y.channels))
        return self.unit(self.concat(kept, y), x.channels)

    def head(self, x: Map) -> list[Map]:
        scores = x
        for _ in range(2):
            scores = self.unit(self.silu(self.depthwise(scores)), 80)
        return [self.conv(self.unit(self.unit(x, 64, 3), 64, 3), 64), self.conv(scores, 80)]


def yolo11n(height: int = 640, width: int = 640) -> onnx.ModelProto:
    net = _Blocks(height, width)
    x = net.c3k2(net.unit(net.unit(net.image, 16, 3, 2), 32, 3, 2), 64, 16)
    p3 = net.c3k2(net.unit(x, 64, 3, 2), 128, 32)
    p4 = net.c3k2(net.unit(p3, 128, 3, 2), 128, 64, deep=True)
    p5 = net.c2psa(net.sppf(net.c3k2(net.unit(p4, 256, 3, 2), 256, 128, deep=True)))
    middle = net.c3k2(net.concat(net.upsample(p5), p4), 128, 64)
    small = net.c3k2(net.concat(net.upsample(middle), p3), 64, 32)
    medium = net.c3k2(net.concat(net.unit(small, 64, 3, 2), middle), 128, 64)
    large = net.c3k2(net.concat(net.unit(medium, 128, 3, 2), p5), 256, 128, deep=True)
    return net.model(*(output for level in (small, medium, large) for output in net.head(level)))
