"""Attention blocks with heads, areas and biases."""

import numpy as np


def by_tokens(net, x, heads, areas=1):
    """[areas, heads, tokens, depth], as most transformers have it."""
    _, channels, height, width = net.shape(x)
    tokens = net.Transpose(net.Reshape(x, [1, channels, height * width]), perm=[0, 2, 1])
    return net.Transpose(net.Reshape(tokens, [areas, -1, heads, channels // heads]), perm=[0, 2, 1, 3])


def block(net, x, *, areas=1, bias=None, pooled=False, axis=-1, then=lambda net, weights: weights):
    _, channels, height, width = net.shape(x)
    seen = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]) if pooled else x
    q, k, v = (by_tokens(net, net.conv(*each), 2, areas) for each in ((x, 14), (seen, 14), (seen, channels)))
    logits = net.MatMul(net.Div(q, 0.4), net.Transpose(k, perm=[0, 1, 3, 2]))
    logits = logits if bias is None else net.Add(logits, bias.astype(np.float32))
    mixed = net.Transpose(net.MatMul(then(net, net.Softmax(logits, axis=axis)), v), perm=[0, 2, 1, 3])
    return net.Transpose(net.Reshape(mixed, [1, height, width, channels]), perm=[0, 3, 1, 2])


def matching(net, x, heads=2, *, areas=1, bias=None, sharpness=0.05):
    """Each pixel attends to those that are like it. As in YOLO11, one convolution gives all three, for any batch."""
    batch, channels, height, width = net.shape(x)
    depth, eye = channels // heads, np.eye(channels, dtype=np.float32)
    keys = net.rng.normal(size=(heads, 4, channels)).astype(np.float32) * channels**-0.5
    weights = np.concatenate([keys, keys, eye.reshape(heads, depth, channels)], 1).reshape(-1, channels, 1, 1)
    tokens = net.Transpose(net.Reshape(net.Conv(x, weights), [batch, -1, height * width]), perm=[0, 2, 1])
    qkv = net.Transpose(net.Reshape(tokens, [batch * areas, -1, heads, 8 + depth]), perm=[0, 2, 3, 1])
    q, k, v = net.split(qkv, [4, 4, depth], axis=2)
    logits = net.Mul(net.MatMul(net.Transpose(q, perm=[0, 1, 3, 2]), k), sharpness)
    logits = logits if bias is None else net.Add(logits, bias.astype(np.float32))
    mixed = net.MatMul(v, net.Transpose(net.Softmax(logits, axis=-1), perm=[0, 1, 3, 2]))
    rows = net.Reshape(net.Transpose(mixed, perm=[0, 3, 1, 2]), [batch, height, width, channels])
    return net.Transpose(rows, perm=[0, 3, 1, 2])


def scattered_kinds(model, count, seed=0):
    """Noisy pixels of three kinds, at random places, each kind with a tint of its image's. No blur can tell a tint."""
    (given,), rng = model.graph.input[:1], np.random.default_rng(seed)
    batch, channels, *size = (dim.dim_value for dim in given.type.tensor_type.shape.dim)
    kinds = 2 * np.random.default_rng(7).normal(size=(3, channels))

    def image():
        pixels = (kinds + rng.normal(size=kinds.shape))[rng.integers(3, size=size)]
        return np.moveaxis(pixels + 1.5 * rng.normal(size=pixels.shape), 2, 0)

    return [{given.name: np.array([image() for _ in range(batch)], np.float32)} for _ in range(count)]
