"""Seeded models of one operator, around the limits that the Ethos-U NPUs have."""

from support.graphs import Net


def _pick(net, *values):
    return values[net.rng.integers(len(values))]


def _strides(net):
    return _pick(net, (1, 1), (2, 2), (2, 2), (3, 3), (4, 4), (5, 5), (1, 2), (3, 1), (4, 1), (2, 6))


def _conv(net, x, channels, size):
    kernel, dilation = net.rng.integers(1, 6, 2), _pick(net, 1, 1, 1, 2, 3)
    group = _pick(net, 1, 1, channels)
    padding = _pick(net, {"pads": 0}, {"pads": net.rng.integers(0, 3, 4)}, {"auto_pad": "SAME_UPPER"})
    dilations = [1 if "auto_pad" in padding else dilation] * 2
    return net.conv(x, channels if group > 1 else 8, kernel, _strides(net), group=group, dilations=dilations, **padding)


def _deconv(net, x, channels, size):
    stride = _pick(net, 1, 2, 2, 2, 3, 4)
    excess = _pick(net, 0, 1, 2, 3)
    cropped = _pick(net, 0, excess, max(excess - 1, 0))
    return net.deconv(x, 8, stride + excess, stride, [cropped // 2] * 2 + [cropped - cropped // 2] * 2)


def _pool(net, x, channels, size):
    kernel = _pick(net, [2, 2], [3, 3], [5, 5], [8, 8], [9, 9], [3, 11], [13, 13])
    padding = _pick(net, "VALID", "SAME_UPPER")
    return _pick(net, net.MaxPool, net.AveragePool)(x, kernel_shape=kernel, strides=_strides(net), auto_pad=padding)


def _resize(net, x, channels, size):
    down, across = _pick(net, (2, 2), (2, 2), (4, 4), (8, 8), (3, 3), (16, 16), (2, 4), (2, 1), (0.5, 0.5), (1.5, 1.5))
    mode, form = _pick(
        net, ("nearest", "asymmetric"), *(("linear", f) for f in ("asymmetric", "half_pixel", "align_corners"))
    )
    corners = form == "align_corners" and net.rng.random() < 0.7
    sizes = [int((side - corners) * factor) + corners for side, factor in zip(size, (down, across), strict=True)]
    attributes = {"mode": mode, "coordinate_transformation_mode": form, "nearest_mode": "floor"}
    return net.Resize(x, "", "", [1, channels, *sizes], **attributes)


def _elementwise(net, x, channels, size):
    def other():
        return net.input(*_pick(net, (1, channels, *size), (1, channels, 1, 1), (1, 1, *size)))

    return _pick(
        net,
        *(lambda op=op: net.node(op, x) for op in ("Relu", "Sigmoid", "Tanh", "HardSwish", "GlobalAveragePool")),
        lambda: net.LeakyRelu(x, alpha=_pick(net, 0.1, 1.5, -0.5)),
        lambda: net.Add(x, other()),
        lambda: net.Mul(x, other()),
        lambda: net.Concat(x, net.input(1, channels, *size), axis=_pick(net, 1, 2, 3)),
        lambda: net.DepthToSpace(x, blocksize=2) if channels % 4 == 0 else net.Clip(x, 0.0, 6.0),
    )()


def single_operator(seed):
    net = Net(seed)
    channels, size = int(net.rng.choice([3, 4, 8, 20])), net.rng.integers(13, 25, 2).tolist()
    make = _pick(net, _conv, _conv, _deconv, _pool, _pool, _resize, _resize, _elementwise)
    return net.model(make(net, net.input(1, channels, *size), channels, size))
