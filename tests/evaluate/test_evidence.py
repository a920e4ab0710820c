"""A decoder is used only if the source's values bear it out."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support.builds import build
from support.commands import graphfix
from support.earlier_builds import as_earlier
from support.graphs import Net

from graphfix import EvalOptions, Preprocess
from graphfix.data.samples import read_samples
from graphfix.evaluate.finding import find_task
from graphfix.ir.runtime import open_model

CORNERS = np.block([[np.eye(2), -np.eye(2) / 2], [np.eye(2), np.eye(2) / 2]])


def boxes_by(matrix):
    return lambda table: np.concatenate([matrix @ table[:, :4], table[:, 4:]], 1)


def with_columns(count, make):
    return lambda table: np.concatenate([table, make(np.random.default_rng(0), (1, count, table.shape[2]))], 1)


LAYOUTS = {
    "corners": (boxes_by(CORNERS), "two corners"),
    "fractions": (boxes_by(np.eye(4) / 128), "from 0 to 1"),
    "strides": (boxes_by(np.eye(4) / 8), "do not cover the input"),
    "top left": (boxes_by(np.vstack([CORNERS[:2], np.eye(4)[2:]])), "top left"),
    "y first": (boxes_by(np.eye(4)[[1, 0, 3, 2]]), "y before x"),
    "masks": (with_columns(32, lambda rng, shape: rng.normal(size=shape)), "outside 0 to 1"),
    "angles": (with_columns(1, lambda rng, shape: rng.uniform(-0.7, 2.3, shape)), "outside 0 to 1"),
    "small angles": (with_columns(1, lambda rng, shape: rng.uniform(0, 1, shape)), "as an angle is"),
}


@pytest.fixture(scope="module")
def demo(models):
    session = open_model(models / "shapes_detector.onnx")
    return session, read_samples(models / "shapes" / "calib", session.inputs, Preprocess(), 4)[0]


@pytest.fixture
def task(demo, runner):
    def of(change, decoder=None):
        model = runner(lambda x: change(demo[0].run({"images": x})["output0"]), (1, 3, 128, 128))
        return find_task(model, [{"x": feeds["images"]} for feeds in demo[1]], EvalOptions(decoder))

    return of


def test_the_usual_layout_is_read_by_its_own_decoder(task):
    assert task(lambda table: table).decoder == "yolov8"
    assert [task(lambda table: table, name).decoder for name in ("yolov5", "yolox", "yolo-pose")] == [None] * 3


@pytest.mark.parametrize("layout", LAYOUTS)
def test_another_layout_is_not_taken_for_it(layout, task):
    change, words = LAYOUTS[layout]
    assert task(change).decoder == ("boxes" if layout in ("corners", "fractions", "top left") else None)
    assert words in task(change, "yolov8").reason


@pytest.mark.parametrize(
    ("make", "decoder"),
    [
        (lambda rng: rng.uniform(size=(605, 95)), None),
        (lambda rng: rng.normal(size=(1, 10)) * 3, "classes"),
        (lambda rng: rng.dirichlet([1, 1], 1), "classes"),
        (lambda rng: (row := rng.normal(size=(1, 128))) / np.linalg.norm(row), None),
        (lambda rng: rng.uniform(size=(1, 136)), None),
        (lambda rng: rng.uniform(0, 128, size=(1, 10)), None),
        (lambda rng: rng.uniform(size=(1, 17, 32, 32)) ** 40, "heatmaps"),
        (lambda rng: rng.dirichlet([1] * 17, (1, 32, 32)).transpose(0, 3, 1, 2), None),
        (lambda rng: rng.normal(size=(1, 17, 32, 32)) * 4, None),
    ],
    ids=["rows", "logits", "softmax", "embedding", "landmarks", "pixels", "peaks", "semantic", "semantic-logits"],
)
def test_what_has_only_the_shape_of_classes_or_heatmaps(make, decoder, task):
    assert task(lambda table: make(np.random.default_rng(0))).decoder == decoder


def test_a_table_of_rows_is_not_scored_as_a_classifier(tmp_path):
    net = Net()
    model = net.model(net.Sigmoid(net.Reshape(net.conv(net.input(1, 3, 11, 11), 95), [121, 95])))
    report = build(model, tmp_path).report
    assert (report.verdict.metric, "No decoder is known" in report.no_decoder) == (None, True)


@pytest.mark.usefixtures("in_scratch_folder")
def test_each_command_says_why_there_is_none(models):
    model = onnx.load(models / "shapes_detector.onnx")
    matrix = np.eye(7, dtype=np.float32)
    matrix[:4, :4] /= 8
    model.graph.initializer.append(numpy_helper.from_array(matrix, "to_strides"))
    model.graph.node.append(helper.make_node("MatMul", ["to_strides", "output0"], ["strides"]))
    model.graph.output[0].name = "strides"
    onnx.save(model, "m.onnx")
    ran = graphfix("run", "m.onnx", "--calib", models / "shapes" / "calib", "--calib-count", 8)
    assert "do not cover the input" in " ".join(ran.out.split()) and "box AP" not in ran.out
    assert json.loads(Path("build/manifest.json").read_bytes())["task"]["decoder"] is None
    for path in ("m.onnx", "build"):
        assert "do not cover the input" in graphfix("eval", path, "--data", models / "shapes" / "val").err
    for _ in ("now", "earlier"):
        result = graphfix("deploy", "build")
        assert (result.status, "Results  raw outputs" in result.out, "do not cover the input" in result.out) == (
            0,
            True,
            True,
        )
        assert graphfix("deploy", "build", "--decoder", "yolov8").status == 2
        as_earlier(Path("build"))


def test_a_build_cannot_name_a_module_to_import(demo_build, tmp_path):
    folder = shutil.copytree(demo_build, tmp_path / "build")
    manifest = json.loads((folder / "manifest.json").read_bytes())
    manifest["task"]["decoder"] = "no_such_module:decode"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert "by the decoder yolov8" in graphfix("deploy", folder, "-o", tmp_path / "library").out
