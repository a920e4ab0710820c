"""What the verdict, the report and `--classes` make of each task."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image
from support.builds import build
from support.commands import graphfix as command
from support.graphs import Net
from support.heads import nms_rows, top_k_rows

import graphfix
from graphfix.data.images import find_files
from graphfix.report.page.previews import samples_to_show


def report_of(folder):
    return json.loads((folder / "report.json").read_bytes())


@pytest.fixture
def empty_scenes(tmp_path):
    (folder := tmp_path / "empty").mkdir()
    for at, colours in enumerate(
        np.random.default_rng(0).integers(60, 190, (24, 1, 1, 3))
        + np.random.default_rng(1).integers(-25, 25, (24, 3, 3, 3))
    ):
        Image.fromarray(colours.astype(np.uint8)).resize((96, 96), Image.Resampling.BICUBIC).save(folder / f"{at}.png")
    return folder


@pytest.mark.parametrize("name", ["reader", "semantic", "segmenter"])
def test_data_that_draws_no_response_is_named(name, task_of_its_own, empty_scenes, tmp_path):
    scoring = graphfix.EvalOptions("semantic" if name == "semantic" else None)
    report = graphfix.compile(task_of_its_own(name).path, tmp_path / "build", calib=empty_scenes, scoring=scoring)
    assert report.status != "ok" and "does not make the source respond" in report.verdict.text
    assert report.suggestions[0].startswith("--calib with pictures of what")


class Blinding(graphfix.Pass):
    name, fidelity = "blinding", graphfix.Fidelity.APPROXIMATE

    def apply(self, context):
        weights = next(node for node in context.network.nodes if node.op == "Conv").inputs[1]
        weights.values = weights.values * np.float32(1e-3)


def test_a_map_that_is_all_background_has_collapsed(task_of_its_own, tmp_path):
    task = task_of_its_own("semantic")
    options = graphfix.Options(calib_count=16, classes=["circle"], passes=["default", Blinding()])
    report = graphfix.compile(task.path, tmp_path / "build", options, calib=task.calib)
    assert report.status == "collapsed" and report.verdict.kept > 0.3


@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_channel_that_never_varies_decides_nothing(level, tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 16, 3))
    weights = net.random(4, 16, 1, 1) * np.array([30, 30, 30, 1e-5])[:, None, None, None]
    assert build(net.model(net.Conv(x, weights, [0.0, 0.0, 0.0, level])), tmp_path, count=24).report.status == "ok"


@pytest.mark.parametrize("name", ["segmenter", "oriented", "semantic"])
def test_classes_narrow_each_task(name, task_of_its_own, tmp_path):
    task, kept = task_of_its_own(name), "striped" if name == "oriented" else "square"
    flags = "--calib", task.calib, "--calib-count", 16, "--silu", "exact", "--classes", kept
    assert command("run", task.path, *flags, "-o", tmp_path / "b").status == 0
    assert report_of(tmp_path / "b")["headline"]["class_names"] == ["other"] * (name == "semantic") + [kept]
    (whole,) = command("eval", task.path, "--data", task.val, "--json").json["results"]
    source, built = command("eval", task.path, tmp_path / "b", "--data", task.val, "--json").json["results"]
    assert source["by_class"][kept] == pytest.approx(whole["by_class"][kept], abs=0.01)
    assert built["by_class"][kept] > 0.9 * source["by_class"][kept]
    assert command("deploy", tmp_path / "b", "-o", tmp_path / "library").status == 0


@pytest.mark.parametrize("name", ["enlarger", "reader", "scrfd"])
def test_classes_are_refused_where_there_are_none(name, task_of_its_own):
    task = task_of_its_own(name)
    assert "no classes to choose from" in command("predict", task.path, task.images[0], "--classes", 0).err


def with_a_list(path, rows):
    """The demo detector, choosing its objects itself."""
    model, net = onnx.load(path), Net()
    table = net.Transpose(net.input(1, 7, 320, name="output0"), perm=[0, 2, 1])
    centres, sides, scores = net.split(table, [2, 2, 3], axis=2)
    half = net.Mul(sides, 0.5)
    head = net.model(rows(net, net.Concat(net.Sub(centres, half), net.Add(centres, half), axis=2), scores))
    head.ir_version = model.ir_version
    return onnx.compose.merge_models(model, head, [("output0", "output0")])


def varying_rows(net, boxes, scores):
    """As YOLOv7 exports them: the image, the box, the class and the score."""
    by_class = net.Transpose(scores, perm=[0, 2, 1])
    chosen = net.NonMaxSuppression(boxes, by_class, [20], [0.5], [0.2])
    image, kind = (net.Cast(net.Gather(chosen, [at], axis=1), to=1) for at in (0, 1))
    found = net.GatherND(boxes, net.Gather(chosen, [0, 2], axis=1))
    return net.Concat(image, found, kind, net.Unsqueeze(net.GatherND(by_class, chosen), [1]), axis=1)


@pytest.mark.parametrize(
    ("rows", "decoder"), [(top_k_rows, "end-to-end"), (nms_rows, "listed"), (varying_rows, "listed")]
)
def test_a_model_that_lists_its_objects_is_narrowed_drawn_and_deployed(rows, decoder, models, tmp_path):
    onnx.save(with_a_list(models / "shapes_detector.onnx", rows), path := tmp_path / "m.onnx")
    calib, val, folder = models / "shapes" / "calib", models / "shapes" / "val", tmp_path / "b"
    assert (
        command("run", path, "--calib", calib, "--calib-count", 16, "--classes", "triangle", "-o", folder).status == 0
    )
    assert report_of(folder)["headline"]["decoder"] in (decoder, "end-to-end")
    page = (folder / "report.html").read_text("utf-8")
    assert "triangle 0." in page.replace("1.00", "0.") and "circle" not in page.replace("<circle", "").replace(
        "circle {", ""
    )
    source, built = (
        each["by_class"] for each in command("eval", path, folder, "--data", val, "--json").json["results"]
    )
    assert list(source) == ["triangle"] and built["triangle"] > 0.85 * source["triangle"] > 20
    assert "detection, by the decoder" in command("deploy", folder, "-o", tmp_path / "library").out


def test_a_classifier_chooses_among_its_kept_classes(models, tmp_path):
    net = Net()
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3))))
    onnx.save(net.model(net.Gemm(x, net.random(16, 6, scale=3))), path := tmp_path / "m.onnx")
    image = find_files(models / "shapes" / "calib")[0]
    whole, part = (
        graphfix.predict(path, image, graphfix.EvalOptions(classes=each))[0].prediction.scores for each in ((), (1, 4))
    )
    np.testing.assert_allclose(part, whole[[1, 4]] / whole[[1, 4]].sum(), atol=1e-5)


def test_the_headline_and_the_pictures(models, tmp_path):
    flags = "--calib", models / "shapes" / "calib", "--calib-count", 16, "--classes", "circle", "--max-cycles", "9M"
    out = command("run", models / "shapes_detector.onnx", *flags, "-o", tmp_path).out
    assert "input 128x128; 1 class; a budget of 9 M cycles" in " ".join(out.split())
    page, rate = (tmp_path / "report.html").read_text("utf-8"), report_of(tmp_path)["frame"]["frames_per_second"]
    assert all(
        f"<dd>{each}</dd>" in page
        for each in (f"{float(f'{rate:.2g}'):.0f}", "9 M cycles", "128\N{MULTIPLICATION SIGN}128", "circle")
    )
    assert (
        "the two differ most" in page and 'Source <span class="muted">· 0 shown' not in page.partition("picture-2")[2]
    )


def test_the_worst_sample_is_shown_first_and_then_those_with_findings():
    assert samples_to_show([False, True, False, True, True], [0, 0.1, 0, 0.2, 3]) == [4, 1, 3]


def test_a_build_lends_its_task_to_its_source(task_of_its_own, tmp_path):
    task = task_of_its_own("semantic")
    net = Net()
    onnx.save(net.model(net.Exp(net.conv(net.input(1, 3, 96, 96), 1, 3))), path := tmp_path / "m.onnx")
    assert "--decoder semantic, depth" in command("predict", path, task.images[0]).err
    command("run", path, "--calib", task.calib, "--calib-count", 8, "--decoder", "depth", "-o", tmp_path / "b")
    scores = command("eval", path, tmp_path / "b", "--data", task.calib, "--limit", 4, "--json").json["results"]
    assert [each["decoder"] for each in scores] == ["depth"] * 2
    assert "depth, by the decoder depth" in command("deploy", tmp_path / "b", "-o", tmp_path / "library").out
