"""Whatever stands between two convolutions, the model builds and keeps its outputs."""

import numpy as np
import pytest
from onnx import TensorProto
from support.builds import build
from support.graphs import Net

MAP = [1, 32, 8, 8]
POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}


def through_a_sequence(net, x):
    parts = net.SplitToSequence(x, [16, 16], axis=1)
    return net.HardSwish(net.Concat(net.SequenceAt(parts, 1), net.SequenceAt(parts, 0), axis=1))


def unpooled(net, x):
    return net.MaxUnpool(*net.MaxPool(x, outputs=2, **POOL), **POOL)


def of_unknown_size(net, x):
    total = net.ReduceSum(net.Cast(net.NonZero(net.Greater(x, 99.0)), to=TensorProto.FLOAT))
    return net.Add(x, total)


def in_tokens(net, x):
    tokens = net.Transpose(net.Reshape(x, [1, 32, 64]), perm=[0, 2, 1])
    mixed = net.MatMul(net.LayerNormalization(tokens, net.random(32)), net.random(32, 32, scale=0.2))
    return net.Reshape(net.Transpose(mixed, perm=[0, 2, 1]), MAP)


def convnext(net, x):
    normal = net.LayerNormalization(net.Transpose(x, perm=[0, 2, 3, 1]), net.random(32), net.random(32))
    wide = net.Relu(net.Add(net.MatMul(normal, net.random(32, 64, scale=0.2)), net.random(64)))
    return net.Add(x, net.Transpose(net.MatMul(wide, net.random(64, 32, scale=0.1)), perm=[0, 3, 1, 2]))


def channel_attention_in_one_dimension(net, x):
    row = net.Reshape(net.GlobalAveragePool(x), [1, 1, 32])
    return net.Mul(x, net.Reshape(net.Sigmoid(net.Conv(row, net.random(1, 1, 3), pads=[1, 1])), [1, 32, 1, 1]))


def spatial_attention(net, x):
    summary = net.Concat(net.ReduceMean(x, [1]), net.ReduceMax(x, [1]), axis=1)
    return net.Mul(x, net.Sigmoid(net.conv(summary, 1, 7)))


FORMS = {
    **{
        form.__name__: form
        for form in (
            *(through_a_sequence, unpooled, of_unknown_size, in_tokens, convnext),
            *(channel_attention_in_one_dimension, spatial_attention),
        )
    },
    "instance-norm": lambda net, x: net.InstanceNormalization(x, net.random(32), net.random(32)),
    "lrn": lambda net, x: net.LRN(x, size=3),
    "where": lambda net, x: net.Where(net.Greater(x, 0.0), x, net.Mul(x, 0.1)),
    "square": lambda net, x: net.Pow(x, 2),
    "double": lambda net, x: net.Cast(net.Neg(net.Cast(x, to=TensorProto.DOUBLE)), to=TensorProto.FLOAT),
    "computed-weights": lambda net, x: net.Conv(x, net.Reshape(net.Slice(x, [0], [4], [2]), [32, 32, 1, 1])),
    "constant-part": lambda net, x: net.Concat(x, net.random(1, 2, 8, 8), axis=1),
    "empty-part": lambda net, x: net.Concat(x, net.Slice(x, [0], [0], [1]), axis=1),
    "position-embedding": lambda net, x: net.Add(x, net.random(1, 32, 8, 8)),
    "mask": lambda net, x: net.Mul(x, net.random(8, 8)),
    "widening-constant": lambda net, x: net.Add(net.conv(x, 1), net.random(4, 1, 1)),
    "zero-gain": lambda net, x: net.Add(net.Mul(net.Relu(x), 0.0), net.Tanh(x)),
    "batch-of-two": lambda net, x: net.Reshape(net.conv(net.Reshape(x, [2, 16, 8, 8]), 16, 3), MAP),
    "swapped-sides": lambda net, x: net.Transpose(x, perm=[0, 1, 3, 2]),
    "flipped": lambda net, x: net.Slice(x, [-1], [-99], [3], [-1]),
    "dilated-pool": lambda net, x: net.MaxPool(x, dilations=[2, 2], **POOL),
    "pool-past-the-edge": lambda net, x: net.MaxPool(net.conv(x, 32, 2, pads=0), pads=[1] * 4, ceil_mode=1, **POOL),
    "cubic": lambda net, x: net.resize(x, 2, "cubic"),
    "resize-on-axes": lambda net, x: net.Resize(x, "", [2.0, 2.0], axes=[2, 3]),
    "pad-on-axes": lambda net, x: net.Pad(x, [1, 2], "", [-1]),
    "wrap": lambda net, x: net.Pad(x, [0, 0, 1, 1] * 2, mode="wrap"),
    "even-split": lambda net, x: net.Split(x, outputs=3, num_outputs=3, axis=1)[2],
    "dropout-with-mask": lambda net, x: net.Dropout(x, 0.5, outputs=2)[0],
    "clip-without-bounds": lambda net, x: net.Clip(x),
    "computed-bound": lambda net, x: net.Clip(x, net.ReduceMean(x, keepdims=0)),
    "grid-sample": lambda net, x: net.GridSample(x, np.tanh(net.random(1, 8, 8, 2))),
}


@pytest.mark.parametrize("name", FORMS)
def test_model_builds_and_keeps_its_outputs(name, tmp_path):
    net = Net(opset=19)
    x = FORMS[name](net, net.conv(net.input(1, 8, 8, 8), 32, 3))
    channels = 32 if name in ("through_a_sequence", "of_unknown_size") else net.shape(x)[1]
    built = build(net.model(net.Conv(x, net.random(32, channels, 3, 3, scale=0.1), pads=[1] * 4)), tmp_path)
    # Rounding can move a maximum, and hard-swish is fitted.
    assert built.error() < (0.25 if name in ("unpooled", "through_a_sequence") else 0.06)
