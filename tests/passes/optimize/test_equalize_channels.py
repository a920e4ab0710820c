from unittest import mock

import numpy as np
import pytest
from onnx.numpy_helper import to_array
from support.graphs import Net
from support.random_nets import random_net
from support.rewriting import apply
from support.uneven_nets import ROUTES, uneven_net

from graphfix.passes import EqualizeChannels, FoldGather, TraceMovement


def equalized(model, **options):
    return apply(model, TraceMovement(), FoldGather(), EqualizeChannels(), samples=8, **options).assert_exact()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("activation", "target"), [("relu", "ethos-n78"), ("silu", "ethos-u85"), ("hard-swish", "ethos-u85")]
)
def test_outputs_stay_the_same(activation, target, route):
    assert "equalize-channels" in equalized(uneven_net(activation, route), target=target).changed_by


@pytest.mark.parametrize("target", ["ethos-n78", "ethos-u85"])
@pytest.mark.parametrize("seed", range(12))
def test_random_networks_keep_their_outputs(seed, target):
    equalized(random_net(seed), target=target)


def test_only_a_gate_that_int8_harms_gets_an_operator():
    even, uneven = (equalized(uneven_net("silu", spread=spread), target="ethos-u85") for spread in (1, 300))
    assert (even.ops.count("Mul"), uneven.ops.count("Mul")) == (3, 4)


def test_a_clip_keeps_its_channels_as_they_are():
    net = Net()
    x = net.Conv(net.input(1, 3, 8, 8), net.random(8, 3, 1, 1) * np.geomspace(0.01, 10, 8)[:, None, None, None])
    assert equalized(net.model(net.conv(net.Clip(x, 0.0, 6.0), 4))).changed_by == []


def test_slack_leaves_narrow_channels_narrower():
    def widest_gain(slack):
        result = apply(uneven_net("relu"), EqualizeChannels(slack=slack), samples=8).assert_exact()
        before, after = (
            np.abs(to_array(each.graph.initializer[0])).max((1, 2, 3)) for each in (result.source, result.model)
        )
        return (after / before).max()

    assert widest_gain(1) == pytest.approx(8 * widest_gain(8), rel=1e-3)


def one_filter_after(weights):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 8, 16, 16), len(weights)))
    return net.model(net.Conv(x, np.asarray(weights, np.float32).reshape(1, -1, 1, 1)))


def test_channels_whose_weights_would_round_to_nothing_are_narrowed():
    def rounded_away(model):
        (weights,) = (each for each in map(to_array, model.graph.initializer) if each.shape == (1, 16, 1, 1))
        return np.sum(np.abs(weights) < np.abs(weights).max() / 254)

    result = equalized(one_filter_after([1.0, *[0.002] * 15]))
    assert (rounded_away(result.source), rounded_away(result.model)) == (15, 0)
    with mock.patch("graphfix.passes.optimize.equalize_channels.narrowings", return_value=1.0):
        assert rounded_away(equalized(result.source).model) > 10
