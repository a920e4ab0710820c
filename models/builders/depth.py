"""An EfficientNet-b0 encoder, and a separable decoder that adds the encoder's maps on its way up."""

import onnx

from models.builders.layers import Layers, Map

# Expansion, channels, blocks, first stride, kernel.
_STAGES = (
    *((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)),
    *((6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)),
)


def efficientnet_depth(height: int = 224, width: int = 224) -> onnx.ModelProto:
    net = Layers(height, width)
    x, skips = net.silu(net.conv(net.image, 32, 3, 2)), {}
    for expansion, channels, blocks, first_stride, kernel in _STAGES:
        for block in range(blocks):
            y = net.silu(net.conv(x, expansion * x.channels)) if expansion > 1 else x
            y = _excite(net, net.silu(net.depthwise(y, kernel, 1 if block else first_stride)), x.channels // 4)
            x = net.add(x, net.conv(y, channels)) if block else net.conv(y, channels, gain=3)
        skips[x.height] = x
    while x.height < height:
        skip = skips.get(2 * x.height)
        x = net.upsample(net.relu(net.conv(net.relu(net.depthwise(x, 5)), skip.channels if skip else 16)))
        x = net.add(x, skip) if skip else x
    return net.model(net.conv(x, 1))


def _excite(net: Layers, x: Map, squeezed: int) -> Map:
    pooled = Map(net.op("GlobalAveragePool", x), x.channels, 1, 1)
    gate = net.op("Sigmoid", net.conv(net.silu(net.conv(pooled, squeezed)), x.channels))
    return x.like(net.op("Mul", x, gate))
