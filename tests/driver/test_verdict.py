"""A build that does not work is never plain ok, and its messages name the likely cause."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from support.builds import build
from support.commands import graphfix as command, sandwich, softmax
from support.graphs import Net

from graphfix import EvalOptions, Options, Preprocess
from graphfix.data.samples import read_samples
from graphfix.driver.source import Source
from graphfix.evaluate.suitability import data_problems
from graphfix.ir.runtime import input_specs
from models.draw_shapes import write_labelled


@pytest.fixture
def demo(models, tmp_path):
    """Builds the demo, or another model, and gives its report and what it printed to standard error."""

    def run(*flags, model=models / "shapes_detector.onnx", calib=models / "shapes" / "calib"):
        result = command("run", model, "--calib", calib, "-o", tmp_path / "build", *flags)
        return json.loads((tmp_path / "build" / "report.json").read_text()), result.err

    return run


def behind_a_div(source, path):
    model = onnx.load(source)
    name = model.graph.input[0].name
    model.graph.input[0].name = "pixels"
    model.graph.initializer.append(numpy_helper.from_array(np.float32(255), "full_scale"))
    model.graph.node.insert(0, helper.make_node("Div", ["pixels", "full_scale"], [name]))
    onnx.save(model, path)
    return path


def test_the_good_build_is_ok_and_its_estimate_is_right(demo_build, models):
    report = json.loads((demo_build / "report.json").read_text())
    assert (report["status"], report["warnings"], report["verdict"]["metric"]) == ("ok", [], "box AP")
    scored = command("eval", models / "shapes_detector.onnx", demo_build, "--data", models / "shapes" / "val", "--json")
    source, built = (each["metrics"]["box AP"] for each in scored.json["results"])
    assert report["verdict"]["kept"] == pytest.approx(built / source, abs=0.05)
    assert "give or take" in report["verdict"]["text"] and not scored.json["warnings"]


def test_a_good_build_gets_no_advice(demo, tmp_path):
    write_labelled(tmp_path / "scenes", 160, 5)  # Those left over narrow the estimate, which the advice goes by.
    report, _ = demo("--calib-count", 48, calib=tmp_path / "scenes" / "images")
    assert all(each.startswith("towards the board") for each in report["suggestions"]), report["verdict"]


def test_a_build_that_loses_much_is_not_ok(demo):
    report, _ = demo("--silu", "plain", "--calib-count", 16)
    assert report["verdict"]["kept"] < 0.85 and report["status"] in ("degraded", "collapsed")
    assert any("--silu fit" in each for each in report["suggestions"])


@pytest.mark.parametrize(("has_div", "remedy"), [(True, "Try --scale 1"), (False, "Try --scale 1/255")])
def test_wrong_preprocessing_is_named_before_the_long_work(has_div, remedy, demo, models, tmp_path):
    source = models / "shapes_detector.onnx"
    model, flags = (behind_a_div(source, tmp_path / "m.onnx"), []) if has_div else (source, ["--scale", 1])
    report, err = demo(*flags, "--calib-count", 16, model=model)
    assert report["status"] != "ok" and report["warnings"][0].endswith(remedy)
    assert err.index(remedy) < err.index("rewriting")
    assert ("/255" in report["calibration"]["preprocessing"]) == has_div  # The user's choice stands.
    assert remedy in command("eval", model, "--data", models / "shapes" / "val", "--limit", 8, *flags).err


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda pixels, first: np.uint8(255) * (pixels[..., 0] > pixels[..., 0].mean() + 30), "masks"),
        (lambda pixels, first: np.uint8(1) * (pixels[..., 0] > pixels[..., 0].mean() + 30), "mask"),
        (lambda pixels, first: pixels[..., 1].astype(np.uint16) * 16, "12-bit"),
        (lambda pixels, first: 0 * pixels, "black frame"),
        (lambda pixels, first: first, "near-identical"),
    ],
    ids=["masks", "class-masks", "12-bit", "black", "copies"],
)
def test_unfit_images_are_named(spoil, words, demo, models, tmp_path):
    pictures = [np.asarray(Image.open(path)) for path in sorted((models / "shapes" / "calib").iterdir())[:16]]
    (tmp_path / "calib").mkdir()
    for index, pixels in enumerate(pictures):
        Image.fromarray(spoil(pixels, pictures[0])).save(tmp_path / "calib" / f"{index}.png")
    report, err = demo(calib=tmp_path / "calib")
    assert report["status"] != "ok" and words in report["warnings"][0] and words in err
    assert report["suggestions"][0].startswith("mend the calibration data")


def test_few_images_with_nothing_in_them(demo, models, tmp_path):
    (tmp_path / "calib").mkdir()
    for index, angle in enumerate([0, 70, 150, 260]):
        Image.linear_gradient("L").resize((512, 512)).rotate(angle).crop((128, 128, 384, 384)).save(
            tmp_path / "calib" / f"{index}.png"
        )
    warnings = " ".join(demo(calib=tmp_path / "calib")[0]["warnings"])
    assert "too few samples" in warnings and "finds nothing" in warnings


@pytest.mark.parametrize("size", [1, 8])
def test_a_score_that_shares_a_scale_with_pixels(size, tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.Relu(net.conv(net.input(1, 3, size, size), 16, 3)), 16, 3))
    weights = net.random(3, 16, 1, 1) * np.array([30, 30, 0.02])[:, None, None, None]
    model = net.model(net.Conv(x, weights, [320.0, 320.0, 0.0]))
    report = build(model, tmp_path).report
    assert min(report.agreement.values()) > 0.99
    assert report.status == "degraded" and "channel 2" in report.verdict.text
    assert "shares an int8 scale" in report.suggestions[0]


def test_round_trips_are_counted(tmp_path):
    onnx.save(sandwich(softmax, softmax, softmax), tmp_path / "m.onnx")
    out = command("run", tmp_path / "m.onnx", "--calib-count", 4, "-o", tmp_path / "build").out
    assert "3 round trips" in out and "3 round trips" in (tmp_path / "build" / "report.html").read_text()


def test_a_mixed_group_of_cpu_nodes_is_named_by_all(tmp_path):
    onnx.save(sandwich(lambda net, x: net.Cos(net.Sin(net.Sin(x)))), tmp_path / "m.onnx")
    out = command("run", tmp_path / "m.onnx", "--calib-count", 4, "-o", tmp_path / "build").out
    assert "2 Sin, 1 Cos" in out


@pytest.mark.parametrize("count", [0, 1, 12])
def test_generated_images_or_one_held_back_sample_measure_nothing(count, models, tmp_path):
    (calib := tmp_path / "calib").mkdir()
    for path in sorted((models / "shapes" / "calib").iterdir())[:count]:
        shutil.copy(path, calib)
    words = ["run", models / "shapes_detector.onnx", *(["--calib", calib] if count else []), "-o", tmp_path / "build"]
    result = command(*words)
    report = json.loads((tmp_path / "build" / "report.json").read_text())
    assert (report["status"], report["verdict"]["kept"], "NOT CHECKED" in result.out) == ("unmeasured", None, True)


def test_labels_measure_a_build_with_one_held_back_sample(demo, models, tmp_path):
    (calib := tmp_path / "calib").mkdir()
    for path in sorted((models / "shapes" / "calib").iterdir())[:15]:
        shutil.copy(path, calib)
    assert demo("--data", models / "shapes" / "val", calib=calib)[0]["status"] == "ok"


def test_a_low_agreement_does_not_degrade_a_build_that_keeps_its_score(demo, monkeypatch):
    monkeypatch.setattr("graphfix.driver.simulation.Simulation.agreement", {"output0": 0.08})
    report, _ = demo("--calib-count", 16)
    assert (report["status"], report["verdict"]["kept"] > 0.85) == ("ok", True)


def test_a_resized_source_is_named_beside_the_exported_one(demo, models):
    report, _ = demo("--input-shape", "1,3,64,96", "--data", models / "shapes" / "val")
    verdict, accuracy = report["verdict"], report["accuracy"]
    assert accuracy["exported"] == pytest.approx(93.6, abs=0.1) and accuracy["source"] < 85
    assert verdict["kept_of_exported"] == pytest.approx(accuracy["build"] / accuracy["exported"], abs=0.08)
    assert verdict["kept_of_exported"] < verdict["kept"] - 0.05
    assert verdict["text"].count("resized source's") == verdict["text"].count("at 128x128, as exported") == 2


def test_a_flood_of_confident_boxes_draws_no_advice(demo, models, tmp_path):
    report, _ = demo("--classes", "square", "--input-shape", "1,3,96,160", "--calib-count", 32)
    assert report["warnings"] == []
    source = Source(models / "shapes_detector.onnx", Options(classes="square", input_shapes={"": (1, 3, 96, 160)}))
    samples, _ = read_samples(models / "shapes" / "calib", input_specs(source.normalized), Preprocess(), 32)
    assert data_problems(source._unnarrowed(), samples, Preprocess(), EvalOptions()) == []


def test_a_scaling_that_the_first_layer_does_not_betray_is_found_by_the_mirror(demo):
    report, _ = demo("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225", "--calib-count", 32)
    assert "mirrored" in report["warnings"][0] and report["warnings"][0].endswith("--scale 1/255 --mean 0 --std 1")
