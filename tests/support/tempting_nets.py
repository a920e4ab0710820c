"""Small networks whose plainest translation to TFLite would be a form that TVM gets wrong."""

from support.graphs import Net

POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}


def _features(net, x):
    return net.Relu(net.conv(x, 16, 3))


def _shifted(net, x):
    return net.Add(_features(net, x), 0.7)


def _padded(net, x, value):
    return net.conv(net.Pad(_features(net, x), [0, 0, 1, 1] * 2, value), 16, 3, pads=0)


def _doubled(net, x):
    return net.Add(x, x)


_FORMS = {
    "resize-first": lambda net, x: net.conv(net.resize(x, 2), 16),
    "resize-after-a-first-pool": lambda net, x: net.conv(net.resize(net.MaxPool(x, **POOL), 2), 16),
    "resize-last": lambda net, x: net.resize(_features(net, x), 2),
    "resize-before-a-last-pool": lambda net, x: net.MaxPool(net.resize(_features(net, x), 2), **POOL),
    "resize-twice": lambda net, x: net.conv(net.resize(_features(net, x), 4), 16),
    "resize-with-flags": lambda net, x: net.conv(net.Resize(_features(net, x), "", [1.0, 1.0, 2.0, 2.0]), 16),
    "pool-of-stride-one": lambda net, x: net.MaxPool(_features(net, x), kernel_shape=[5, 5], pads=[2] * 4),
    "add-before-a-padded-conv": lambda net, x: net.conv(_shifted(net, x), 16, 3),
    "add-far-from-zero": lambda net, x: net.conv(net.Add(_features(net, x), 40.0), 16, 3),
    "add-before-an-activation": lambda net, x: net.conv(net.Tanh(_shifted(net, x)), 16),
    "add-on-one-channel": lambda net, x: net.conv(net.Tanh(net.Add(net.Relu(net.conv(x, 1)), 0.7)), 16),
    "add-before-a-concat": lambda net, x: net.conv(net.Relu(net.Concat(_shifted(net, x), x, axis=1)), 16),
    "add-before-a-concat-of-rows": lambda net, x: net.conv(net.Concat(_shifted(net, x), x, axis=2), 16, 3),
    "add-before-a-split": lambda net, x: net.conv(net.Concat(net.split(_shifted(net, x), [3, 5], 2)[0], x, axis=2), 16),
    "mul": lambda net, x: net.conv(net.Tanh(net.Mul(_features(net, x), 0.4)), 16),
    "split-with-a-spare-part": lambda net, x: net.conv(net.split(net.conv(x, 48), [16, 16, 16])[1], 16),
    "crop": lambda net, x: net.conv(net.Slice(_features(net, x), [1, 2], [7, 7], [2, 3]), 16),
    "add-to-itself": lambda net, x: net.conv(_doubled(net, _features(net, x)), 16),
    "add-to-its-own-relu": lambda net, x: net.conv(net.Add(y := _features(net, x), net.Relu(y)), 16),
    "pad-with-a-value": lambda net, x: _padded(net, x, 0.5),
    "deconv-with-relu": lambda net, x: net.conv(net.Relu(net.deconv(x, 16, 2)), 16),
    "deconv-with-relu6": lambda net, x: net.conv(net.Clip(net.deconv(x, 16, 2), 0.0, 6.0), 16),
    "attention": lambda net, x: net.conv(net.attention(_features(net, x)), 16),
}
NAMES = tuple(_FORMS)
OPTIONS = {"resize": "keep", "attention": "cpu"}
"""What leaves the most for the TFLite writer to get right."""


def tempting_net(name):
    net = Net()
    return net.model(_FORMS[name](net, net.input(1, 16, 8, 8)))
