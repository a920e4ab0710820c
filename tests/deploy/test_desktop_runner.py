"""The desktop runner gives LiteRT's very bytes."""

import pytest
from support.direct_forms import FILLINGS, SDK_25_03
from support.graphs import Net

from graphfix.backends.tflite.graph import Graph

MORE = {
    "strided": lambda net, x: net.Clip(net.conv(x, 5, 3, 2, pads=[0, 1, 1, 0]), 0.0, 6.0),
    "depthwise": lambda net, x: net.LeakyRelu(net.conv(x, 16, 5, 2, group=16)),
    "dilated": lambda net, x: net.Tanh(net.conv(x, 19, 3, pads=2, dilations=[2, 2])),
    "max-pool": lambda net, x: net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    "average-pool": lambda net, x: net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]),
    "mean": lambda net, x: net.GlobalAveragePool(x),
    "nearest": lambda net, x: net.resize(x, 2),
    "half-pixel": lambda net, x: net.resize(x, 2, "linear"),
    "depth-to-space": lambda net, x: net.DepthToSpace(x, blocksize=2),
    "constant": lambda net, x: net.Add(x, net.random(*net.shape(x))),
    "rows": lambda net, x: net.Concat(*net.split(x, [3, 5], axis=2)[::-1], axis=2),
}


@pytest.mark.parametrize(
    ("options", "operators"),
    [
        ({"resize": "keep"}, {"RESIZE_NEAREST_NEIGHBOR", "SPLIT_V", "CONCATENATION", "PAD"}),
        ({"toolchain": SDK_25_03, "silu": "exact"}, {"MUL", "LOGISTIC", "RESIZE_BILINEAR", "TRANSPOSE_CONV"}),
        ({"target": "ethos-u85"}, {"HARD_SWISH", "AVERAGE_POOL_2D", "MUL", "TANH", "MEAN"}),
    ],
    ids=["tvmc", "sdk", "ethos-u"],
)
def test_every_form(deployed, options, operators):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 16, 3)
    ends = [net.conv(filling(net, net.conv(x, 16)), 6) for filling in (FILLINGS | MORE).values()]
    library = deployed(net.model(*ends), **options)
    assert operators <= {each.code for graph in map(Graph.read, library.built.tflites()) for each in graph.operators}
    for feeds in library.built.samples[:3]:
        library.assert_same_outputs(feeds)
    library.model.call("self_check")


def test_a_stage_runs_once_for_each_image_of_a_batch(deployed):
    net = Net()
    x = net.Relu(net.conv(net.input(3, 3, 8, 8), 16, 3))
    library = deployed(net.model(net.Softmax(net.conv(x, 6), axis=0)))
    library.assert_same_outputs({"input0": net.random(3, 3, 8, 8)})
    library.model.call("self_check")
