"""Writes at constant indices, preprocessing inside the model, and inputs far from zero."""

import numpy as np
import pytest
from support.awkward_forms import AWKWARD, COUNTS, INPUTS, smooth_samples
from support.builds import build
from support.exported_forms import END, around
from support.graphs import Net
from support.rewriting import plan


def from_input(name, seed):
    net = Net(seed)
    return net.model(net.conv(net.Relu(net.conv(INPUTS[name](net, 1, 24, 32), 16, 3)), 8, 3))


@pytest.mark.parametrize("seed", range(24))
def test_a_write_at_constant_indices_needs_no_stage(seed):
    options = [{}, {"driver": "25.03"}, {"target": "ethos-u85"}][seed % 3]
    result = plan(around(AWKWARD["written_part"], seed, batch=1 + seed % 2), **options).assert_exact_and_supported()
    assert result.devices == ["npu"]


def box(*sides):
    return np.stack(np.meshgrid(*map(np.array, sides), indexing="ij"), -1)


@pytest.mark.parametrize(
    "write",
    [
        lambda net, x: net.ScatterND(x, box([0], range(4)), np.zeros((1, 4, 8, 12))),
        lambda net, x: net.ScatterND(np.zeros((1, 32, 8, 12)), box([0], range(8, 24)), x),
        lambda net, x: net.ScatterND(x, box([0], range(16), range(2, 6), range(3, 9)), net.conv(x, 16, (5, 7), pads=0)),
        lambda net, x: net.ScatterND(x, box([0], [-1, 3, 7]), net.conv(x, 3)),
    ],
    ids=["zeros", "into-zeros", "patch", "unordered"],
)
def test_other_writes(write):
    assert plan(around(lambda net, x, *_: write(net, x))).assert_exact_and_supported().devices == ["npu"]


def test_a_write_to_scattered_places_stays_as_it_is():
    result = plan(around(lambda net, x, *_: net.ScatterND(x, [[0, 1, 2], [0, 3, 4]], np.ones((2, 12))))).assert_exact()
    assert "ScatterND" in result.refused and "once, in order" in result.declined


@pytest.mark.parametrize("seed", range(6))
def test_preprocessing_goes_into_the_one_stage(seed, tmp_path):
    built = build(model := from_input("camera_bytes", seed), tmp_path, smooth_samples(model))
    assert built.stages == ["npu"]
    assert built.error() < 0.03


def test_a_lowering_makes_no_stage_that_is_slower_than_going_without():
    net = Net()
    flipped = net.Slice(net.input(1, 16, 96, 96), [-1], [END], [1], [-1])
    rolled = net.Concat(net.Slice(flipped, [-2], [99], [2]), net.Slice(flipped, [0], [-2], [2]), axis=2)
    model = net.model(net.conv(net.Sin(net.Relu(rolled)), 64, 3))
    assert plan(model).assert_exact().devices == ["cpu", "npu"]


@pytest.mark.parametrize("seed", range(8))
def test_an_input_far_from_zero_loses_its_offset_before_the_rounding(seed, tmp_path):
    built = build(model := from_input("sensor_counts", seed), tmp_path, smooth_samples(model))
    assert built.stages == ["cpu_1", "npu"]
    assert built.error() < 0.03


def test_an_input_that_is_only_a_little_above_zero_goes_straight_to_the_npu(tmp_path):
    model = around(lambda net, x, *_: x)
    samples = [{name: 0.3 + 0.5 * x for name, x in feeds.items()} for feeds in smooth_samples(model)]
    assert build(model, tmp_path, samples).stages == ["npu"]


def test_so_do_the_pixels_of_a_flat_picture(tmp_path):
    model = around(lambda net, x, *_: x)
    samples = [{name: np.rint(120 + 20 * x) / 255 for name, x in feeds.items()} for feeds in smooth_samples(model)]
    assert build(model, tmp_path, samples).stages == ["npu"]


def test_an_offset_that_a_padded_layer_reads_gets_its_own_advice(tmp_path):
    net = Net()
    weights = net.random(8, 1, 3, 3, scale=1e-3)
    x = net.Conv(net.input(1, 1, 24, 32, name="counts"), weights, -COUNTS * weights.sum((1, 2, 3)), pads=[1] * 4)
    built = build(model := net.model(net.conv(net.Tanh(x), 8, 5, pads=0)), tmp_path, smooth_samples(model))
    assert built.stages == ["npu"]
    assert "subtract the input's mean" in built.report.suggestions[0]
