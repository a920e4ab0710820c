"""A board profile gives the times of the build that was timed, and carries over to other models."""

import json
from dataclasses import asdict

import onnx
import pytest
from support.builds import build
from support.commands import graphfix, relu, sandwich, saved, silu, softmax

from graphfix.config.board_times import Measured, Spread, System, profile_text
from graphfix.report.amend import add_board
from graphfix.report.board import BoardReport, BoardScores, Fault
from graphfix.targets.host import NS_PER_NPU_BYTE

SYSTEM = System("driver", "aarch64", "6.1", 4, 1)


def steps_of(path, *flags):
    result = graphfix("profile", path, "--json", *flags)
    assert result.status == 0, result.err
    return {step["name"]: step for step in result.json["frame"]["steps"]}, result.json["estimated_cycles"]


def times_of(path, *flags):
    return {name: step["milliseconds"] for name, step in steps_of(path, *flags)[0].items()}


def on_a_slow_board(estimated):
    """As its library would time them: the NPU is 2 times slower, the input 3, the other CPU work 5, and reading 0.5."""
    times, reading = {}, 0
    for name, ms in estimated.items():
        if name.startswith("read_"):
            reading += 0.5 * ms
        elif name.startswith("npu"):
            times[name] = 2 * ms + estimated[f"call_{name}"]
        elif not name.startswith("call_"):
            times[name], reading = (3 if name == "input" else 5) * ms + reading, 0
    return times | {"objects": reading}


def measured(times, rate=0.5 * NS_PER_NPU_BYTE):
    spreads = {name: Spread(ms, 2 * ms, 9 * ms) for name, ms in times.items()}
    return Measured("frames", 200, spreads, Spread(1, 2, 3), 2, 1.0, 5_000_000, rate)


def profile_of(path, *flags, runner="driver", board=on_a_slow_board, rate=0.5 * NS_PER_NPU_BYTE):
    estimated, cycles = times_of(path, *flags), steps_of(path, *flags)[1]
    system, about = (
        System(**asdict(SYSTEM) | {"runner": runner}),
        {"estimated_cycles": cycles, "estimated_ms": estimated},
    )
    (file := path.with_name("board.json")).write_text(profile_text(system, measured(board(estimated), rate), about))
    return file


@pytest.fixture
def timed(tmp_path):
    onnx.save(sandwich(silu, softmax, size=128), path := tmp_path / "timed.onnx")
    return path


def test_the_timed_model_gets_its_own_times(timed):
    steps = steps_of(timed, "--board-times", profile_of(timed))[0]
    total = sum(on_a_slow_board(times_of(timed)).values())
    assert sum(step["milliseconds"] for step in steps.values()) == pytest.approx(total, 1e-3)
    assert [name for name, step in steps.items() if step["is_measured"]] == ["input", "npu", "cpu_1", "npu_1"]


def test_another_model_gets_the_boards_pace_for_each_kind_of_step(timed, tmp_path):
    other, paces = saved(tmp_path / "other.onnx", relu, softmax, softmax), {"input": 3, "npu": 2, "cpu": 5, "read": 0.5}
    steps = steps_of(other, "--board-times", profile_of(timed))[0]
    expected = {name: paces.get(name.partition("_")[0], 1) * ms for name, ms in times_of(other).items()}
    assert {name: step["milliseconds"] for name, step in steps.items()} == pytest.approx(expected, 2e-3)
    assert not any(step["is_measured"] for step in steps.values())


def test_a_short_step_says_little_about_a_long_one(timed, tmp_path):
    small = saved(tmp_path / "small.onnx", relu, softmax)
    found, assumed = steps_of(timed, "--board-times", profile_of(small))[0]["cpu_1"], times_of(timed)["cpu_1"]
    assert assumed < found["milliseconds"] < 1.5 * assumed and not found["is_fitted"]


def test_through_tvm_the_time_that_the_cycles_do_not_explain_goes_with_the_bytes(tmp_path):
    def board(estimated):
        return {"npu": estimated["npu"] + 3 * estimated["call_npu"]}

    first, second = saved(tmp_path / "first.onnx", relu), saved(tmp_path / "second.onnx", silu, silu, silu)
    file = profile_of(first, "--runner", "tvm", runner="tvm", board=board, rate=None)
    found, assumed = times_of(second, "--board-times", file), times_of(second, "--runner", "tvm")
    assert (found["npu"], found["call_npu"]) == pytest.approx((assumed["npu"], 3 * assumed["call_npu"]), 2e-3)


def test_a_second_core_adds_the_rate_that_it_was_seen_to(tmp_path):
    path = saved(tmp_path / "m.onnx", relu)
    file = profile_of(path, board=lambda estimated: {"npu": 9})

    def rate(**fields):
        file.write_text(json.dumps(json.loads(file.read_text()) | fields))
        return graphfix("profile", path, "--json", "--board-times", file).json["frame"]["frames_per_second"]

    rates = rate(in_flight_ms=6), rate(npu_cores=2), rate(in_flight_ms=1), rate(in_flight_ms=20)
    assert rates == pytest.approx((1e3 / 9, 1e3 / 6, 2e3 / 9, 1e3 / 9), 1e-2)


def test_a_build_keeps_its_estimate_so_that_paces_are_not_applied_twice(timed, tmp_path):
    file = profile_of(timed)
    built = build(sandwich(relu, softmax), tmp_path, board_times=file)
    stored = {step.name: step.milliseconds for step in built.report.frame.steps}
    assert times_of(built.folder, "--board-times", file) == pytest.approx(stored, 2e-3)
    assert stored["input"] == pytest.approx(3 * built.report.frame.unmeasured_steps()[0].milliseconds)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"runner": "desktop"}, "desktop runner's"),
        ({"step_ms": {"npu": 3}}, "damaged"),
        ({"ns_per_read_byte": "fast"}, "ns_per_read_byte must be a number"),
        ({"estimated_ms": None}, "estimated_ms must give"),
    ],
)
def test_a_bad_profile_is_named(change, words, tmp_path):
    file = profile_of(path := saved(tmp_path / "m.onnx", relu))
    file.write_text(json.dumps(json.loads(file.read_text()) | change), "utf-16")
    assert words in graphfix("profile", path, "--board-times", file).err


def test_the_report_has_only_the_latest_results_and_shows_names_as_text(tmp_path):
    folder, name = build(sandwich(relu), tmp_path).folder, "</section><script>\\1"
    scores = BoardScores(9, name, {"simulation": {"box AP": 36.1}, "board": {"box AP": 35.9}})
    add_board(folder, BoardReport(SYSTEM, "it differs", Fault([name], name, None, [])))
    assert "differs is &lt;/section&gt;&lt;script&gt;\\1" in (folder / "report.html").read_text("utf-8")
    assert 'class="verdict collapsed"' in (folder / "report.html").read_text("utf-8")
    add_board(folder, BoardReport(SYSTEM, None, None, measured({"npu": 4.5}), 4_900_000, scores))
    page = (folder / "report.html").read_text("utf-8")
    assert (
        "FAILED" not in page
        and "computes something else" not in page
        and "<script>" not in page
        and page.count('id="board"') == 1
    )
    assert all(text in page for text in ("40.500", "35.90", "5.00 M by its own count, where 4.90 M"))
    assert json.loads((folder / "report.json").read_bytes())["board"]["measured"]["step_ms"]["npu"]["p99"] == 9
