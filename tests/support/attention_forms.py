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
