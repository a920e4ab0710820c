"""What exporters write between two convolutions, and an NPU has no operator for.

Each takes a net, a feature map and its channels, height and width. It gives a feature map, or None for a size that it
does not suit.
"""

import numpy as np

from support.graphs import Net

FORMS = {}
END = -(2**31)


def form(block):
    FORMS[block.__name__] = block
    return block


def pick(net, *values):
    return values[net.rng.integers(len(values))]


def conv_nd(net, x, outputs, kernel, op="Conv", group=1, **attributes):
    inputs = net.shape(x)[1]
    sides = (outputs, inputs // group) if op == "Conv" else (inputs, outputs // group)
    weights = net.random(*sides, *kernel, scale=(inputs // group * np.prod(kernel)) ** -0.5)
    return net.node(op, x, weights, net.random(outputs, scale=0.2), group=group, **attributes)


def linear(net, x, outputs):
    inputs = net.shape(x)[-1]
    return net.Add(net.MatMul(x, net.random(inputs, outputs, scale=inputs**-0.5)), net.random(outputs, scale=0.2))


def mean(net, x, axes, op="ReduceMean", **attributes):
    return net.node(op, x, axes, **attributes) if net.opset >= 18 else net.node(op, x, axes=axes, **attributes)


def as_sequence(net, x):
    return net.Reshape(x, [0, 0, -1])


def as_tokens(net, x):
    return net.Transpose(as_sequence(net, x), perm=[0, 2, 1])


def from_tokens(net, x, h, w):
    return net.Reshape(net.Transpose(x, perm=[0, 2, 1]), [0, 0, h, w])


@form
def sequence(net, x, c, h, w):
    stride, dilation = pick(net, (1, 1), (2, 1), (3, 1), (1, 2), (1, 8))
    y = conv_nd(net, as_sequence(net, x), 16, [3], strides=[stride], dilations=[dilation], pads=[2 * dilation, 0])
    y = net.Relu(net.batch_norm(y))
    y = net.Add(y, conv_nd(net, y, 16, [5], group=pick(net, 1, 16), pads=[2, 2]))
    return net.Unsqueeze(y, [pick(net, 2, 3)])


@form
def sequence_u_net(net, x, c, h, w):
    if h * w % 2 or h * w > 200:
        return None
    skip = net.Relu(conv_nd(net, net.Pad(as_sequence(net, x), [0, 0, 1, 0, 0, 1], mode="edge"), 16, [3]))
    low = pick(net, net.MaxPool, net.AveragePool)(skip, kernel_shape=[2], strides=[2])
    if net.rng.random() < 0.5:
        up = conv_nd(net, low, 16, [4], "ConvTranspose", strides=[2], pads=[1, 1])
    else:
        up = net.Resize(low, "", [1.0, 1.0, 2.0], mode=pick(net, "nearest", "linear"))
    y = net.Add(net.Concat(skip, up, axis=1), net.random(32, 1))
    return net.Reshape(conv_nd(net, net.Relu(y), 8, [1]), [0, 0, h, w])


@form
def pooled_sequence(net, x, c, h, w):
    y = as_sequence(net, x)
    return net.Reshape(conv_nd(net, net.Sub(y, mean(net, y, [2])), 8, [1]), [0, 0, h, w])


@form
def token_mlp(net, x, c, h, w):
    tokens = net.Add(as_tokens(net, x), net.random(1, h * w, c, scale=0.3))
    return from_tokens(net, net.Add(tokens, linear(net, net.Relu(linear(net, tokens, 24)), c)), h, w) if c > 1 else None


@form
def rows_of_pixels(net, x, c, h, w):
    rows = net.Reshape(net.Transpose(x, perm=[0, 2, 3, 1]), [-1, c])
    y = net.Relu(net.Gemm(rows, net.random(12, c, scale=c**-0.5), net.random(12), transB=1))
    return net.Transpose(net.Reshape(y, [-1, h, w, 12]), perm=[0, 3, 1, 2])


@form
def volume(net, x, c, h, w):
    if c % 4 or min(h, w) < 4:
        return None
    y = conv_nd(net, net.Reshape(x, [0, c // 4, 4, h, w]), 6, [3, 3, 3], pads=[1] * 6, strides=[pick(net, 1, 2), 1, 1])
    y = pick(net, net.MaxPool, net.AveragePool)(net.Relu(net.batch_norm(y)), kernel_shape=[2] * 3, strides=[2] * 3)
    return net.Reshape(y, [0, -1, h // 2, w // 2])


@form
def summed_groups(net, x, c, h, w):
    return None if c % 2 else net.ReduceSum(net.Reshape(x, [0, 2, c // 2, h, w]), [1], keepdims=0)


@form
def two_images(net, x, c, h, w):
    both = net.Relu(net.conv(net.Concat(x, net.conv(x, c), axis=0), 16, 3))
    return net.Sub(*net.split(both, [net.shape(x)[0]] * 2, axis=0))


@form
def windows(net, x, c, h, w):
    if h % 2 or w % 2:
        return None
    tiles = net.Transpose(net.Reshape(x, [1, c, 2, h // 2, 2, w // 2]), perm=[0, 2, 4, 1, 3, 5])
    y = net.Relu(net.conv(net.Reshape(tiles, [4, c, h // 2, w // 2]), 8, 3))
    y = net.Transpose(net.Reshape(y, [1, 2, 2, 8, h // 2, w // 2]), perm=[0, 3, 1, 4, 2, 5])
    return net.Reshape(y, [1, 8, h, w])


@form
def odd_deconv(net, x, c, h, w):
    strides, kernel = pick(
        net, ([3, 3], [5, 5]), ([3, 3], [3, 3]), ([1, 2], [3, 4]), ([3, 1], [2, 3]), ([2, 5], [2, 5])
    )
    y = conv_nd(
        net, x, c, kernel, "ConvTranspose", pick(net, 1, c), strides=strides, pads=[pick(net, 0, min(h, w, 2) - 1)] * 4
    )
    return net.Relu(y) if 3 < min(h, w) <= max(h, w) <= 16 else None


@form
def pixel_shuffle(net, x, c, h, w):
    down, across = pick(net, (3, 3), (1, 2), (2, 1), (3, 2))
    y = net.conv(x, 4 * down * across)
    if down == across:
        return net.DepthToSpace(y, blocksize=3, mode=pick(net, "DCR", "CRD"))
    y = net.Transpose(net.Reshape(y, [0, 4, down, across, h, w]), perm=[0, 1, 4, 2, 5, 3])
    return net.Reshape(y, [0, 4, h * down, w * across])


@form
def stacked_lines(net, x, c, h, w):
    axis = pick(net, 1, 2, 3)
    both = net.Concat(*(net.Unsqueeze(each, [axis + 1]) for each in (x, net.conv(x, c))), axis=axis + 1)
    return net.Reshape(both, [0, *(size * (1 + (at == axis)) for at, size in enumerate((c, h, w), 1))])


@form
def vector_to_map(net, x, c, h, w):
    row = net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.random(c, 8 * 12, scale=c**-0.5), net.random(96))
    return net.Relu(net.batch_norm(net.Reshape(row, [-1, 8, 3, 4])))


@form
def flattened_and_joined(net, x, c, h, w):
    if max(h, w) > 12:
        return None
    parts = [net.Flatten(x), net.Flatten(net.GlobalAveragePool(x)), np.tile(net.random(1, 3), (net.shape(x)[0], 1))]
    row = net.Concat(*parts, axis=1)
    return net.Reshape(net.Relu(linear(net, row, 12)), [-1, 12, 1, 1])


@form
def coordinates(net, x, c, h, w):
    grid = np.tile(np.stack(np.meshgrid(np.linspace(0, 1, w), np.linspace(0, 1, h)))[None], (net.shape(x)[0], 1, 1, 1))
    joined = net.Concat(*pick(net, (x, grid), (grid, x), (x, grid, x)), axis=1)
    return pick(net, net.conv(joined, 8, 3, pick(net, 1, 2)), net.Relu(joined))


@form
def constant_lines(net, x, c, h, w):
    batch = net.shape(x)[0]
    axis, lines = pick(net, (2, net.random(1, c, 2, w)), (3, np.zeros((1, c, h, 3))), (3, net.random(1, c, h, 1)))
    lines = np.tile(lines, (batch, 1, 1, 1))
    return net.Concat(*pick(net, (x, lines), (lines, x), (x, lines, x)), axis=axis)


@form
def constant_map(net, x, c, h, w):
    values = net.random(*pick(net, (1, c, h, w), (h, w), (1, 1, h, 1)), scale=0.5)
    small = net.GlobalAveragePool(x)
    return pick(
        net, net.Sub(x, values), net.Sub(values, x), net.Max(x, values), net.Min(values, x), net.Add(small, values)
    )


@form
def mask(net, x, c, h, w):
    rows, columns = np.arange(h)[:, None] >= h // 3, np.arange(w) < w - 2
    ramp = np.linspace(1, 2, h)[:, None] * net.rng.uniform(0.5, 2, (c, 1, 1))
    choices = net.Mul(x, 1.0 * (rows & columns)), net.Div(x, ramp), net.Where(rows, x, 0.5)
    return pick(net, *choices) if min(h, w) > 3 else None


@form
def across_channels(net, x, c, h, w):
    if c < 3:
        return None
    return pick(
        net,
        net.Sub(x, mean(net, x, [1])),
        net.Concat(x, net.ReduceSum(x, [1]), axis=1),
        net.CumSum(x, np.array(1), reverse=pick(net, 0, 1)),
        net.Einsum(x, net.random(6, c), equation="bchw,oc->bohw"),
    )


@form
def along_lines(net, x, c, h, w):
    if c * max(h, w) > 512 or min(h, w) < 2:
        return None
    axis = pick(net, 2, 3)
    return pick(
        net,
        net.Add(x, net.conv(mean(net, x, [axis]), c)),
        net.CumSum(x, np.array(axis), exclusive=pick(net, 0, 1)),
        net.MatMul(x, net.random(w, 9, scale=w**-0.5)),
        net.MatMul(net.random(5, h, scale=h**-0.5), x),
    )


@form
def moved(net, x, c, h, w):
    if min(h, w) < 4 or max(h, w) > 24:
        return None
    axis = pick(net, 2, 3)
    rolled = net.Concat(net.Slice(x, [-2], [99], [axis]), net.Slice(x, [0], [-2], [axis]), axis=axis)
    return pick(
        net,
        net.Add(x, net.Slice(x, [-1], [END], [axis], [-1])),
        net.Slice(x, [-1, -1], [END, END], [2, 3], [-1, -1]),
        net.Add(x, rolled),
        net.Transpose(x, perm=[0, 1, 3, 2]),
        net.Tile(x, [1, 1, 2, 3]),
        net.Gather(x, [3, 0, 0, 2], axis=axis),
        net.Reshape(x, [0, c // 2, 2 * h, w]) if c % 2 == 0 else rolled,
    )


@form
def odd_resize(net, x, c, h, w):
    if not 4 <= min(h, w) <= max(h, w) <= 14 or c > 24:
        return None
    sizes = pick(net, (h * 3 // 2, w * 3 // 2), (h - 1, w + 3), (2 * h, w // 2))
    return net.Resize(x, "", "", [net.shape(x)[0], c, *sizes], mode=pick(net, "nearest", "linear", "cubic"))


@form
def wide_dilation(net, x, c, h, w):
    rate = pick(net, 5, 6, 12, 24)
    pads = pick(net, rate, rate, 0 if min(h, w) > 2 * rate + 2 else rate)
    return net.conv(x, c, 3, pick(net, 1, 1, 2), pads, pick(net, 1, c), dilations=[rate] * 2)


ONE_IMAGE_ONLY = ("windows",)


def around(block, seed=0, batch=1, size=(8, 12), opset=17):
    net = Net(seed, opset)
    x = net.Relu(net.conv(net.input(batch, 3, *size), 16, 3))
    return net.model(net.conv(block(net, x, 16, *size), 8))
