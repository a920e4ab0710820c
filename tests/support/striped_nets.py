"""Seeded random networks for the paths of Arm's compiler that small ones miss: large maps, padding and products."""

from support.direct_forms import excite
from support.exported_forms import pick
from support.graphs import Net

_MOST_VALUES = 600_000


def striped_net(seed):
    """Half of them have maps that fit no SRAM, so that the compiler cuts them into stripes."""
    net = Net(seed)
    sides = (7, 8, 14, 16, 20, 24, 33) if seed % 2 else (40, 56, 65, 80, 104, 127, 160, 200)
    height = pick(net, *sides)
    x = net.input(1, pick(net, 1, 3, 16), height, pick(net, height, *sides))
    x = net.conv(x, _channels(net, x), pick(net, 1, 3))
    for _ in range(net.rng.integers(2, 5)):
        x = pick(net, *_BLOCKS)(net, x, *net.shape(x)[1:]) or x
    return net.model(net.conv(x, pick(net, 4, 16), pick(net, 1, 3)))


def _channels(net, x, growth=1):
    height, width = net.shape(x)[2:]
    return pick(
        net, *(n for n in (4, 8, 16, 24, 32, 48, 64, 128, 272) if n == 4 or n * height * width * growth <= _MOST_VALUES)
    )


def _padded(net, x, channels, height, width):
    kernel, stride = (
        pick(net, (1, 1), (2, 2), (3, 3), (5, 5), (7, 7), (9, 9), (2, 5), (1, 7), (9, 1)),
        pick(net, 1, 1, 2),
    )
    pads = pick(
        net, net.rng.integers(0, 8, 4), net.rng.integers(0, 3, 4), [kernel[0] - 1, kernel[1] - 1, 0, 0], [0] * 4
    )
    if min(height, width) < 2 * max(kernel):
        return None
    if net.rng.random() < 0.3:
        return net.conv(x, channels, kernel, stride, pads, channels)
    return net.conv(x, min(_channels(net, x), 48), kernel, stride, pads)


def _deconv(net, x, channels, height, width):
    kernel, stride = pick(net, 2, 3, 4, 5, 7, 9), pick(net, 1, 2, 2) if height * width < 10_000 else 1
    pads = pick(net, 0, (kernel - 1) // 2)
    extra = pick(net, 0, 1) if pads and stride == 2 else 0
    return net.deconv(x, min(_channels(net, x, stride**2), 32), kernel, stride, pads, output_padding=[extra] * 2)


def _resize(net, x, channels, height, width):
    if 4 * channels * height * width > _MOST_VALUES:
        return None
    sizes = [1, channels, 2 * height - 1, 2 * width - 1]
    return pick(
        net,
        lambda: net.resize(x, 2, "linear", "asymmetric"),
        lambda: net.resize(x, 2, "nearest"),
        lambda: net.Resize(x, "", "", sizes, mode="linear", coordinate_transformation_mode="align_corners"),
    )()


def _pool(net, x, channels, height, width):
    if min(height, width) < 7:
        return None
    return pick(
        net,
        lambda: net.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda: net.MaxPool(x, kernel_shape=[5, 3], pads=[2, 1, 2, 1]),
        lambda: net.MaxPool(x, kernel_shape=[3, 3]),
        lambda: net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]),
        lambda: net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        lambda: net.Add(x, net.conv(net.GlobalAveragePool(x), channels)),
    )()


def _product(net, x, channels, height, width):
    return pick(
        net,
        lambda: net.silu(x),
        lambda: net.silu(net.conv(net.Mul(x, 40.0), channels)),
        lambda: net.HardSwish(x),
        lambda: net.Mul(x, net.conv(x, channels)),
        lambda: excite(net, x),
    )()


def _activation(net, x, channels, height, width):
    return pick(net, net.Relu, net.Tanh, net.Sigmoid, lambda x: net.LeakyRelu(x, alpha=0.1))(x)


def _branches(net, x, channels, height, width):
    """As in a YOLO's neck."""
    half = max(_channels(net, x, 3) // 2, 4)
    first, second = net.split(net.LeakyRelu(net.conv(x, 2 * half), alpha=0.1), [half, half])
    joined = net.Concat(first, second, net.Add(second, net.Relu(net.conv(second, half, 3))), axis=1)
    return net.conv(joined, channels)


_BLOCKS = (_padded, _padded, _padded, _deconv, _resize, _pool, _product, _activation, _branches)
