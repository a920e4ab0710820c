"""What commit 059acab stored opens whole."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.builds import without_cpu_libraries
from support.commands import graphfix

import graphfix as gf
from graphfix.backends.tflite.graph import CONVOLUTIONS, Graph
from graphfix.driver.checkpoint_names import checkpoint_paths
from graphfix.driver.source import Source


def run(*words):
    with without_cpu_libraries():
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
    assert all(manifest["options"][key] == value for key, value in before[1]["options"].items() if key != "plan")


def test_the_plan_replays(released):
    report, _ = run("small.onnx", "--plan", "build/plan.json", "-o", "again")
    assert json.loads(Path("again/plan.json").read_bytes()) == json.loads(Path("build/plan.json").read_bytes())
    assert "LeakyRelu" not in {node["op"] for node in report["nodes"]}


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
    report, _ = run(*words.split(), "--no-config", "--calib", "images", "--recover", 16, "-o", name)
    assert (report["recovery"]["resumed_at_step"], report["recovery"]["kept_step"]) == (16, kept_step)
    for now, before in zip(trained_layers(f"{name}/npu.tflite"), trained_layers(f"{name}.tflite"), strict=True):
        np.testing.assert_array_equal(now.weights.values, before.weights.values)
        np.testing.assert_allclose(now.weights.scales, before.weights.scales, rtol=1e-4)
        np.testing.assert_allclose(now.outputs[0].scales, before.outputs[0].scales, rtol=0.02)
    assert not list(released.glob(f"{name}.recovery-*"))


def test_the_name_of_a_version_2_checkpoint_stays(released):
    options = gf.Options(tops=4, preprocess=gf.Preprocess(bgr=True), passes=[gf.passes.AlignChannels(32), "default"])
    assert (
        checkpoint_paths(Path("out"), Source("small.onnx", options, "images"), options)[1].name
        == "out.recovery-d9346b404a8d.pt"
    )
