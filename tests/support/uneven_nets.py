"""Depthwise networks whose first channels differ widely in range, and whose next layer amplifies the narrow ones."""

import numpy as np

from support.graphs import Net

WIDTH = 32


def _excited(net, x):
    return net.Mul(x, net.HardSigmoid(net.conv(net.Relu(net.conv(net.GlobalAveragePool(x), 8)), WIDTH)))


def _uneven(net, image, sizes):
    return net.Conv(image, net.random(len(sizes), 3, 3, 3, scale=0.2) * sizes[:, None, None, None], pads=[1] * 4)


ACTIVATIONS = {"relu": lambda net, x: net.Relu(x), "silu": Net.silu, "hard-swish": lambda net, x: net.HardSwish(x)}
_SHUFFLED = np.arange(WIDTH).reshape(2, -1).T.ravel()
_ROUTES = {
    "direct": lambda net, make, sizes: (make(sizes), sizes),
    "add": lambda net, make, sizes: (net.Add(make(sizes), make(sizes)), sizes),
    "concat": lambda net, make, sizes: (net.Concat(make(sizes[:16]), make(sizes[16:]), axis=1), sizes),
    "shuffle": lambda net, make, sizes: (net.shuffle(make(sizes)), sizes[_SHUFFLED]),
    "split": lambda net, make, sizes: (net.split(make(np.tile(sizes, 2)), [WIDTH, WIDTH])[1], sizes),
    "pool": lambda net, make, sizes: (net.MaxPool(make(sizes), kernel_shape=[2, 2], strides=[2, 2]), sizes),
    "gate": lambda net, make, sizes: (_excited(net, make(sizes)), sizes),
}
ROUTES = tuple(_ROUTES)
"""How the uneven channels reach the depthwise layer."""


def uneven_net(activation, route="direct", spread=300.0):
    """The narrowest channel is `spread` times as narrow as the widest. With ReLUs, that changes no output."""
    net, activate = Net(), ACTIVATIONS[activation]
    image, sizes = net.input(1, 3, 32, 32), net.rng.permutation(np.geomspace(20, 20 / spread, WIDTH))
    x, sizes = _ROUTES[route](net, lambda own: activate(net, _uneven(net, image, own)), sizes)
    x = net.Conv(x, net.random(WIDTH, 1, 3, 3, scale=0.5) / sizes[:, None, None, None], pads=[1] * 4, group=WIDTH)
    return net.model(net.conv(activate(net, net.conv(activate(net, x), 64, 3)), 8))
