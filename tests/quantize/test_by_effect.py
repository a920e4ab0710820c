"""Ranges and 8-bit weights that are chosen by their effect on the outputs."""

import numpy as np
import pytest
from support.builds import build
from support.graphs import Net

from graphfix.quantize.ranges import Histogram, counted

ALL = (-np.inf, np.inf)


def distribution(count, size=20_000):
    """Each sample has its own loudness."""
    rng, histogram = np.random.default_rng(0), Histogram()
    for _ in range(count):
        histogram.add(counted(np.float32(rng.exponential(rng.lognormal(0, 0.3), (1, size)))))
    return histogram.distribution()


def test_the_tail_is_clipped_only_where_it_counts_for_little():
    values = distribution(100)
    light, heavy = (values.range_by_effect(weight, ALL)[1] / values.range("minmax")[1] for weight in (0.01, 100))
    assert (light < 0.9, heavy > 0.99) == (True, True)


def test_few_samples_leave_more_room():
    few, many = (distribution(count, 100) for count in (7, 200))
    assert few.range_by_effect(1, ALL)[1] > 1.5 * few.range("minmax")[1]
    assert many.range_by_effect(1, ALL)[1] < 1.5 * many.range("minmax")[1]


def test_percentile_ignores_one_value_in_millions():
    histogram, rng = Histogram(), np.random.default_rng(0)
    histogram.add(counted(np.float32([[50, 1]])))
    for _ in range(20):
        histogram.add(counted(np.float32(rng.random((1, 50_000)))))
    assert histogram.distribution().range("percentile")[1] == pytest.approx(1, abs=0.02)


def test_logits_are_clipped_where_the_heads_sigmoid_is_flat(tmp_path):
    net = Net()
    logits = net.Conv(net.input(1, 3, 16, 16), net.random(2, 3, 3, 3, scale=50))
    built = build(net.model(net.Sigmoid(logits)), tmp_path, cut=[logits])
    assert built.manifest["stages"][0]["outputs"][0]["scale"] == pytest.approx(2 * 9.2 / 255, rel=0.01)


@pytest.mark.parametrize("transposed", [False, True])
def test_weights_that_take_a_small_difference_are_rounded_jointly(transposed, tmp_path, monkeypatch):
    """The filters sum to zero, and the channels are nearly alike."""
    net = Net()
    image, weights = net.input(1, 32, 16, 16), net.random(8, 32, 1 + transposed, 1 + transposed)
    weights -= weights.mean(axis=1, keepdims=True)
    result = (
        net.ConvTranspose(image, weights.swapaxes(0, 1), strides=[2, 2]) if transposed else net.Conv(image, weights)
    )
    model = net.model(result)
    rng = np.random.default_rng(0)
    draws = (rng.integers(-120, 120, (1, 1, 16, 16)) + rng.integers(-2, 3, (1, 32, 16, 16)) for _ in range(12))
    samples = [{"input0": np.float32(each)} for each in draws]
    for feeds in samples:  # So that the input's step is 1, and rounds nothing.
        feeds["input0"][0, :, 0, :2] = [-128, 127]
    joint = build(model, tmp_path / "joint", samples)
    assert joint.report.layers_at_fault[0].remedies == ["weights were rounded jointly"]
    monkeypatch.setattr("graphfix.quantize.calibrate.round_jointly", lambda stages, *_: stages)
    assert joint.error() < 0.5 * build(model, tmp_path / "plain", samples).error()


def test_weights_are_rounded_jointly_where_most_inputs_are_constant(tmp_path):
    """Their variances of 0 must not come out of float32 sums as negative ones."""
    net, rng = Net(), np.random.default_rng(0)
    image, weights = net.input(1, 512, 16, 16), net.random(8, 512, 1, 1)
    model = net.model(net.Conv(image, weights - weights.mean(axis=1, keepdims=True)))
    varies = np.arange(512)[:, None, None] < 8
    samples = [{"input0": np.float32(101.3 + varies * rng.normal(0, 5, (1, 512, 16, 16)))} for _ in range(8)]
    built = build(model, tmp_path, samples, skip=["centre-inputs"])
    assert "weights were rounded jointly" in built.report.layers_at_fault[0].remedies


def test_a_shift_before_a_padded_convolution_keeps_its_inputs_steps(tmp_path):
    net = Net()
    features = net.LeakyRelu(net.Clip(net.conv(net.input(1, 3, 16, 16), 16, 3), -1.0), alpha=0.5)
    built = build(net.model(net.conv(net.Add(features, net.random(1, 16, 1, 1, scale=0.1)), 8, 3)), tmp_path)
    (shift,) = [op for op in built.graphs()[0].operators if op.code == "DEPTHWISE_CONV_2D"]
    source, weights, bias = shift.inputs
    assert shift.outputs[0].params.scale == source.params.scale
    assert not (bias.values % weights.values.ravel()).any()
