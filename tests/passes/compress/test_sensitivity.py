"""The sweep of each layer's ratio, and the plan that it writes."""

import json

import onnx
import pytest
from support.builds import build, save_samples
from support.commands import graphfix as command
from support.graphs import Net, random_feeds


def sweep(model, folder, *flags):
    folder.mkdir(exist_ok=True)
    onnx.save(model, path := folder / "m.onnx")
    calib = save_samples(folder / "calib.npz", random_feeds(model, 8))
    return command("sensitivity", path, "--calib", calib, *flags, "-o", folder)


def planned(model, folder, *flags, target="ethos-n78"):
    result = sweep(model, folder, "--target", target, *flags)
    assert result.status == 0, result.err
    return build(model, folder, target=target, plan=folder / "plan.json").report


def share_left(report):
    return report.size.parameters / report.size.source_parameters


def wide_then_deep():
    """Its first layers take the time, and its last hold the weights."""
    net = Net()
    x = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, 128, 128), 64)), 64))
    x = net.Relu(net.conv(net.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]), 16, 3, 2))
    for _ in range(2):
        x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return net.model(net.conv(net.Relu(net.conv(net.Relu(net.conv(x, 128, 3)), 128, 3)), 4))


def test_a_sweeps_plan_replays_to_its_ratio(tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 32, 3))
    model = net.model(net.conv(net.Add(x, net.conv(net.Relu(net.conv(x, 24)), 32, 3)), 4))
    report = planned(model, tmp_path, "--prune", 0.5, target="ethos-u55")
    header, *rows = (line.split(",") for line in (tmp_path / "sensitivity.csv").read_text().splitlines())
    assert (len(header), len(rows)) == (12, 2)
    assert all(float(row[3]) < float(row[-1]) for row in rows)
    assert (tmp_path / "sensitivity.svg").read_text().count("<rect") == 1 + 2 * 10
    assert 0.25 < share_left(report) <= 0.5


@pytest.mark.parametrize("target", ["ethos-n78", "jetson-tx2"])
def test_the_ratio_counts_the_zeros_that_stand_in_for_groups(tmp_path, target):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 96))
    for _ in range(2):
        x = net.Relu(net.conv(x, 96, 3, group=4))
    assert 0.3 < share_left(planned(net.model(net.conv(x, 4)), tmp_path, "--prune", 0.5, target=target)) <= 0.5


def test_a_limit_on_cycles_moves_the_pruning_to_the_slow_layers(tmp_path):
    usual = planned(wide_then_deep(), tmp_path / "usual", "--prune", 0.5)
    limit = 0.7 * usual.estimated_cycles
    fast = planned(wide_then_deep(), tmp_path / "fast", "--prune", 0.5, "--max-cycles", f"{limit / 1e3}k")
    assert 0.7 * limit < fast.estimated_cycles <= limit
    assert 0.35 < share_left(fast) <= 0.5


def test_a_limit_that_the_ratio_meets_changes_nothing(tmp_path):
    for name, flags in {"usual": (), "limited": ("--max-cycles", "9M")}.items():
        assert sweep(wide_then_deep(), tmp_path / name, *flags).status == 0
    usual, limited = (json.loads((tmp_path / name / "plan.json").read_bytes()) for name in ("usual", "limited"))
    assert limited == usual and any(usual["prune"].values())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--max-cycles", "2k"), "with all gone that can go"),
        (("--max-cycles", "soon"), "--max-cycles"),
        (("--max-cycles", "1M", "--target", "jetson-tx2"), "no estimate of cycles"),
        (("--prune", 0.99), "at most"),
    ],
)
def test_a_goal_out_of_reach_is_refused_before_the_sweep(tmp_path, flags, words):
    result = sweep(wide_then_deep(), tmp_path, *flags)
    assert result.status == 2 and words in result.err
    assert "sweeping" not in result.err and not (tmp_path / "plan.json").exists()
