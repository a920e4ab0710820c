import numpy as np
import pytest
from support.graphs import Net, random_feeds, run_onnx

from graphfix.calibrate.effects import measure_effects
from graphfix.ir.convert import from_onnx
from graphfix.ir.normalize import normalize

GAINS = np.array([0.1, 1, 3, 10])


def noisy_net(head=lambda net, x: x):
    """The second input is noise on the features, each of which is amplified by one of `GAINS`."""
    net = Net()
    features = net.Add(net.conv(net.input(1, 3, 24, 24, name="image"), 4, 3), net.input(1, 4, 24, 24, name="noise"))
    end = net.conv(net.silu(net.conv(net.Mul(features, GAINS.reshape(1, 4, 1, 1) / 10), 16, 3)), 8)
    return net.model(head(net, end)), features, end


def effect_of(model, features, end):
    samples = [feeds | {"noise": 0 * feeds["noise"]} for feeds in random_feeds(model, 64)]
    return measure_effects(from_onnx(normalize(model)), [end], [features], samples)[features], samples


@pytest.mark.parametrize("channel", range(4))
def test_an_effect_is_the_share_of_the_variance_that_noise_adds(channel, monkeypatch):
    monkeypatch.setattr("graphfix.calibrate.effects._ALIKE", 0)
    model, features, end = noisy_net()
    (effect, samples), rng = effect_of(model, features, end), np.random.default_rng(0)
    noise = 0.05 * (np.arange(4) == channel).reshape(1, 4, 1, 1)
    clean, noisy = (
        np.concatenate(
            [run_onnx(model, f | {"noise": np.float32(n * rng.normal(size=(24, 24)))})[end] for f in samples]
        )
        for n in (0 * noise, noise)
    )
    share = np.mean(np.square(noisy - clean).mean(axis=(0, 2, 3)) / clean.var(axis=(0, 2, 3)))
    assert effect.weights[channel] * 0.05**2 == pytest.approx(share, rel=0.1)


def test_a_steep_head_raises_the_effect():
    plain, steep = (effect_of(*noisy_net(*head))[0] for head in ([], [lambda net, x: net.Sigmoid(net.Mul(x, 300.0))]))
    assert (steep.weights > 4 * plain.weights).all()


def test_a_head_with_no_gradient_is_left_out():
    plain, ranked = (effect_of(*noisy_net(*head))[0] for head in ([], [lambda net, x: net.ArgMax(x, axis=1)]))
    np.testing.assert_allclose(ranked.weights, plain.weights, rtol=1e-4)


@pytest.mark.parametrize(("joints", "times"), [(4, 9), (5, 1)])
def test_an_error_counts_for_more_in_a_map_of_keypoints(joints, times):
    model, features, end = noisy_net()
    (usual, samples), network = effect_of(model, features, end), from_onnx(normalize(model))
    network.provenance.joints = joints
    found = measure_effects(network, [end], [features], samples)[features]
    np.testing.assert_allclose(found.weights, times * usual.weights, rtol=1e-4)


def test_one_sample_with_huge_gradients_does_not_decide():
    net = Net()
    features = net.conv(net.input(1, 3, 24, 24, name="image"), 4, 3)
    end = net.conv(net.Mul(net.Tanh(features), net.input(1, 4, 24, 24, name="gain")), 8)
    model = net.model(end)
    samples = [feeds | {"gain": 1 + 0 * feeds["gain"]} for feeds in random_feeds(model, 32)]
    # Its features are near zero, so that it adds little to the outputs' variance.
    odd = {"image": 0 * samples[0]["image"], "gain": samples[0]["gain"] * np.float32([30, 1, 1, 1])[:, None, None]}
    usual, spoilt = (
        measure_effects(from_onnx(normalize(model)), [end], [features], each)[features].weights
        for each in (samples, [odd, *samples[1:]])
    )
    assert spoilt[0] / spoilt[1] < 2 * usual[0] / usual[1]
