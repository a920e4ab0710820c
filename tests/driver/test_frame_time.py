import json

import onnx
import pytest
from support.builds import build, save_samples
from support.commands import graphfix, sandwich, saved, silu, softmax
from support.graphs import Net

from benchmarks.d5_networks import mobilenet_v2, yolov8
from graphfix import GraphfixError, Options
from graphfix.driver.profiling import estimate
from graphfix.targets import host


def frame(path, *flags):
    return graphfix("profile", path, "--json", *flags).json["frame"]


def on(device, found):
    return sum(step["milliseconds"] for step in found["steps"] if step["device"] == device)


def test_a_frame_is_its_steps_and_the_clock_moves_only_the_npu(tmp_path):
    path = saved(tmp_path / "m.onnx", silu, softmax)
    usual, slow = frame(path), frame(path, "--clock", "500MHz")
    assert usual["latency_ms"] == pytest.approx(on("npu", usual) + on("cpu", usual))
    for found in (usual, frame(path, "--clock", "1MHz")):
        held = on("npu", found) + sum(ms for name, ms in steps_of(found).items() if name.startswith("call_"))
        assert found["frames_per_second"] == pytest.approx(1e3 / max(held, on("cpu", found)))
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
        ({"fps": float("nan")}, "--fps must be above 0"),
        ({"fps": 30, "streams": 0}, "--streams must be above 0"),
        ({"streams": 4}, "--streams needs --fps"),
        ({"runner": "desktop"}, "choose from driver, tvm"),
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
    short = build(model, tmp_path / "short", max_ms=1.1 * held.report.frame.latency_ms)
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


def steps_of(found):
    return {step["name"]: step["milliseconds"] for step in found["steps"]}


def test_tvms_runner_pays_for_every_output_and_the_drivers_for_those_that_are_read(tmp_path):
    net = Net()
    skip = net.Relu(net.conv(net.input(1, 16, 32, 32), 64, 3))
    onnx.save(
        net.model(net.conv(net.Add(skip, net.conv(net.Sin(net.conv(skip, 8)), 64, 3)), 4)), path := tmp_path / "m.onnx"
    )
    driver, tvm = frame(path), frame(path, "--runner", "tvm")
    per_channel = 32 * 32 * host.NS_PER_NPU_BYTE / 1e6
    assert [steps_of(driver)[name] for name in ("read_npu", "read_npu_1")] == pytest.approx(
        [8 * per_channel, 4 * per_channel]
    )
    assert steps_of(tvm)["call_npu"] - steps_of(driver)["call_npu"] == pytest.approx(72 * per_channel, 0.01)
    assert "read_npu" not in steps_of(tvm) and driver["latency_ms_through_tvm"] == pytest.approx(tvm["latency_ms"])
    assert [[step["name"] for step in each["steps"] if step["is_fitted"]] for each in (driver, tvm)] == [
        ["npu", "npu_1"],
        ["call_npu", "npu", "call_npu_1", "npu_1"],
    ]
    assert "call_npu 0.2 (assumed)" in graphfix("profile", path).out
    measured = steps_of(frame(path, "--board-times", bench(tmp_path, {"cpu_1": 3})))
    assert ("read_npu" in measured, "read_npu_1" in measured) == (False, True)


def test_the_estimate_is_near_the_times_of_a_real_board():
    """benchmarks/d5_times.py has all of them, with exact SiLU too."""
    for model, clock, measured in [(yolov8("n", is_leaky=True), "1GHz", 18.44), (mobilenet_v2(), "700MHz", 1.52)]:
        steps = estimate(model, Options(driver="25.03", resize="keep", runner="tvm", clock=clock)).frame.steps
        assert sum(step.milliseconds for step in steps[1:]) == pytest.approx(measured, 0.12)


def test_a_stored_build_is_estimated_for_tvms_runner(tmp_path):
    driver, tvm = (build(sandwich(silu), tmp_path / each, runner=each) for each in ("driver", "tvm"))
    assert frame(driver.folder, "--runner", "tvm") == frame(tvm.folder, "--runner", "tvm") == frame(tvm.folder)
    assert "profile its model instead" in graphfix("profile", tvm.folder, "--runner", "driver").err


def test_the_copies_that_a_board_timed_do_not_shrink_with_the_cycles(tmp_path):
    path = saved(tmp_path / "m.onnx", silu, softmax)
    cycles = graphfix("profile", path, "--json").json["estimated_cycles"]
    times = bench(tmp_path, {"npu": 12 + 2 * cycles / 1e6}, estimated_cycles=2 * cycles, runner="tvm")
    found = frame(path, "--board-times", times)
    assert found["runner"] == "tvm" and "read_npu" not in steps_of(found)
    assert (on("npu", found), steps_of(found)["call_npu"] + steps_of(found)["call_npu_1"]) == pytest.approx(
        (cycles / 1e6, 12), 1e-3
    )


def test_a_rate_of_frames_is_a_budget(tmp_path):
    model, slow = sandwich(silu, silu, silu, size=48), {"clock": "20MHz"}
    loose = build(model, tmp_path / "loose", fps=0.01, streams=4, **slow).report
    assert loose.headline.budget == "0.01 frames a second on each of 4 streams"
    _, fps, *rest = loose.frontier.points[0].flags.split()
    tight = build(model, tmp_path / "tight", fps=float(fps), streams=4, **slow).report
    assert rest == ["--streams", "4"]
    assert (
        tight.frame.frames_per_second
        >= 4 * float(fps)
        > max(loose.frame.frames_per_second, 1e3 / tight.frame.latency_ms)
    )
    with pytest.raises(GraphfixError, match=rf"no network fits --fps {fps} --streams 5: .* frames a second on each"):
        build(model, tmp_path / "impossible", fps=float(fps), streams=5, **slow)


def test_a_rate_of_frames_leaves_the_cpu_what_it_has_time_for(tmp_path):
    net = Net()
    model = net.model(net.conv(net.attention(net.conv(net.input(1, 3, 48, 48), 16, 3)), 32, 3))
    exact = build(model, tmp_path / "exact", fps=1)
    hurried = build(model, tmp_path / "hurried", fps=2 * exact.report.frame.frames_per_second)
    assert ["Softmax" in each.cpu_ops for each in (exact, hurried)] == [True, False]
