"""The backward graph against finite differences of the forward one."""

import numpy as np
import onnx_graphsurgeon as gs
import pytest
from support.graphs import Net, random_feeds, run_onnx

from graphfix.ir.convert import from_onnx, to_onnx
from graphfix.ir.gradients import add_gradients, is_differentiable
from graphfix.ir.network import upstream
from graphfix.ir.normalize import normalize

BLOCKS = {
    "conv": lambda n, x: n.conv(x, 5, (3, 2), pads=[2, 0, 0, 1]),
    "strided conv": lambda n, x: n.conv(x, 6, 3, 2, pads=0),
    "grouped, dilated conv": lambda n, x: n.conv(x, 6, 3, pads=2, group=2, dilations=[2, 2]),
    "strided depthwise": lambda n, x: n.conv(x, 8, 5, 2, group=8),
    "overpadded conv": lambda n, x: n.conv(x, 4, 1, pads=1),
    "deconv": lambda n, x: n.deconv(x, 4, 4, pads=1, group=2),
    "deconv with output padding": lambda n, x: n.deconv(x, 4, 3, pads=0, output_padding=[1, 1]),
    "rectifiers": lambda n, x: n.Sum(n.Relu(x), n.LeakyRelu(x, alpha=0.3), n.Clip(x, -0.5, 0.7)),
    "smooth activations": lambda n, x: n.Sub(n.silu(x), n.Tanh(n.HardSwish(x))),
    "batch norm": lambda n, x: n.batch_norm(x),
    "gate": lambda n, x: n.Mul(x, n.Sigmoid(n.GlobalAveragePool(x))),
    "quotient": lambda n, x: n.Div(x, n.Add(n.Sigmoid(n.ReduceMean(x, axes=[1])), 1.0)),
    "max pool": lambda n, x: n.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "average pool": lambda n, x: n.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2]),
    "nearest": lambda n, x: n.resize(x, 2),
    "bilinear": lambda n, x: n.resize(x, 1.5, "linear"),
    "split and concat": lambda n, x: n.Concat(n.split(x, [2, 3, 3])[1], x, axis=1),
    "shuffle": lambda n, x: n.shuffle(x),
    "slice and pad": lambda n, x: n.Pad(n.Slice(x, [1], [7], [2], [2]), [0, 0, 1, 2, 0, 0, 0, 1]),
    "gather": lambda n, x: n.Gather(x, [0, 3, 3], axis=1),
    "attention": lambda n, x: n.attention(x),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_the_gradient_predicts_a_small_change(block):
    net = Net()
    model = net.model(BLOCKS[block](net, net.input(1, 8, 8, 10)))
    network = from_onnx(normalize(model))
    assert all(map(is_differentiable, network.nodes))
    (x,), (y,) = network.inputs, network.outputs
    seed = net.random(*y.shape)
    gradient = add_gradients(network, {y.name: gs.Variable("seed", np.float32, y.shape)})[x.name]
    backward = network.extract(upstream([gradient]), [gradient])
    values = random_feeds(model)[0][x.name]
    feeds = {name: each for name, each in ((x.name, values), ("seed", seed)) if name in backward.tensors()}
    (got,) = run_onnx(to_onnx(backward), feeds).values()
    for step in (net.random(*x.shape, scale=1e-3) for _ in range(3)):
        above, below = (run_onnx(model, {x.name: values + sign * step})[y.name] for sign in (1, -1))
        change, scale = np.sum((above - below) * seed) / 2, 1e-3 * float(np.linalg.norm(got))
        assert np.sum(got * step) == pytest.approx(change, abs=0.03 * scale)
