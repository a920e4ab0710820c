import json

import pytest
from support.builds import build, save_samples
from support.commands import graphfix, sandwich, saved, silu, softmax
from support.graphs import Net, random_feeds

from graphfix import GraphfixError, Options
from graphfix.config.plan import Plan
from graphfix.driver.search.speed import candidates
from graphfix.driver.search.upgrades import Upgrades
from graphfix.driver.source import Source
from graphfix.report.model import Trial


def plans_for(model, folder):
    source = Source(model, Options(), save_samples(folder / "calib.npz", random_feeds(model, 7)))
    return Upgrades(source, Options(), lambda done: None).plans


def test_the_first_upgrade_goes_where_the_output_suffers_most(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 3, 32, 32), 16, 3)
    faint, loud = (net.Mul(net.conv(net.silu(net.conv(x, 16)), 16), gain) for gain in (0.01, 1.0))
    model = net.model(net.conv(net.Add(faint, loud), 4))
    plans = plans_for(model, tmp_path)
    assert [list(each.activations.values()) for each in plans[:2]] == [["clip", "clip"], ["clip", "fit"]]
    assert (list(plans[-2].activations.values()), plans[-1].cut) == (["fit", "fit"], "neck")


def test_attention_on_the_cpu_is_an_upgrade(tmp_path):
    net = Net()
    model = net.model(net.conv(net.attention(net.conv(net.input(1, 3, 8, 8), 16, 3)), 4))
    plans = plans_for(model, tmp_path)
    assert [list(each.attention.values()) for each in plans[:2]] == [["conv"], ["cpu"]]


@pytest.mark.parametrize(
    ("max_drop", "recovers", "chosen"), [(99, False, [0]), (30, False, [34]), (0, False, [63]), (30, True, [24, 34])]
)
def test_the_fastest_plan_within_the_budget_takes_few_trials(max_drop, recovers, chosen):
    plans = [Plan(rewrites=[str(index)]) for index in range(64)]

    def trial(plan):
        return "AP", Trial(plans.index(plan), 0, 0, drop=64 - plans.index(plan))

    found = list(candidates(plans, trial, max_drop, recovers=recovers))
    assert [plans.index(plan) for plan, _ in found] == chosen
    assert len(found[0][1].trials) <= 8


def test_a_search_keeps_its_budget_and_its_plan_replays(tmp_path):
    model = sandwich(silu, silu, size=48)
    clips, fits = (build(model, tmp_path / mode, silu=mode, max_drop=100).report for mode in ("clip", "fit"))
    budget = (clips.accuracy.drop + fits.accuracy.drop) / 2
    found = build(model, tmp_path / "search", optimize="speed", max_drop=budget)
    assert found.report.accuracy.drop <= budget
    assert clips.estimated_cycles < found.report.estimated_cycles <= fits.estimated_cycles
    assert (found.folder / "report.html").read_text().count("MACs on the CPU") == len(found.report.search.trials) > 1
    assert build(model, tmp_path / "replay", plan=found.folder / "plan.json").tflites() == found.tflites()
    with pytest.raises(GraphfixError, match="--max-drop allows 0"):
        build(model, tmp_path / "strict", optimize="speed", max_drop=0)


def test_profile_adds_up_and_gives_what_crosses_each_boundary(tmp_path):
    path = saved(tmp_path / "m.onnx", silu, softmax)
    profile = graphfix("profile", path, "--json").json
    assert profile["estimated_cycles"] == sum(layer["estimated_cycles"] for layer in profile["layers"]) > 0
    assert [stage["output_bytes"] for stage in profile["stages"]] == [32 * 256, 4 * 32 * 256, 32 * 256]
    assert profile["peak_live_bytes"] == 2 * 32 * 256
    assert "Estimated for Arm Ethos-N78" in graphfix("profile", path).out
    assert graphfix("profile", path, "--target", "ethos-u55", "--json").json["estimated_cycles"] is None


def test_a_report_has_the_estimate(demo_build):
    assert json.loads((demo_build / "report.json").read_bytes())["estimated_cycles"] > 100_000
