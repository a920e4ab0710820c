"""What a release stored opens whole."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.commands import graphfix
from support.rtvm import rtvm_saves

import graphfix as gf
from graphfix.backends.tflite.graph import CONVOLUTIONS, Graph
from graphfix.config.options import ResolvedOptions
from graphfix.driver.checkpoint_names import checkpoint_paths
from graphfix.driver.source import Source

ROOT = Path(__file__).resolve().parents[2]
of_the_second = pytest.mark.parametrize("release", ["d487a1f"])


def run(*words):
    result = graphfix("run", *words)
    assert result.status == 0, result.err
    folder = Path(words[words.index("-o") + 1])
    return [json.loads((folder / name).read_bytes()) for name in ("report.json", "manifest.json")]


def keys_of(content, path=""):
    if isinstance(content, list):
        return {key for item in content for key in keys_of(item, path)}
    if not isinstance(content, dict) or path.endswith(("/operators", "/declined")):
        return set()
    return {key for name, value in content.items() for key in {f"{path}/{name}", *keys_of(value, f"{path}/{name}")}}


def test_the_build_runs_and_compares(released):
    (got,) = gf.open_build("build").run(dict(np.load("build/sample_input.npz"))).values()
    np.testing.assert_allclose(got, *dict(np.load("build/expected_output.npz")).values(), atol=2e-3)
    assert graphfix("compare", "build", "build/npu_expected.npz").status == 0
    assert graphfix("selftest", "build", "--prefixes", 1).status == 0
    assert "--target-ethos-n-tops 4" in Path("kit/compile.sh").read_text("utf-8")


def test_the_packed_weights_load(released):
    np.testing.assert_equal(
        list(gf.load_weights("build/weights.packed").values()), list(dict(np.load("weights.npz")).values())
    )


def test_the_settings_and_the_baseline_hold(released):
    result = graphfix("lint", "small.onnx")
    assert (result.status, result.out) == (0, "No findings in 1 file; 4 more in the baseline\n")


def test_the_same_command_replaces_the_build_and_writes_every_key_again(released):
    before = [json.loads(Path("build", name).read_bytes()) for name in ("report.json", "manifest.json")]
    report, manifest = run("small.onnx", "--optimize", "speed", "--max-drop", 100, "-o", "build")
    assert keys_of(before[0]) <= keys_of(report)
    assert keys_of(before[1]["stages"]) <= keys_of(manifest["stages"])
    assert before[1].keys() <= manifest.keys()
    assert before[1]["preprocessing"] == manifest["preprocessing"]
    options = before[1]["options"] | {"attention": "auto"}  # The changelog has that new default.
    assert all(manifest["options"][key] == value for key, value in options.items() if key != "plan")


def test_the_plan_replays(released):
    report, _ = run("small.onnx", "--plan", "build/plan.json", "-o", "again")
    assert json.loads(Path("again/plan.json").read_bytes()) == json.loads(Path("build/plan.json").read_bytes())
    assert "LeakyRelu" not in {node["op"] for node in report["nodes"]}


def checkpoints(name):
    return list(Path().glob(f"{name}.recovery-*.pt"))


def upgrade(*words):
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", "059acab"], capture_output=True, check=False).returncode:
        pytest.skip("needs the git history")
    command = [sys.executable, ROOT / "tools" / "upgrade_checkpoint.py", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def trained_layers(path):
    """Not the copies, whose weights are all alike."""
    layers = [op for op in Graph.read(Path(path).read_bytes()).operators if op.code in CONVOLUTIONS]
    return [op for op in layers if len(np.unique(op.weights.values)) > 2]


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "words", "kept_step"),
    [
        ("stem", "stem.onnx --silu plain", 16),
        ("planned", "small.onnx --plan build/plan.json --weight-bits 4 --bgr --mean 0.5 --tops 4", 4),
        ("micro", "small.onnx --target ethos-u55 --symmetric", 6),
    ],
)
def test_a_checkpoint_resumes_to_the_weights_that_its_own_release_got(name, words, kept_step, released, monkeypatch):
    monkeypatch.setattr("importlib.metadata.Distribution.version", "9.9")
    words, (old,) = (
        [*words.split(), "--no-config", "--calib", "images", "--recover", "16", "-o", name],
        checkpoints(name),
    )
    stored, refusal = old.read_bytes(), graphfix("run", *words)
    assert (refusal.status, refusal.err.endswith(f"python tools/upgrade_checkpoint.py {shlex.join(words)}\n")) == (
        2,
        True,
    )
    assert (upgraded := upgrade(*words)).returncode == 0, upgraded.stderr
    assert Path(f"{old}.version1").read_bytes() == stored
    report, _ = run(*words)
    assert (report["recovery"]["resumed_at_step"], report["recovery"]["kept_step"]) == (16, kept_step)
    for now, before in zip(trained_layers(f"{name}/npu.tflite"), trained_layers(f"{name}.tflite"), strict=True):
        np.testing.assert_array_equal(now.weights.values, before.weights.values)
        np.testing.assert_allclose(now.weights.scales, before.weights.scales, rtol=1e-4)
        np.testing.assert_allclose(now.outputs[0].scales, before.outputs[0].scales, rtol=0.02)
    assert not checkpoints(name)


@pytest.mark.torch
def test_an_upgrade_with_another_runs_arguments_changes_nothing(released):
    before = checkpoints("stem")
    result = upgrade("stem.onnx", "--no-config", "--calib", "images", "--recover", "16", "-o", "stem")
    assert (result.returncode, "there is none" in result.stderr, checkpoints("stem")) == (2, True, before)


def test_the_name_of_a_version_2_checkpoint_stays(released):
    options = gf.Options(tops=4, preprocess=gf.Preprocess(bgr=True), passes=[gf.passes.AlignChannels(32), "default"])
    source = Source("small.onnx", options, "images")

    def names(attention):
        resolved = ResolvedOptions.usual(replace(options, attention=attention))
        return [path.name for path in checkpoint_paths(Path("out"), source, resolved)]

    usual, blurs, exact = map(names, (None, "conv", "cpu"))
    assert usual[-1] == blurs[-1] == "out.recovery-d9346b404a8d.pt" not in exact
    assert usual[0] not in blurs and blurs[0] not in usual


@of_the_second
def test_the_second_releases_build_runs_compares_and_replays(released):
    sample, expected = (dict(np.load(f"build/{stem}.npz")) for stem in ("sample_input", "expected_output"))
    (got,), (wanted,) = gf.open_build("build").run(sample).values(), expected.values()
    assert np.abs(got - wanted).max() < 0.05 * np.abs(wanted).max()  # It was simulated in LiteRT alone.
    assert graphfix("compare", "build", "build/npu_expected.npz").status == 0
    before = json.loads(Path("build/report.json").read_bytes())
    run("small.onnx", "--calib", "images", "--driver", "25.03", "--plan", "build/plan.json", "-o", "again")
    assert Path("again/plan.json").read_bytes() == Path("build/plan.json").read_bytes()
    report, _ = run("small.onnx", "--calib", "images", "--driver", "25.03", "--max-cycles", "1M", "-o", "build")
    assert keys_of(before) <= keys_of(report)


@of_the_second
def test_its_unfinished_move_is_finished(released):
    moved = Path("unfinished_move/npu.tflite").read_bytes()
    Path("unfinished_move").rename("build/.graphfix.committed")
    gf.open_build("build")
    assert Path("build/npu.tflite").read_bytes() == moved
    assert not Path("build/plan.json").exists()


@of_the_second
def test_its_kit_judges_a_board(released):
    Path("results").mkdir()
    for path in Path("kit").glob("*_expected.npz"):
        rtvm_saves(Path("results", path.name.replace("_expected", "")), dict(np.load(path)))
    assert graphfix("compare", "kit", "results").status == 0
    rtvm_saves("results/form_002.npz", {name: ~x for name, x in np.load("kit/form_002_expected.npz").items()})
    assert graphfix("compare", "kit", "results").status == 1


@of_the_second
def test_its_toolchain_profile_keeps_silu_exact(released):
    report, _ = run("small.onnx", "--calib", "images", "--toolchain", "toolchain.json", "--silu", "exact", "-o", "new")
    assert "Sigmoid" in {node["op"] for node in report["nodes"] if node["stage"] == "npu"}


@of_the_second
def test_its_bench_file_gives_a_boards_times(released):
    bench = json.loads(Path("bench.json").read_bytes())
    Path("board.json").write_text(json.dumps(bench | {"runner": "driver"}))  # No board was at hand.
    steps = graphfix("profile", "small.onnx", "--board-times", "board.json", "--json").json["frame"]["steps"]
    assert {step["name"]: step["milliseconds"] for step in steps}["input"] == bench["step_ms"]["input"]


@of_the_second
def test_its_library_is_replaced_by_one_whose_model_file_has_the_same_header(released):
    before = Path(shutil.copy("library/small.gfm", "before.gfm")).read_bytes()
    assert graphfix("deploy", "build", "-o", "library", "--name", "small").status == 0
    assert Path("library/small.gfm").read_bytes()[:64] == before[:64]
    assert Path("library/CMakeLists.txt").exists()


@pytest.mark.torch
@of_the_second
def test_its_checkpoint_resumes_to_the_weights_that_it_got(released):
    report, _ = run("small.onnx", "--calib", "images", "--recover", 16, "--tops", 4, "--bgr", "-o", "quantized")
    assert report["recovery"]["resumed_at_step"] == 16
    for now, before in zip(trained_layers("quantized/npu.tflite"), trained_layers("quantized.tflite"), strict=True):
        np.testing.assert_array_equal(now.weights.values, before.weights.values)
    assert not list(released.glob("quantized.recovery-*"))


@pytest.mark.torch
@of_the_second
def test_its_checkpoint_of_a_float_phase_resumes(released):
    report, _ = run("stem.onnx", "--calib", "images", "--recover", 200, "--prune", 0.3, "--align", 8, "-o", "paused")
    assert (report["recovery"]["resumed_at_step"], report["recovery"]["steps"]) == (22, 200)
    assert [step["name"] for step in report["passes"] if step["rewritten"]].count("prune-channels") == 1
