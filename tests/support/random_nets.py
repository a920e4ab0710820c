"""Seeded random convolutional networks, made of the forms that the exact passes must handle."""

import numpy as np

from support.awkward_forms import AWKWARD, INPUTS, recurrent_state
from support.exported_forms import FORMS, ONE_IMAGE_ONLY, pick
from support.graphs import Net


def random_net(seed, exported_forms=False, awkward_forms=False):
    """With `exported_forms` it draws those too, and now and then a batch. Likewise `awkward_forms`, and such inputs."""
    net = Net(seed)
    batch = 2 if exported_forms and seed % 10 == 9 else 1
    extra = [block for name, block in FORMS.items() if batch == 1 or name not in ONE_IMAGE_ONLY] * exported_forms
    height, width = net.rng.integers(8, 29, 2).tolist()
    if awkward_forms and net.rng.random() < 0.5:
        x = pick(net, *INPUTS.values())(net, batch, height, width)
    else:
        x = net.input(batch, int(net.rng.choice([1, 3, 4, 16])), height, width)
    if net.rng.random() < 0.8:
        x = net.conv(x, _channels(net), 3)
    outputs = []
    for _ in range(net.rng.integers(2, 6)):
        blocks = extra if extra and net.rng.random() < 0.4 and np.prod(net.shape(x)[2:]) <= 1600 else BLOCKS
        if awkward_forms and net.rng.random() < 0.4 and np.prod(net.shape(x)[2:]) <= 1600:
            blocks = list(AWKWARD.values())
        x = pick(net, *blocks)(net, x, *net.shape(x)[1:]) or x
        if net.rng.random() < 0.08 and not x.startswith("input"):
            outputs.append(x)
    if net.rng.random() < 0.3:
        x = pick(net, *RARE_BLOCKS)(net, x, *net.shape(x)[1:]) or x
    if awkward_forms and net.rng.random() < 0.2:
        outputs.append(x := recurrent_state(net, x, *net.shape(x)[1:]))
    return net.model(*dict.fromkeys([*outputs, net.conv(x, _channels(net))]))


def options_for(seed):
    """Every mix of the options that change which operators are written, the default driver most."""
    return {"driver": ("23.02", "23.02", "25.03")[seed % 3], "resize": ("deconv", "keep")[seed % 2]}


def _channels(net):
    return int(net.rng.choice([4, 6, 8, 12, 16, 24, 32]))


def _activation(net, x, channels, height, width):
    return pick(
        net,
        lambda: net.Relu(x),
        lambda: net.Clip(x, 0.0, 6.0),
        lambda: net.Clip(x, -0.7, 1.3),
        lambda: net.LeakyRelu(x, alpha=pick(net, 0.1, 0.3, 0.0, 1.5)),
        lambda: net.PRelu(x, net.random(channels, 1, 1, scale=0.4)),
        lambda: net.HardSigmoid(x),
        lambda: net.Tanh(x),
        lambda: net.Sigmoid(x),
    )()


def _conv(net, x, channels, height, width):
    kernel = pick(net, 1, 2, 3, 3, 4, 5, 6, (1, 3), (3, 1), (1, 7), 11)
    kernel, dilation = np.broadcast_to(kernel, 2), pick(net, 1, 1, 1, 2, 6)
    extent = (kernel - 1) * dilation + 1
    pads = pick(net, np.tile(extent // 2, 2), np.tile(extent // 2, 2), np.zeros(4, int), net.rng.integers(0, 3, 4))
    if np.any(np.array([height, width]) + pads[:2] + pads[2:] - extent < 2) or extent.max() > 13:
        return None
    group = pick(net, 1, 1, channels, 2 if channels % 2 == 0 else 1)
    outputs = group * pick(net, 1, 1, 2) if group == channels else _channels(net)
    stride = pick(net, 1, 1, 1, 2, 2, 3, 4, (2, 1), (1, 2))
    y = net.conv(x, outputs, kernel, stride, pads, group, dilations=[dilation] * 2)
    return _activation(net, y, outputs, 0, 0) if net.rng.random() < 0.5 else y


def _deconv(net, x, channels, height, width):
    if max(height, width) > 20 or min(height, width) < 3:
        return None
    kernel, pads, extra = pick(net, (2, 0, 0), (2, 0, 0), (3, 1, 1), (3, 0, 0), (4, 1, 0), (5, 2, 1), (3, 1, 0))
    group = pick(net, 1, 1, channels)
    y = net.deconv(x, channels if group > 1 else _channels(net), kernel, 2, pads, group, output_padding=[extra] * 2)
    return net.Relu(y) if net.rng.random() < 0.5 else y


def _pool(net, x, channels, height, width):
    kernel, stride = pick(net, (2, 2), (3, 2), (3, 1), (5, 1), (2, 1), (3, 3))
    if min(height, width) <= kernel:
        return None
    pad = pick(net, 0, kernel // 2) if kernel > 2 else 0
    attributes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    attributes["ceil_mode"] = int(pad == 0 and net.rng.random() < 0.4)
    if net.rng.random() < 0.6:
        return net.MaxPool(x, **attributes)
    return net.AveragePool(x, count_include_pad=pick(net, 0, 1), **attributes)


def _resize(net, x, channels, height, width):
    if max(height, width) > 16:
        return net.resize(x, 0.5, "linear") if height % 2 == width % 2 == 0 else None
    return net.resize(x, pick(net, 2, 2, 4), pick(net, "nearest", "linear"), pick(net, None, "asymmetric"))


def _residual(net, x, channels, height, width):
    branch = net.conv(net.Relu(net.conv(x, _channels(net))), channels, 3)
    y = pick(net, net.Add, net.Add, net.Sub)(x, pick(net, branch, branch, branch, x) if channels > 16 else branch)
    return net.Relu(y) if net.rng.random() < 0.4 else y


def _concat(net, x, channels, height, width):
    parts = [net.Relu(net.conv(x, _channels(net), pick(net, 1, 3))) for _ in range(pick(net, 1, 2))]
    return net.Concat(*pick(net, [x, *parts], [*parts, x], [x, x, *parts]), axis=1)


def _split(net, x, channels, height, width):
    if channels < 4:
        return None
    first = int(net.rng.integers(1, channels))
    if net.rng.random() < 0.5:
        left, right = net.split(x, [first, channels - first])
    else:
        left, right = net.Slice(x, [0], [first], [1]), net.Slice(x, [first], [channels], [1])
    changed = net.Add(right, net.conv(right, channels - first, 3))
    return pick(net, lambda: net.Concat(left, right, changed, axis=1), lambda: changed)()


def _shuffle(net, x, channels, height, width):
    return net.shuffle(x) if channels % 2 == 0 else None


def _arithmetic(net, x, channels, height, width):
    values = pick(net, net.rng.uniform(0.5, 2), net.rng.uniform(0.5, 2, (channels, 1, 1)), -0.75)
    return pick(net, net.Add, net.Mul, net.Sub, net.Div, lambda x, _: net.batch_norm(x))(x, values)


def _pad(net, x, channels, height, width):
    top, left, bottom, right = net.rng.integers(0, 3, 4).tolist()
    mode = pick(net, "constant", "constant", "edge", "reflect" if min(height, width) > 6 else "edge")
    return net.Pad(x, [0, 0, top, left, 0, 0, bottom, right], mode=mode)


def _rearrange(net, x, channels, height, width):
    if height % 2 == width % 2 == 0 and channels <= 24 and net.rng.random() < 0.5:
        return net.SpaceToDepth(x, blocksize=2)
    if channels % 4 == 0 and max(height, width) <= 20:
        return net.DepthToSpace(x, blocksize=2, mode=pick(net, "DCR", "CRD"))
    return net.Slice(x, [1, 0], [height, width - 1], [2, 3]) if min(height, width) > 3 else None


def _global_pool(net, x, channels, height, width):
    return net.GlobalAveragePool(x) if net.rng.random() < 0.4 else None


def _context(net, x, channels, height, width):
    pooled = pick(net, net.GlobalAveragePool, net.GlobalMaxPool)(x)
    return net.Add(x, net.conv(pick(net, pooled, pooled, x), pick(net, channels, 1)))


def _odd_resize(net, x, channels, height, width):
    down, across = pick(net, (3, 3), (2, 1), (1, 3))
    sizes = [net.shape(x)[0], channels, down * height, across * width]
    return net.Resize(x, "", "", sizes, mode=pick(net, "nearest", "linear")) if max(height, width) <= 16 else None


def _dense(net, x, channels, height, width):
    if max(height, width) > 12:
        return None
    weights = net.random(channels * height * width, 10, scale=(channels * height * width) ** -0.5)
    row = net.Flatten(pick(net, x, net.Transpose(x, perm=[0, 2, 3, 1])))
    return net.Reshape(net.Relu(net.MatMul(row, weights)), [-1, 10, 1, 1])


def _embedding(net, x, channels, height, width):
    return net.Add(x, net.random(1, channels, height, width, scale=0.3))


RARE_BLOCKS = (_context, _odd_resize, _dense, _embedding)
BLOCKS = (
    *(_conv, _conv, _conv, _activation, _deconv, _pool, _pool, _resize, _residual, _concat, _split, _shuffle),
    *(_arithmetic, _pad, _rearrange, _global_pool),
)
