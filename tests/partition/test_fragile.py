"""What rounding would break stays in float, and nothing becomes NaN or infinite."""

import numpy as np
import pytest
from support.awkward_forms import AWKWARD, smooth_samples
from support.builds import build
from support.graphs import Net

from graphfix.partition.head import HeadReason


def features(net, size=(32, 48)):
    return net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, *size), 16, 3)), 16, 3))


def built_on_smooth(model, folder, **options):
    return build(model, folder, smooth_samples(model), **options)


def in_float(built):
    return [node.op for node in built.report.nodes if node.reason == HeadReason.FRAGILE.value]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_last", [True, False])
def test_peaks_stay_as_many(seed, is_last, tmp_path):
    net = Net(seed)
    peaks = AWKWARD["peaks"](net, features(net), 16, 32, 48)
    model = net.model(peaks, *[net.conv(net.conv(peaks, 32, 3), 32, 3)] * (not is_last))
    built = built_on_smooth(model, tmp_path)
    counts = [[np.count_nonzero(run(x)[peaks]) for x in built.samples] for run in (built.run_source, built.run)]
    assert sum(counts[1]) == pytest.approx(sum(counts[0]), rel=0.1)
    assert in_float(built).count("Conv") == 1


def test_a_cut_that_the_user_names_holds(tmp_path):
    net = Net()
    scores = net.conv(features(net), 2, 3)
    is_peak = net.Equal(scores, net.MaxPool(scores, kernel_shape=[3, 3], pads=[1] * 4))
    built = built_on_smooth(net.model(net.Cast(is_peak, to=1)), tmp_path, cut=[scores])
    assert "Conv" not in built.cpu_ops
    assert "'Equal_" in built.report.suggestions[0] and "--recover" not in " ".join(built.report.suggestions)


def test_an_arg_max_of_close_rivals_beside_a_wide_channel(tmp_path):
    net = Net()
    logits = net.Conv(features(net), net.random(4, 16, 1, 1, scale=0.1), [0.0, 0.0, 0.0, -60.0])
    built = built_on_smooth(net.model(best := net.ArgMax(logits, axis=1)), tmp_path)
    assert np.mean([built.run(x)[best] == built.run_source(x)[best] for x in built.samples]) > 0.97


@pytest.mark.parametrize(
    "ending",
    [
        lambda net, x: net.ArgMax(x, axis=1),
        lambda net, x: net.Greater(x, 0.1),
        lambda net, x: net.Div(x, net.Add(net.Abs(x), 1.0)),
    ],
)
def test_a_step_that_rounding_hardly_moves_costs_no_layer(ending, tmp_path):
    net = Net()
    assert "Conv" not in built_on_smooth(net.model(ending(net, net.conv(features(net), 4))), tmp_path).cpu_ops


def test_the_logarithm_of_a_small_gate_is_taken_in_float(tmp_path):
    net = Net()
    x = features(net)
    weight = net.Sigmoid(net.Sub(net.Mul(net.conv(x, 16), 6.0), 5.0))
    model = net.model(net.conv(net.conv(net.Log(weight), 32, 3), 8, 3))
    assert built_on_smooth(model, tmp_path).error() < 0.05


LIMITED = {
    "Div": lambda net, x, small: net.Div(x, small),
    "Reciprocal": lambda net, x, small: net.Reciprocal(small),
    "Log": lambda net, x, small: net.Log(small),
    "Pow": lambda net, x, small: net.Pow(small, -0.5),
    "Sqrt": lambda net, x, small: net.Sqrt(net.Sub(small, 1e-3)),
    "Atanh": lambda net, x, small: net.Atanh(net.Sub(1.0, net.Min(small, 1.0))),
    "Acos": lambda net, x, small: net.Acos(net.Sub(1.001, net.Min(small, 1.0))),
}


@pytest.mark.parametrize("name", LIMITED)
def test_no_result_is_infinite_even_on_the_npus_zeros(name, tmp_path):
    net = Net()
    x = net.conv(features(net), 16)
    small = net.Conv(net.Relu(x), np.ones((16, 1, 1, 1)), np.full(16, 2e-3), group=16)
    built = built_on_smooth(net.model(result := LIMITED[name](net, x, small)), tmp_path, cut=[small])
    for feeds in built.samples[:3]:
        assert np.isfinite(built.run_source(feeds)[result]).all()
        assert np.isfinite(built.run(feeds)[result]).all()


def test_what_the_cpu_keeps_above_zero_gets_no_guard(tmp_path):
    net = Net()
    x = net.Flatten(net.conv(features(net, (4, 4)), 4))
    size = net.Sqrt(net.Add(net.ReduceSum(net.Mul(x, x), [1]), 1e-6))
    assert not {"Where", "Max"} & set(built_on_smooth(net.model(net.Div(x, size)), tmp_path).cpu_ops)


def test_the_surest_of_many_sure_scores_is_still_picked(tmp_path):
    net = Net()
    logits = net.Add(net.Mul(net.conv(features(net, (12, 16)), 8), 4.0), 9.0)
    built = built_on_smooth(net.model(best := net.ArgMax(net.Reshape(net.Sigmoid(logits), [8, -1]), axis=1)), tmp_path)
    assert np.mean([built.run(x)[best] == built.run_source(x)[best] for x in built.samples]) > 0.8


def test_a_mean_of_cubes_is_not_rounded_before_its_root(tmp_path):
    net = Net()
    cubes = net.Pow(net.Max(net.conv(features(net, (96, 128)), 32, 3), 1e-6), 3.0)
    assert built_on_smooth(net.model(net.Pow(net.GlobalAveragePool(cubes), 1 / 3)), tmp_path).error() < 0.02


@pytest.mark.parametrize("is_first", [True, False])
def test_a_quotient_is_rounded_only_where_its_tanh_varies(is_first, tmp_path):
    net = Net()
    x = net.input(1, 3, 32, 48) if is_first else net.conv(features(net), 3)
    quotient = net.Div(net.Sub(net.Mul(x, 0.01), 0.004), net.Exp(net.Mul(net.Abs(x), -12.0)))
    model = net.model(net.conv(net.conv(net.Tanh(quotient), 32, 3), 32, 3))
    assert built_on_smooth(model, tmp_path).error() < 0.15
