"""What the quantizer promises, as seen in the TFLite file."""

import numpy as np
import pytest
from support.builds import build
from support.graphs import Net, random_feeds
from support.tflite_forms import Tflite

from graphfix import GraphfixError


def two_convs(size=8):
    net = Net()
    return net.model(net.conv(net.Relu(net.conv(net.input(1, 3, size, size), 16, 3)), 4))


def test_weights_are_symmetric_by_channel_and_activations_by_tensor(tmp_path):
    file = Tflite(*build(two_convs(), tmp_path).tflites())
    for op in file.named("CONV_2D"):
        image, weights, bias = op.inputs
        assert len(file.scales(image)) == 1
        assert len(set(file.scales(weights))) == len(file.values(weights))
        assert not file.tensors[weights].quantization.zeroPoint.any()
        assert file.values(bias).dtype == np.int32
        # Arm's driver compares these for equality.
        np.testing.assert_array_equal(file.scales(bias), file.scales(image) * file.scales(weights))


@pytest.mark.parametrize("weight_size", [0.0, 1e-30, 1e-7])
def test_large_bias_beside_tiny_weights_does_not_overflow(weight_size, tmp_path):
    net = Net()
    weights = net.random(4, 3, 3, 3)
    weights[:2] *= weight_size
    built = build(net.model(net.Conv(net.input(1, 3, 8, 8), weights, [20.0, -20.0, 0.0, 1.0])), tmp_path)
    file = Tflite(*built.tflites())
    ((_, weights, bias),) = (op.inputs for op in file.named("CONV_2D"))
    largest_sum = 255 * np.abs(file.values(weights).astype(np.int64)).sum(axis=(1, 2, 3))
    assert (np.abs(file.values(bias).astype(np.int64)) + largest_sum).max() < 2**31
    assert built.error() < 0.02


def test_mse_ignores_an_outlier_that_minmax_covers(tmp_path):
    model = two_convs(32)
    samples = random_feeds(model, 64)
    for feeds in samples[10:12]:
        feeds["input0"][0, 0, 5, 5] = 12

    def inner_scale(method):
        file = Tflite(*build(model, tmp_path / method, samples, ranges=method, skip=["equalize-channels"]).tflites())
        return file.scales(file.named("CONV_2D")[0].outputs[0])[0]

    assert 0.3 < inner_scale("mse") / inner_scale("minmax") < 0.95


@pytest.mark.parametrize("symmetric", [False, True])
def test_symmetric_activations_have_no_zero_point(symmetric, tmp_path):
    built = build(two_convs(), tmp_path, symmetric=symmetric)
    file = Tflite(*built.tflites())
    zero_points = {file.zero_point(tensor) for op in file.operators for tensor in (op.inputs[0], *op.outputs)}
    assert (zero_points == {0}) == symmetric
    assert built.error() < 0.04


def test_parts_of_a_concat_that_differ_much_in_size_keep_their_precision(tmp_path):
    net = Net()
    x = net.input(1, 3, 8, 8)
    small, large = (net.Relu(net.Conv(x, net.random(16, 3, 1, 1, scale=scale))) for scale in (1e-3, 10))
    built = build(
        net.model(net.conv(net.Concat(small, large, axis=1), 4), net.Conv(small, net.random(4, 16, 1, 1))), tmp_path
    )
    assert built.error() < 0.04


def test_layer_that_never_fires_gets_a_usable_scale(tmp_path):
    net = Net()
    dead = net.Relu(net.Conv(net.input(1, 3, 8, 8), net.random(4, 3, 1, 1), np.full(4, -100.0)))
    assert build(net.model(net.conv(dead, 4)), tmp_path).error() < 0.02


def test_values_that_overflow_are_refused(tmp_path):
    net = Net()
    x = net.input(1, 3, 8, 8)
    for _ in range(2):
        x = net.Relu(net.Conv(x, net.random(3, 3, 1, 1, scale=1e30)))
    with pytest.raises(GraphfixError, match="infinite or NaN"):
        build(net.model(x), tmp_path)
