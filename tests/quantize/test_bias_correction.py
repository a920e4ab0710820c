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
    net = Net()
    weights = net.random(16, 32, 1, 1)
    model = net.model(net.Conv(net.input(1, 32, 16, 16), weights - weights.mean(axis=1, keepdims=True)))
    corrected = mean_error(build(model, tmp_path / "on", bright(model, 0), weight_bits=bits))
    monkeypatch.setattr("graphfix.quantize.calibrate.correct_biases", lambda stages, observe: stages)
    assert corrected < 0.2 * mean_error(build(model, tmp_path / "off", bright(model, 0), weight_bits=bits))
