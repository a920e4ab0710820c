"""`--labels`, on the demo's shapes."""

import shutil

import numpy as np
import onnx
import pytest
from PIL import Image
from support.graphs import Net, run_onnx

import graphfix
from graphfix.data.samples import read_samples
from graphfix.errors import GraphfixError
from models.draw_shapes import write_labelled

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.evaluate.predictions import Objects  # noqa: E402
from graphfix.ir.convert import from_onnx  # noqa: E402
from graphfix.train.labelled import Labelled  # noqa: E402
from graphfix.train.task_loss import TaskLoss  # noqa: E402


def demo(models, folder, options, **paths):
    options = graphfix.Options(silu="clip", calib_count=8, **options)
    return graphfix.compile(
        models / "shapes_detector.onnx", folder / "b", options, calib=models / "shapes/calib", **paths
    )


def test_a_detector_learns_smaller_boxes_from_labels_that_have_them(models, tmp_path):
    write_labelled(tmp_path / "train", 64, 5)
    for path in (tmp_path / "train/labels").iterdir():
        np.savetxt(path, np.loadtxt(path, ndmin=2) * (1, 1, 1, 0.8, 0.8), "%d %f %f %f %f")
    demo(models, tmp_path, {"recover": 128}, labels=tmp_path / "train")
    (feeds,), _ = read_samples(
        models / "shapes/val", graphfix.open_build(tmp_path / "b").inputs, graphfix.Preprocess(), 1
    )
    (wanted,) = run_onnx(onnx.load(models / "shapes_detector.onnx"), feeds).values()
    (got,), is_found = graphfix.open_build(tmp_path / "b").run(feeds).values(), wanted[0, 4:].max(axis=0) > 0.5
    assert 0.75 < (got[0, 2:4, is_found] / wanted[0, 2:4, is_found]).mean() < 0.96


def test_other_labels_of_the_same_images_make_it_another_run(models, tmp_path):
    write_labelled(tmp_path / "train", 16, 5)
    for shrunk in (1, 0.9):
        for path in (tmp_path / "train/labels").iterdir():
            np.savetxt(path, np.loadtxt(path, ndmin=2) * (1, 1, 1, shrunk, shrunk), "%d %f %f %f %f")
        with pytest.raises(GraphfixError, match="--max-drop"):
            demo(models, tmp_path, {"recover": 2, "max_drop": 0}, labels=tmp_path / "train")
    assert len(list(tmp_path.glob("*.pt"))) == 2


def test_labels_in_another_order_are_not_trained_on(models, tmp_path):
    write_labelled(tmp_path / "train", 32, 5)
    for path in (tmp_path / "train/labels").iterdir():
        rows = np.loadtxt(path, ndmin=2)
        np.savetxt(path, np.column_stack([(rows[:, 0] + 1) % 3, rows[:, 1:]]), "%d %f %f %f %f")
    with pytest.raises(GraphfixError, match="in another order"):
        demo(models, tmp_path, {"recover": 2}, labels=tmp_path / "train")


def test_a_classifier_learns_them_too(tmp_path):
    rng, net = np.random.default_rng(0), Net()
    for part, label, number in np.ndindex(2, 2, 24):
        (folder := tmp_path / ("train", "val")[part] / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 60, (16, 16, 3), np.uint8) + np.uint8([190 * label, 0, 0])).save(
            folder / f"{number}.png"
        )
    x = net.Flatten(net.GlobalAveragePool(net.Relu(net.conv(net.input(1, 3, 16, 16), 16, 3))))
    model = net.model(net.Gemm(x, net.random(16, 2, scale=0.3), np.zeros(2)))
    options = graphfix.Options(recover=120)
    report = graphfix.compile(model, tmp_path / "b", options, calib=tmp_path / "train", labels=tmp_path / "train")
    assert min(check.error for check in report.recovery.history) < 0.99


def test_images_that_are_scored_too_are_refused_under_any_name(models, tmp_path):
    write_labelled(tmp_path / "train", 4, 5)
    shutil.copy(models / "shapes/val/images/07.jpg", tmp_path / "train/images/02.jpg")
    with pytest.raises(GraphfixError, match=r"share 1 of their images, such as .*02\.jpg"):
        demo(models, tmp_path, {"recover": 2}, labels=tmp_path / "train", data=models / "shapes/val")


def test_labels_need_recovery_and_must_be_there(models, tmp_path):
    with pytest.raises(GraphfixError, match="need --recover"):
        demo(models, tmp_path, {}, labels=models / "shapes/val")
    with pytest.raises(GraphfixError, match="does not hold detection labels"):
        demo(models, tmp_path, {"recover": 2}, labels=models / "shapes/calib")


def test_keypoints_and_crowds_count_as_they_should():
    net = Net()
    tables = [
        net.Identity(net.input(2, width, name=name)) for name, width in (("boxes", 4), ("scores", 1), ("joints", 3))
    ]
    loss = TaskLoss(
        Labelled(2, None, from_onnx(net.model(*tables)), "", ""), ["boxes", "scores", "joints"], torch.device("cpu")
    )
    boxes, joint = np.array([[0.0, 0, 10, 10], [50, 50, 60, 60]]), np.array([[[5.0, 5, 1]]] * 2)

    def value(x=5.0, second_score=0.0, crowd=False):
        got = {"boxes": boxes, "scores": [[1.0], [second_score]], "joints": [[x, 5, 1], [0, 0, 0]]}
        got, count = {name: torch.tensor(each).float() for name, each in got.items()}, 1 + crowd
        return float(
            loss(got, got, Objects(boxes[:count], np.array([1.0, 0])[:count], np.zeros(count, int), joint[:count]))
        )

    assert value() == pytest.approx(0, abs=1e-3)
    assert min(value(x=7), value(second_score=0.9)) > 1
    assert value(second_score=0.9, crowd=True) == pytest.approx(0, abs=1e-3)
