import json

import pytest
from support.builds import build, save_samples
from support.commands import graphfix, sandwich, saved, silu, softmax
from support.graphs import Net

from graphfix import GraphfixError, Options


def frame(path, *flags):
    return graphfix("profile", path, "--json", *flags).json["frame"]


def on(device, found):
    return sum(step["milliseconds"] for step in found["steps"] if step["device"] == device)


def test_a_frame_is_its_steps_and_the_clock_moves_only_the_npu(tmp_path):
    path = saved(tmp_path / "m.onnx", silu, softmax)
    usual, slow = frame(path), frame(path, "--clock", "500MHz")
    assert usual["latency_ms"] == pytest.approx(on("npu", usual) + on("cpu", usual))
    assert usual["frames_per_second"] == pytest.approx(1e3 / max(on("npu", usual), on("cpu", usual)))
    assert on("npu", usual) == pytest.approx(graphfix("profile", path, "--json").json["estimated_cycles"] / 1e6, 1e-3)
    assert (on("npu", slow), on("cpu", slow)) == pytest.approx((2 * on("npu", usual), on("cpu", usual)))


def bench(folder, steps, **fields):
    content = {"format": "graphfix-bench", "format_version": 1, "runner": "driver", "step_ms": steps, **fields}
    (path := folder / "bench.json").write_text(json.dumps(content))
    return path


def test_the_boards_times_replace_the_estimates(tmp_path):
    path = saved(tmp_path / "m.onnx", silu, softmax)
    found = frame(path, "--board-times", times := bench(tmp_path, {"input": 7, "npu": 90, "npu_image_1": 9}))
    steps = {step["name"]: step["milliseconds"] for step in found["steps"] if step["is_measured"]}
    assert (steps, "call_npu" in [step["name"] for step in found["steps"]]) == ({"input": 7, "npu": 99}, False)
    times.write_text("[]")
    assert "not what `run_model --bench` prints" in graphfix("profile", path, "--board-times", times).err
    assert "desktop runner's" in graphfix("profile", path, "--board-times", bench(tmp_path, {}, runner="desktop")).err


def test_the_npus_time_carries_over_by_the_cycles(tmp_path):
    path = saved(tmp_path / "m.onnx", silu, softmax)
    cycles = graphfix("profile", path, "--json").json["estimated_cycles"]
    found = frame(path, "--board-times", bench(tmp_path, {"npu": 8}, estimated_cycles=2 * cycles))
    assert (on("npu", found), "scaled by 0.50" in found["assumptions"]) == (pytest.approx(4, 1e-3), True)


def test_a_budget_goes_by_a_board_that_is_slower_than_estimated(tmp_path):
    model = sandwich(silu, silu, silu, size=48)
    usual = build(model, tmp_path / "usual").report
    slow = {"npu": 100 * usual.estimated_cycles / 1e6}
    loose = build(model, tmp_path / "loose", max_ms=1e4, board_times=slow).report
    fastest, finest = (loose.frontier.points[at].estimated_ms for at in (0, -1))
    assert 50 * loose.frontier.points[0].estimated_cycles / 1e6 < fastest < 0.9 * finest
    tight = build(model, tmp_path / "tight", max_ms=1.05 * fastest, board_times=slow).report
    assert tight.estimated_cycles < loose.estimated_cycles


def test_a_profile_with_data_is_the_builds_own(tmp_path):
    path, built = saved(tmp_path / "m.onnx", silu, silu), build(sandwich(silu, silu), tmp_path)
    calib = save_samples(tmp_path / "calib.npz", built.samples)
    found = graphfix("profile", path, "--json", "--calib", calib).json
    assert found["estimated_cycles"] == built.report.estimated_cycles
    assert found["frame"] == json.loads((built.folder / "report.json").read_bytes())["frame"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_cycles": "fast"}, "--max-cycles takes a number such as"),
        ({"max_cycles": "3.4"}, "--max-cycles takes a number such as"),
        ({"clock": "800"}, "--clock takes a number such as"),
        ({"max_ms": 0}, "--max-ms must be above 0"),
        ({"max_ms": 5, "optimize": "speed", "max_drop": 1}, "take no --plan and no --optimize"),
    ],
)
def test_a_bad_figure_is_named(options, cause):
    with pytest.raises(GraphfixError, match=cause):
        Options(**options)


def test_a_budget_is_kept_and_more_of_it_buys_accuracy(tmp_path):
    model = sandwich(silu, silu, silu, size=48)
    loose = build(model, tmp_path / "loose", max_cycles="1G")
    fastest = loose.report.frontier.points[0]
    tight = build(model, tmp_path / "tight", max_cycles=fastest.flags.split()[1])
    assert tight.report.estimated_cycles <= 1.01 * fastest.estimated_cycles < loose.report.estimated_cycles
    assert loose.error() < tight.error()
    assert fastest.flags in (loose.folder / "report.html").read_text("utf-8")
    assert build(model, tmp_path / "replay", plan=tight.folder / "plan.json").tflites() == tight.tflites()
    with pytest.raises(GraphfixError, match=r"no network fits --max-cycles .* the fastest takes an estimated"):
        build(model, tmp_path / "impossible", max_cycles=fastest.estimated_cycles // 2)
    assert not (tmp_path / "impossible" / "build").exists()


def test_a_budget_moves_attention_to_the_cpu_unless_time_or_a_flag_forbids(tmp_path):
    net = Net()
    model = net.model(net.conv(net.attention(net.conv(net.input(1, 3, 24, 24), 16, 3)), 32, 3))
    held = build(model, tmp_path / "held", max_ms=100, attention="conv")
    free = build(model, tmp_path / "free", max_ms=100)
    short = build(model, tmp_path / "short", max_ms=(held.report.frame.latency_ms + free.report.frame.latency_ms) / 2)
    assert ["Softmax" in each.cpu_ops for each in (held, free, short)] == [False, True, False]


def test_vela_times_the_system_that_is_asked_for(tmp_path):
    pytest.importorskip("ethosu.vela")
    system = {"system_config": "Ethos_U55_Deep_Embedded", "memory_mode": "Shared_Sram"}
    report = build(sandwich(silu), tmp_path, target="ethos-u55", **system).report
    assert "at 200 MHz on Ethos_U55_Deep_Embedded with Shared_Sram" in report.compiles[0].detail
    assert "200 MHz" in report.frame.assumptions


def test_pruning_meets_a_budget_that_the_whole_network_misses(tmp_path):
    net = Net()
    x = net.input(1, 3, 32, 32)
    for _ in range(3):
        x = net.silu(net.conv(x, 128, 3))
    model = net.model(net.conv(x, 4))
    budget = int(0.8 * build(model, tmp_path / "whole", max_cycles="1G").report.frontier.points[0].estimated_cycles)
    assert build(model, tmp_path / "pruned", max_cycles=budget, prune=0.7).report.estimated_cycles <= budget
