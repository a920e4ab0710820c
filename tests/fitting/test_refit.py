import numpy as np
import pytest
from support.graphs import Net
from support.rewriting import apply

from graphfix.fitting.ridge import Moments
from graphfix.passes import SiluToLeakyRelu


@pytest.mark.parametrize("mode", ["clip", "fit"])
def test_the_next_convolution_absorbs_an_activations_error(mode, monkeypatch):
    net = Net()  # Many channels from few, so each one's error is largely a function of the others.
    model = net.model(net.conv(net.silu(net.conv(net.input(1, 3, 24, 24), 64)), 8))
    absorbed = apply(model, SiluToLeakyRelu(mode), samples=24).error()
    monkeypatch.setattr("graphfix.passes.activations.silu_to_leaky_relu.absorb_errors", lambda *_: None)
    assert absorbed < 0.8 * apply(model, SiluToLeakyRelu(mode), samples=24).error()


def test_ridge_regression_lies_between_least_squares_and_its_prior():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(3, 200)), rng.normal(size=(2, 200)), rng.uniform(size=200)
    moments, prior = Moments(), rng.normal(size=(1, 4, 2))
    for part in np.split(np.arange(200), 4):
        moments.add(x[:, part], y[:, part], weights[part])
    root = np.sqrt(weights)[:, None]
    exact = np.linalg.lstsq(np.vstack([x, np.ones(200)]).T * root, y.T * root)[0]
    np.testing.assert_allclose(moments.solve(np.zeros((1, 4)), prior)[0], exact)
    np.testing.assert_allclose(moments.solve(np.full((1, 4), 1e9), prior), prior, atol=1e-6)
