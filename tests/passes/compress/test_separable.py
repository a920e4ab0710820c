import numpy as np
import pytest
from support.graphs import Net
from support.rewriting import apply, plan

from graphfix import GraphfixError
from graphfix.passes import MakeSeparable


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_that_is_separable_is_kept_exactly(stride):
    net = Net()
    weights = net.random(24, 16, 1, 1) * net.random(1, 16, 3, 3)
    model = net.model(
        net.Conv(net.input(1, 16, 9, 8), weights, net.random(24), pads=[1, 0, 1, 2], strides=[stride] * 2)
    )
    assert apply(model, MakeSeparable()).assert_exact().ops == ["Conv", "Conv"]


def test_a_deconvolution_that_is_separable_is_kept_exactly():
    net = Net()
    weights = net.random(16, 24, 1, 1) * net.random(1, 24, 4, 4)
    model = net.model(net.ConvTranspose(net.input(1, 16, 5, 6), weights, net.random(24), pads=[1] * 4, strides=[2, 2]))
    assert apply(model, MakeSeparable()).assert_exact().ops == ["Conv", "ConvTranspose"]


def test_data_improves_on_the_factorization():
    net = Net()
    smooth = net.AveragePool(net.Relu(net.input(1, 16, 24, 24)), kernel_shape=[5, 5])
    model = net.model(net.conv(smooth, 16, 3, pads=0))
    assert apply(model, MakeSeparable(), samples=8).error() < 0.7 * apply(model, MakeSeparable()).error()


def test_only_layers_that_the_cost_model_finds_faster_are_split():
    net = Net()
    thin, wide = net.conv(net.input(1, 16, 96, 96), 16, 3), net.conv(net.input(1, 256, 7, 7), 256, 3)
    result = plan(net.model(thin, wide), separable=True)
    (outcome,) = (outcome for outcome in result.outcomes if outcome.name == "make-separable")
    assert (outcome.rewritten, list(outcome.declined)) == (["Conv_1"], ["Conv_0"])


def test_grouped_pointwise_layers_need_a_target_that_runs_them():
    net = Net()
    in_group = np.arange(16)[:, None] % 4 == np.arange(16) // 4
    weights = (net.random(16, 16) * in_group)[:, :, None, None] * net.random(1, 16, 3, 3)
    model = net.model(net.Conv(net.input(1, 16, 8, 8), weights, net.random(16)))
    result = plan(model, target="jetson-tx2", separable=True, pointwise_groups=4).assert_exact_and_supported()
    assert result.ops == ["Conv", "Conv", "Gather"]
    with pytest.raises(GraphfixError, match="does not run grouped"):
        plan(model, separable=True, pointwise_groups=4)
