"""Nothing private leaves: no telemetry, and no calibration image in what is shipped."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.commands import graphfix
from support.project import files_in

from graphfix.data.images import find_files, prepare, read_image
from graphfix.data.inputs import InputSpec
from graphfix.data.preprocess import Preprocess
from graphfix.data.synthetic import feeds_like

RELEASED = Path(__file__).parent / "promises" / "059acab" / "build"


@pytest.mark.parametrize(
    "words",
    [
        ["-m", "graphfix", "run", "{model}", "--calib", "{calib}", "-o", "{build}"],
        ["-c", "import graphfix, sys; graphfix.compile(*sys.argv[1:])", "{model}", "{build}"],
        ["-c", "import graphfix, onnxsim"],
    ],
    ids=["command", "python", "onnxsim"],
)
def test_onnxruntime_leaves_no_device_id(words, project, tmp_path):
    """It queues its events in files under the home folder, and sends them from there."""
    (home := tmp_path / "home").mkdir()
    # It also stays quiet where a variable tells of a CI service, so none is passed on.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    command = [sys.executable, *(word.format(**vars(project)) for word in words)]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    phases = home / ".cache" / "graphfix" / "phases"
    assert [path for path in home.rglob("*") if not (phases.is_relative_to(path) or path.parent == phases)] == []


def picture_of(folder):
    return np.load(folder / "sample_input.npz")["images"]


def likeness(tensor, calib):
    """The highest correlation with a calibration image."""
    spec = InputSpec("images", tensor.shape, "float32")
    photos = [prepare(read_image(path), spec, Preprocess())[0] for path in find_files(calib)]
    return max(
        np.corrcoef(*((each - each.mean((2, 3), keepdims=True)).ravel() for each in (tensor, p)))[0, 1] for p in photos
    )


def test_the_sample_is_no_calibration_image_yet_varies_every_output(demo_build, models):
    assert likeness(picture_of(demo_build), models / "shapes" / "calib") < 0.5
    steps = np.load(demo_build / "npu_input.npz")["input_0"].transpose(0, 3, 1, 2)
    assert np.corrcoef(steps.ravel(), picture_of(demo_build).ravel())[0, 1] > 0.99
    assert all(len(np.unique(steps)) > 30 for steps in np.load(demo_build / "npu_expected.npz").values())


def test_a_named_sample_is_shipped_and_the_report_can_do_without_pictures(demo_build, models, tmp_path):
    calib, folder = models / "shapes" / "calib", tmp_path / "build"
    flags = ["--calib", calib, "--calib-count", 8, "--sample", calib / "07.jpg", "--no-pictures"]
    assert "--no-pictures" not in graphfix("run", models / "shapes_detector.onnx", *flags, "-o", folder).out
    assert likeness(picture_of(folder), calib) > 0.999
    assert "data:image" not in (folder / "report.html").read_text("utf-8")
    page = (demo_build / "report.html").read_text("utf-8")
    assert "data:image" in page and "your own calibration images" in page


def test_nothing_of_an_earlier_builds_sample_goes_into_a_library_or_a_kit(tmp_path):
    (photo,) = np.load(RELEASED / "npu_input.npz").values()
    assert graphfix("deploy", RELEASED, "-o", tmp_path / "library", "--force").status == 0
    assert graphfix("selftest", RELEASED, "-o", tmp_path / "kit", "--prefixes", 1).status == 0
    rows = [row.tobytes() for row in photo[0] if len(np.unique(row)) > 8]
    assert rows and not any(row in content for content in files_in(tmp_path).values() for row in rows)
    named = ["--sample", RELEASED / "sample_input.npz", "--force"]
    assert graphfix("deploy", RELEASED, "-o", tmp_path / "library", *named).status == 0
    assert photo.tobytes() in (tmp_path / "library" / "small.gfm").read_bytes()


def test_inputs_that_are_no_images_stay_valid():
    rng = np.random.default_rng(0)
    makers = {
        "size": lambda: np.array([[480, 640]], np.int64),
        "indices": lambda: rng.choice([3, 7, 11], (1, 40)),
        "signal": lambda: (np.sin(np.arange(500) / 9)[None] * 20 + 29_500).astype(np.float32),
    }
    samples = [{name: make() for name, make in makers.items()} for _ in range(3)]
    made = feeds_like(samples, [InputSpec(name, v.shape, v.dtype.name) for name, v in samples[0].items()], rng)
    assert (made["size"].tolist(), set(made["indices"].ravel())) == ([[480, 640]], {3, 7, 11})
    assert np.abs(made["signal"] - 29_500).max() <= 20 < 2 * made["signal"].std()
    assert abs(np.corrcoef(made["signal"], samples[0]["signal"])[0, 1]) < 0.2
