import json
import sys
from unittest import mock

import pytest
from support.builds import build, save_samples
from support.commands import graphfix, sandwich, saved, silu, softmax
from support.graphs import Net, random_feeds

from graphfix import GraphfixError, Options
from graphfix.driver.search import first_within
from graphfix.driver.search.ladder import SITE_KINDS, ladder
from graphfix.driver.search.survey import Site, Survey
from graphfix.driver.source import Source
from graphfix.fitting.choices import Choice
from graphfix.targets import resolve


def plans_for(model, folder):
    source = Source(model, Options(), save_samples(folder / "calib.npz", random_feeds(model, 7)))
    return [rung.plan for rung in ladder(Survey(source, resolve(Options())), lambda label, done: None)]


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


@pytest.mark.parametrize(("allowance", "chosen"), [(99, 0), (30, 34), (40, 24), (0, 63)])
def test_the_first_plan_within_the_allowance_takes_few_trials(allowance, chosen):
    tried = set()

    def drop(at):
        tried.add(at)
        return 64 - at

    assert first_within(drop, range(64), allowance) == chosen
    assert len(tried) <= 8


def test_a_new_kind_of_site_is_one_registration(tmp_path):
    def stems(survey):
        yield Site("rewrites", "fold-stem", [Choice("off", 0.5, 0), Choice("on", 0, 1)])

    with mock.patch.object(sys.modules[ladder.__module__], "SITE_KINDS", [stems, SITE_KINDS[0]]):
        plans = plans_for(sandwich(silu), tmp_path)
    assert [list(plan.rewrites) for plan in plans[:2]] == [[], ["fold-stem"]]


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


def test_profile_takes_a_build_and_another_clock(demo_build):
    report = json.loads((demo_build / "report.json").read_bytes())
    own, slower = (graphfix("profile", demo_build, "--json", *flags).json for flags in ([], ["--clock", "500MHz"]))
    assert (own["layers"], own["frame"]) == (report["profile"]["layers"], report["frame"])
    times = [{step["name"]: step["milliseconds"] for step in each["frame"]["steps"]} for each in (own, slower)]
    assert times[1] == pytest.approx(times[0] | {"npu": 2 * times[0]["npu"]})
    assert "is not a graphfix build" in graphfix("profile", demo_build.parent).err
