import numpy as np
import pytest
from support.builds import build
from support.graphs import Net, random_feeds


def mean_error(built):
    """Of each channel, on samples that calibration has not seen."""
    errors = [
        np.subtract(*built.run(feeds).values(), *built.run_source(feeds).values()) for feeds in bright(built.source, 9)
    ]
    return np.abs(np.mean(errors, axis=(0, 1, 3, 4))).mean()


def bright(model, seed):
    return [{name: values + 5 for name, values in feeds.items()} for feeds in random_feeds(model, 12, seed=seed)]


@pytest.mark.parametrize("bits", [8, 4])
def test_rounding_the_weights_does_not_move_a_channels_mean(bits, tmp_path, monkeypatch):
    monkeypatch.setattr("graphfix.quantize.calibrate.round_jointly", lambda stages, *_: stages)  # It helps too.
    net = Net()
    weights = net.random(16, 32, 1, 1)
    model = net.model(net.Conv(net.input(1, 32, 16, 16), weights - weights.mean(axis=1, keepdims=True)))
    corrected = mean_error(build(model, tmp_path / "on", bright(model, 0), weight_bits=bits))
    monkeypatch.setattr("graphfix.quantize.calibrate.correct_biases", lambda stages, *_: stages)
    assert corrected < 0.2 * mean_error(build(model, tmp_path / "off", bright(model, 0), weight_bits=bits))


def test_rounding_the_activations_does_not_move_a_channels_mean(tmp_path, monkeypatch):
    """Most values sit on the floor, which the LeakyRelu puts between two steps."""
    net = Net()
    floored = net.LeakyRelu(net.Clip(net.Mul(net.conv(net.input(1, 4, 32, 32), 32, 3), 6.0), -1.0), alpha=0.45)
    model = net.model(net.Conv(floored, np.full((2, 32, 1, 1), 1 / 32)))

    def drift(folder):
        built = build(model, tmp_path / folder, ranges="minmax")
        pairs = [(*built.run(feeds).values(), *built.run_source(feeds).values()) for feeds in random_feeds(model, 6, 9)]
        return abs(np.mean([got - wanted for got, wanted in pairs]))

    corrected = drift("on")
    monkeypatch.setattr("graphfix.quantize.calibrate.mean_errors", lambda *_: {})
    assert corrected < 0.3 * drift("off")
