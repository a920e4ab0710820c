import numpy as np
import onnx_graphsurgeon as gs
import pytest

from graphfix.passes.activations.distribution import Bins, FitProblem
from graphfix.passes.activations.hinge_fit import fit_hinge
from graphfix.passes.activations.ladder import RUNG, ladder
from graphfix.passes.activations.modes import FINE, FIT
from graphfix.passes.activations.pieces import fit_pieces


def silu(x):
    return x / (1 + np.exp(-x))


def points_of(x):
    bins = Bins(gs.Variable("x", np.float32, [1, len(x), 1, 250]))
    for index, part in enumerate(np.split(x, x.shape[1] // 250, axis=1)):
        bins.add(bins.look({"x": part[None, :, None]}, index))
    return bins.points(silu)


def channels(seed, spreads):
    """Values, and the points that stand for them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(rng.normal(0, 0.5, (len(spreads), 1)), np.array(spreads)[:, None], (len(spreads), 20_000))
    return x, points_of(x)


def errors(function, x):
    return np.square(function(x) - silu(x)).mean(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_each_piece_brings_the_fit_closer(seed):
    x, points = channels(seed, [1, 2, 4, 8])
    fits = fit_pieces(points.with_unseen(silu))
    by_count = np.stack([errors(fits.pieces(np.full(4, count)), x) for count in (1, 2, 3, 6)])
    assert (by_count[1:] < by_count[:-1]).all()
    assert by_count[-1].max() < 3e-4


def test_pieces_go_to_the_channels_that_count():
    fits = fit_pieces(channels(0, [2, 2, 2, 2])[1].with_unseen(silu))
    counts = fits.counts(np.array([1e-4, 1, 1e-4, 1]), 12)
    assert (counts.sum(), counts[0], counts[2]) == (12, 1, 1)


def test_pieces_rise_where_a_channel_was_never_seen():
    points = points_of(np.random.default_rng(0).normal(-3, 0.3, (1, 5000)))
    pieces = fit_pieces(points.with_unseen(silu)).pieces(np.array([3]))
    assert pieces(np.array([[5.0]])).item() == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_magnified_channel_fills_more_of_the_range_and_still_fits(seed):
    x, points = channels(seed, [0.05, 0.2, 3, 10])
    problem = FitProblem(points, True, True)
    hinge = fit_hinge(FIT.shape, problem, 1.0)
    magnified = ladder(hinge, problem, 12).hinge(np.array([12, 8, 2, 0]), 0)
    np.testing.assert_allclose(hinge.gain / magnified.gain, RUNG ** np.array([12, 8, 2, 0]))
    assert (errors(magnified, x) < 0.03 * silu(x).var(axis=1)).all()


def test_magnifying_a_whole_layer_changes_nothing():
    x, points = channels(0, [1, 2])
    problem = FitProblem(points, True, True)
    hinge = fit_hinge(FINE.shape, problem, 1.0)
    np.testing.assert_allclose(ladder(hinge, problem, 3).hinge(np.array([3, 3]), 3)(x), hinge(x), atol=1e-9)
