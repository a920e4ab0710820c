"""Channels that seldom fire look narrow on a few samples, and must not be equalized as if they were."""

from dataclasses import replace

import numpy as np
from support.builds import build
from support.graphs import Net


def rare_channels(net):
    """Each fires only on samples that are far from usual. The filters have a norm of 1."""
    weights = net.random(256, 64, 1, 1)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return net.Relu(net.Conv(net.input(1, 64, 6, 6), weights, np.float32(np.linspace(-1.5, -0.5, 256))))


def scenes(count, seed):
    """As photographs do, they differ from each other more than from pixel to pixel."""
    rng = np.random.default_rng(seed)
    draws = (rng.normal(size=(1, 64, 1, 1)) + rng.normal(0, 0.3, (1, 64, 6, 6)) for _ in range(count))
    return [{"input0": np.float32(each)} for each in draws]


def error_on_others(model, folder, count):
    built, others = build(model, folder, scenes(count + 1, 0), calib_count=count), scenes(12, 9)
    return np.mean([replace(built, samples=others[start:]).error() for start in range(0, 12, 3)])


def test_few_samples_leave_room_for_rare_channels(tmp_path, monkeypatch):
    net = Net()
    model = net.model(net.conv(rare_channels(net), 32))
    with_room = error_on_others(model, tmp_path / "room", 6)
    monkeypatch.setattr("graphfix.passes.optimize.equalize_channels._MARGIN", 0)
    monkeypatch.setattr("graphfix.quantize.headroom._PRICE_OF_DOUBT", 0)
    assert with_room < 0.5 * error_on_others(model, tmp_path / "none", 6)


def test_a_pool_of_rare_channels_is_not_magnified_past_its_input(tmp_path, monkeypatch):
    net = Net()
    model = net.model(net.conv(net.GlobalAveragePool(rare_channels(net)), 32))
    bounded = error_on_others(model, tmp_path / "bounded", 6)
    monkeypatch.setattr("graphfix.passes.optimize.equalize_channels._pool_that_makes", lambda _: None)
    assert bounded < 0.5 * error_on_others(model, tmp_path / "free", 6)
