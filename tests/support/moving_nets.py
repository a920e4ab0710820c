"""Seeded random networks that mostly move data, where Arm's compilers merge and drop the most."""

from support.graphs import Net

_LARGEST = {1: 96, 2: 48, 3: 48}


def moving_net(seed):
    net = Net(seed)
    x = net.input(1, 16, *(int(net.rng.choice([8, 12, 16, 16, 19, 24])) for _ in range(2)))
    values, outputs = [x if net.rng.random() < 0.2 else net.conv(x, 32, 3)], []
    for _ in range(net.rng.integers(4, 9)):
        x = values[-1]
        twins = [value for value in values if net.shape(value) == net.shape(x)]
        if y := _pick(net, *_BLOCKS)(net, x, _pick(net, *twins)):
            values.append(y)
            if net.rng.random() < 0.1:
                outputs.append(y)
    last = values[-1] if net.rng.random() < 0.25 and len(values) > 1 else net.conv(values[-1], 16, _pick(net, 1, 3))
    return net.model(*dict.fromkeys([*outputs, last]), net.conv(values[0], 16))


def _pick(net, *values):
    return values[net.rng.integers(len(values))]


def _activation(net, x, twin):
    return _pick(
        net,
        net.Relu,
        net.silu,
        net.Tanh,
        lambda x: net.Clip(x, -0.5, 0.5),
        lambda x: net.Clip(x, -1.0, 1.0),
        lambda x: net.LeakyRelu(x, alpha=0.1),
        lambda x: net.Add(net.Relu(x), 0.7),
    )(x)


def _conv(net, x, twin):
    channels, stride = net.shape(x)[1], _pick(net, 1, 1, 2) if min(net.shape(x)[2:]) > 5 else 1
    if net.rng.random() < 0.3:
        return net.conv(x, channels, 3, stride, group=channels)
    return net.conv(x, _pick(net, channels, 16, 24, 32), _pick(net, 1, 3), stride)


def _concat(net, x, twin):
    axis = _pick(net, 1, 2, 3)
    if net.shape(x)[axis] > _LARGEST[axis] // 2:
        return None
    other = _pick(net, twin, _activation(net, twin, twin))
    return net.Concat(*_pick(net, (x, other), (other, x)), axis=axis)


def _split(net, x, twin):
    axis = _pick(net, 1, 2, 3)
    size = net.shape(x)[axis]
    if size < 8:
        return None
    first = _pick(net, size // 2, size // 2, int(net.rng.integers(3, size - 2)))
    a, b = net.split(x, [first, size - first], axis)
    return _pick(
        net,
        lambda: a,
        lambda: b,
        lambda: net.Concat(b, a, axis=axis),
        lambda: net.Concat(a, _activation(net, b, b), axis=axis),
        lambda: net.Concat(a, b, net.Add(b, net.conv(b, net.shape(b)[1], 3)), axis=axis),
        lambda: net.Add(a, b) if 2 * first == size else b,
    )()


def _add(net, x, twin):
    return _pick(net, lambda y: y, net.Relu)(net.Add(x, twin))


def _pool(net, x, twin):
    if min(net.shape(x)[2:]) < 6:
        return None
    kernel, stride, pad = _pick(net, (2, 2, 0), (3, 2, 1), (3, 1, 1))
    pool = net.AveragePool if stride == 1 and net.rng.random() < 0.5 else net.MaxPool
    return pool(x, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4)


def _upsample(net, x, twin):
    if max(net.shape(x)[2:]) > 16:
        return None
    return net.DepthToSpace(x, blocksize=2) if net.shape(x)[1] % 64 == 0 else net.resize(x, 2)


_BLOCKS = (_activation, _activation, _conv, _conv, _concat, _concat, _split, _split, _add, _pool, _upsample)
