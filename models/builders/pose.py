"""A ResNet-50 with three deconvolutions, which give one heatmap for each of 16 joints."""

import onnx

from models.builders.layers import Layers


def resnet50_pose(height: int = 256, width: int = 256) -> onnx.ModelProto:
    net = Layers(height, width)
    x = net.max_pool(net.relu(net.conv(net.image, 64, 7, 2)), 3, 2)
    for channels, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            y = net.relu(net.conv(net.relu(net.conv(x, channels)), channels, 3, stride))
            shortcut = x if block else net.conv(x, 4 * channels, 1, stride, gain=1)
            x = net.relu(net.add(net.conv(y, 4 * channels, gain=0.4), shortcut))
    for _ in range(3):
        x = net.relu(net.deconv(x, 256))
    return net.model(net.conv(x, 16))
