"""`--max-drop` and `--data`."""

import json
import shutil

import numpy as np
import onnx
import pytest
from support.builds import save_samples
from support.training import residual_net, smooth_samples

from graphfix.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    """Gives the exit status, what was printed, and the report's accuracy, if a build is there."""

    def run(*arguments):
        status = main(["run", *map(str, arguments), "-o", str(tmp_path / "build")])
        path = tmp_path / "build" / "report.json"
        return status, "".join(capsys.readouterr()), path.exists() and json.loads(path.read_text("utf-8"))["accuracy"]

    return run


@pytest.fixture
def tiny(tmp_path):
    model = residual_net()
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx", "--calib", save_samples(tmp_path / "calib.npz", smooth_samples(model))


@pytest.fixture
def demo(models):
    return models / "shapes_detector.onnx", "--calib", models / "shapes" / "calib", "--calib-count", 8


def test_without_data_the_limit_is_on_agreement(run, tiny):
    status, _, accuracy = run(*tiny, "--silu", "plain", "--max-drop", 100)
    assert (status, accuracy["metric"], accuracy["source"]) == (0, "agreement", 100)
    drop = 100 - accuracy["build"]
    assert run(*tiny, "--silu", "plain", "--max-drop", drop + 0.01)[0] == 0
    assert run(*tiny, "--silu", "plain", "--max-drop", drop - 0.01)[0] == 1


def test_a_failure_leaves_the_earlier_build_alone(run, tiny, tmp_path):
    assert run(*tiny)[::2] == (0, None)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, printed, _ = run(*tiny, "--silu", "plain", "--max-drop", 0.5)
    assert status == 1
    assert "agreement went from 100.00 to" in printed
    assert "--max-drop allows 0.5" in printed
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_with_labels_the_limit_is_on_the_tasks_metric(run, demo, models):
    data = ("--data", models / "shapes" / "val", "--max-drop", 6)
    status, printed, accuracy = run(*demo, *data, "--silu", "plain")
    assert (status, accuracy) == (1, False)
    assert "AP went from 93.6" in printed
    status, _, accuracy = run(*demo, *data, "--calib-count", 42)
    assert (status, accuracy["images"]) == (0, 40)
    assert accuracy["build"] == pytest.approx(89.5, abs=1.5)


def test_data_without_labels_is_scored_against_the_source(run, demo, models):
    status, _, accuracy = run(*demo, "--data", models / "shapes" / "val" / "images" / "00.jpg")
    assert (status, accuracy["against"], accuracy["max_drop"]) == (0, "the source's predictions", None)


def test_missing_data_is_reported_before_the_calibration_is_read(run, models, tmp_path):
    model = models / "shapes_detector.onnx"
    status, printed, _ = run(model, "--calib", tmp_path / "unread", "--data", tmp_path / "absent")
    assert status == 2
    assert "absent" in printed


@pytest.mark.parametrize("limit", ["-1", "101", "nan"])
def test_a_limit_that_is_no_number_of_points_is_refused(run, tiny, limit):
    status, printed, _ = run(*tiny, f"--max-drop={limit}")
    assert status == 2
    assert "from 0 to 100" in printed


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: np.column_stack([(rows[:, 0] + 1) % 3, rows[:, 1:]]), "in another order"),
        (lambda rows: np.column_stack([np.choose(rows[:, 0].astype(int), [1, 0, 2]), rows[:, 1:]]), "in another order"),
        (lambda rows: rows[:, [0, 2, 1, 4, 3]] * (1, 1, 1, 0.5, 0.5), "boxes in another form"),
    ],
    ids=["rotated", "swapped", "other-boxes"],
)
def test_labels_on_which_the_source_fails_are_refused(change, words, run, demo, models, tmp_path, capsys):
    val = shutil.copytree(models / "shapes" / "val", tmp_path / "val")
    for path in (val / "labels").iterdir():
        np.savetxt(path, change(np.loadtxt(path, ndmin=2)), "%d %f %f %f %f")
    status, printed, _ = run(*demo, "--data", val, "--max-drop", 1)
    assert (status, words in printed, "rewriting" in printed) == (2, True, False)
    assert main(["eval", str(demo[0]), "--data", str(val)]) == 0
    assert words in capsys.readouterr().err
