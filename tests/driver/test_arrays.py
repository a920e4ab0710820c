"""A build that is calibrated on arrays does not know how an image becomes its input."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from support.commands import graphfix
from support.earlier_builds import as_earlier

import graphfix as gf
from graphfix.data.inputs import InputSpec
from graphfix.data.samples import read_samples
from graphfix.data.value_ranges import check_flags

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
IMAGE = InputSpec("images", (1, 3, 128, 128), "float32")
IMAGENET = gf.Preprocess(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


@pytest.fixture(scope="module")
def arrays(models, tmp_path_factory):
    samples, _ = read_samples(models / "shapes" / "calib", [IMAGE], gf.Preprocess(), 24)
    np.save(path := tmp_path_factory.mktemp("arrays") / "calib.npy", [feeds["images"] for feeds in samples])
    return path


@pytest.fixture(scope="module")
def built(arrays, models):
    gf.compile(models / "shapes_detector.onnx", arrays.with_name("build"), calib=arrays)
    return arrays.with_name("build")


@pytest.mark.parametrize("release", [lambda folder: folder, as_earlier], ids=["now", "earlier"])
@pytest.mark.parametrize("command", ["infer", "eval"])
def test_images_need_flags_that_fit_the_arrays(command, release, built, models, tmp_path):
    folder, val = release(shutil.copytree(built, tmp_path / "build")), models / "shapes" / "val"
    words = [command, folder, *([val / "images" / "00.jpg"] if command == "infer" else ["--data", val, "--limit", 4])]
    assert gf.open_build(folder).preprocess is None
    assert "calibrated on arrays" in graphfix(*words).err
    assert "--scale 1/255 would fit them" in graphfix(*words, "--scale", 1).err
    assert graphfix(*words, "--scale", "1/255").status == 0


def test_arrays_need_none(built, arrays, models):
    assert json.loads((built / "manifest.json").read_bytes())["preprocessing"] is None
    result = graphfix("eval", models / "shapes_detector.onnx", built, "--data", arrays, "--limit", 4)
    assert (result.status, "letterbox" in result.out, graphfix("infer", built).status) == (0, False, 0)


def test_the_library_takes_frames_only_with_flags(built):
    assert "tensors ONLY" in graphfix("deploy", built).out
    assert graphfix("deploy", built, "--mean", 0.5, "--std", 0.5).status == 2
    assert "frames (stretch, RGB, /255)" in graphfix("deploy", built, "--fit", "stretch").out


def test_run_checks_and_stores_the_flags(arrays, models):
    words = ["run", models / "shapes_detector.onnx", "--calib", arrays, "--calib-count", 4]
    assert "calibrated on arrays" in graphfix(*words, "--data", models / "shapes" / "val").err
    assert "calibration arrays go from" in graphfix(*words, "--scale", 1).err
    graphfix(*words, "--scale", "1/255")
    assert gf.open_build("build").preprocess == gf.Preprocess()


def test_a_build_that_knows_its_preprocessing_keeps_it(demo_build, models):
    image = models / "shapes" / "val" / "images" / "00.jpg"
    plain, flagged = (graphfix("infer", demo_build, image, *flags) for flags in ([], ["--scale", 1]))
    assert (flagged.out, "the image flags are ignored" in flagged.err, plain.err) == (plain.out, True, "")


@pytest.mark.parametrize(
    ("seen", "flags", "fits"),
    [
        ((0, 1), gf.Preprocess(), True),
        ((0.02, 0.45), gf.Preprocess(), True),
        ((-2.1, 2.6), IMAGENET, True),
        ((-1, 1), IMAGENET, False),
        ((0, 255), gf.Preprocess(), False),
        ((-2.1, 2.6), gf.Preprocess(), False),
        ((-123, 151), gf.Preprocess(scale=1), False),
    ],
)
def test_which_flags_fit_which_range(seen, flags, fits):
    with nullcontext() if fits else pytest.raises(gf.GraphfixError):
        check_flags(flags, [IMAGE], {"images": seen})
