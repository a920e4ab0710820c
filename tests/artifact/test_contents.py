import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.builds import build
from support.earlier_builds import as_earlier
from support.graphs import Net, op_types, run_onnx
from support.project import files_in, tiny_classifier, without_report_checksums

import graphfix
from graphfix.backends.tflite.simulator import Simulator


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    net = Net()
    x = net.conv(net.Sin(net.silu(net.conv(net.input(1, 8, 12, 10, name="a/b:0"), 32, 3))), 32, 3)
    return build(net.model(net.Softmax(x), net.conv(x, 5)), tmp_path_factory.mktemp("contents"))


def test_files_have_their_names_and_the_manifest_lists_them(built):
    names = sorted(path.name for path in built.folder.iterdir())
    assert names == built.manifest["files"]
    stages = {
        f"{stem}{end}" for stem in ("npu", "npu_1") for end in (".tflite", ".onnx", "_input.npz", "_expected.npz")
    }
    others = {"cpu_1.onnx", "head.onnx", "model.onnx", "report.json", "sample_input.npz", "expected_output.npz"}
    assert stages | others <= set(names)


def test_manual_describes_every_field_of_the_manifest(built, models):
    page, stage = (models.parent / "docs" / "build-format.md").read_text("utf-8"), built.manifest["stages"][0]
    assert [key for key in [*built.manifest, *stage, *stage["inputs"][0]] if f"`{key}`" not in page] == []


def test_whole_model_is_valid_qdq_with_the_names_and_order_of_the_source(built):
    for path in built.folder.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
    graph = built.onnx().graph
    assert (graph.input, graph.output) == (built.source.graph.input, built.source.graph.output)
    assert "QuantizeLinear" in op_types(built.onnx())
    assert "QuantizeLinear" not in op_types(built.onnx("head"))


def test_samples_are_what_the_files_give(built):
    def stored(stem):
        return dict(np.load(built.folder / f"{stem}.npz"))

    np.testing.assert_equal(built.run(stored("sample_input")), stored("expected_output"))
    results = Simulator((built.folder / "npu_1.tflite").read_bytes(), "").run(list(stored("npu_1_input").values()))
    np.testing.assert_equal(results, list(stored("npu_1_expected").values()))


def test_manifest_is_enough_to_feed_and_read_a_stage(built):
    stage, feeds = built.manifest["stages"][0], built.samples[0]
    ((source,), (result,)) = stage["inputs"], stage["outputs"]
    steps = np.rint(feeds[source["name"]].transpose(0, 2, 3, 1) / source["scale"]) + source["zero_point"]
    (got,) = Simulator((built.folder / stage["file"]).read_bytes(), "").run([steps.clip(-128, 127).astype(np.int8)])
    values = (got.astype(np.float32) - result["zero_point"]) * result["scale"]
    wanted = run_onnx(built.onnx("npu"), feeds)[result["name"]].transpose(0, 2, 3, 1)
    np.testing.assert_allclose(values, wanted, atol=2.01 * result["scale"])


def test_manifest_records_the_source_and_the_options(project):
    project.command("run", project.model, "-o", project.build, "--silu", "clip", "--bgr")
    manifest = json.loads((project.build / "manifest.json").read_text())
    assert manifest["source"] == {
        "name": "model.onnx",
        "sha256": hashlib.sha256(project.model.read_bytes()).hexdigest(),
    }
    assert (manifest["options"]["silu"], manifest["preprocessing"]["bgr"]) == ("clip", True)
    assert str(project.folder) not in json.dumps(manifest)


def test_open_build_runs_the_delivered_files(project):
    project.run()
    feeds = dict(np.load(project.build / "sample_input.npz"))
    (before,) = graphfix.open_build(project.build).run(feeds).values()
    other = build(tiny_classifier(seed=1), project.folder / "other")
    (as_earlier(project.build) / "npu.tflite").write_bytes(*other.tflites())
    assert not np.allclose(*graphfix.open_build(project.build).run(feeds).values(), before)


def test_another_process_writes_the_same_bytes(built, tmp_path):
    """With another hash seed, which would show any dependence on the order of a set."""
    onnx.save(built.source, tmp_path / "model.onnx")
    program = "import onnx, pathlib, support.builds as b; b.build(onnx.load('model.onnx'), pathlib.Path.cwd())"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    ours, theirs = (without_report_checksums(files_in(each)) for each in (built.folder, tmp_path / "build"))
    assert [name for name in ours if ours[name] != theirs[name] and not name.startswith("report.")] == []
