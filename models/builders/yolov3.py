"""YOLOv3's three raw outputs, on a MobileNet whose pointwise convolutions are grouped and shuffled."""

import onnx

from models.builders.layers import Layers, Map

_GROUPS = 4


def yolov3_mobilenet(height: int = 416, width: int = 416, classes: int = 20) -> onnx.ModelProto:
    net = Layers(height, width)

    def separable(x: Map, channels: int, stride: int = 1) -> Map:
        x = net.relu(net.depthwise(x, 3, stride))
        return net.shuffle(net.relu(net.conv(x, channels, group=_GROUPS)), _GROUPS)

    x, levels = separable(net.relu(net.conv(net.image, 32, 3, 2)), 64), []
    for channels, blocks in ((128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(blocks):
            x = separable(x, channels, 1 if block else 2)
        levels.append(x)
    outputs: list[Map] = []
    for level in reversed(levels[1:]):
        half = level.channels // 2
        x = net.concat(net.upsample(net.relu(net.conv(x, half))), level) if outputs else level
        for _ in range(2):
            x = net.relu(net.conv(separable(net.relu(net.conv(x, half)), 2 * half), half))
        outputs.append(net.conv(separable(x, 2 * half), 3 * (5 + classes)))
    return net.model(*outputs)
