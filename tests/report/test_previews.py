"""Which view each kind of output gets."""

import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from graphfix.data.inputs import InputSpec, image_tensor
from graphfix.data.preprocess import Preprocess
from graphfix.evaluate.finding import find_task
from graphfix.evaluate.options import EvalOptions
from graphfix.evaluate.predictor import Predictor
from graphfix.report.model import CalibrationReport, CheckedSample, Report
from graphfix.report.page.pictures import rgb_input
from graphfix.report.page.previews import decoded_previews, raw_previews, view_of
from graphfix.report.page.render import render

IMAGE = InputSpec("x", (1, 3, 32, 32), "float32")
EMPTY = Report("m.onnx", "an NPU", "unmeasured", {}, 1.0, CalibrationReport("arrays", 1, 1, None), *[[]] * 6)


def show(source, built=None, spec=IMAGE, tensor=None, preprocess=None, **options):
    """Also renders it, so that each view goes through its template."""
    inputs = {"x": np.zeros(spec.shape, spec.dtype) if tensor is None else tensor}
    example = CheckedSample({"y": source}, {"y": source if built is None else built})
    model, other = (
        SimpleNamespace(inputs=[spec], metadata={}, run=lambda feeds, side=side: side)
        for side in (example.source, example.build)
    )
    task, image = find_task(model, [inputs], EvalOptions(**options)), spec if spec.layout else None
    if task.decoder:
        picture = rgb_input(inputs["x"], spec, preprocess)
        sides = (Predictor(each, Preprocess(), task).on_feeds(inputs) for each in (model, other))
        view = view_of(*sides, picture, {0: "cat"})
        shown = decoded_previews([picture], [view], task.decoder, starts_with_the_worst=False)
    else:
        shown = raw_previews([inputs], [example], image, preprocess, task.reason)
    assert ("Before and after" in render(EMPTY, [], shown)) == bool(shown.samples)
    return shown


def pixels_of(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"))


def broken_decoder(outputs, model):
    raise KeyError("a bug of the user's")


@pytest.mark.parametrize("shape", [(1, 3, 32, 32), (1, 32, 32, 3)])
def test_the_picture_is_the_one_before_preprocessing(shape):
    spec, preprocess = InputSpec("x", shape, "float32"), Preprocess(mean=(0.4, 0.5, 0.6), std=0.2, bgr=True)
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    shown = show(np.ones((1, 5)), spec=spec, tensor=image_tensor(pixels, spec, preprocess), preprocess=preprocess)
    np.testing.assert_array_equal(pixels_of(shown.samples[0].picture), pixels)


def test_a_detection_that_the_build_loses_is_only_in_the_source():
    source = np.zeros((1, 6, 21), np.float32)
    source[0, :, 3] = 10, 12, 8, 4, 0.9, 0
    built = source.copy()
    built[0, 4, 3] = 0.1
    (view,) = show(source, built).samples[0].views
    assert [(mark.label, mark.box) for mark in view.source] == [("cat 0.90", [6, 10, 14, 14])]
    assert view.build == []


def test_heatmaps_become_keypoints():
    maps = np.zeros((1, 17, 8, 8), np.float32)
    maps[0, 2, 3, 5] = 1
    assert show(maps).samples[0].views[0].build[0].points == [[20, 12]]


def test_a_classifier_shows_the_builds_winner_too():
    (view,) = show(-np.arange(9.0)[None], np.arange(9.0)[None]).samples[0].views
    assert [row[0] for row in view.rows] == ["cat", "class 1", "class 2", "class 3", "class 4", "class 8"]
    assert not view.same_winner


@pytest.mark.parametrize("options", [{}, {"decoder": "depth"}])
def test_maps_share_one_colour_scale(options):
    source = np.random.default_rng(0).random((1, 1, 16, 16))
    pictures = show(source, source / 2, **options).samples[0].views[0].pictures
    assert pixels_of(pictures["Build"]).mean() < 0.8 * pixels_of(pictures["Source"]).mean()


@pytest.mark.parametrize(
    ("output", "settings", "view", "note"),
    [
        (np.ones((1, 100, 7)), {}, "scatter", "do not bear out the decoder end-to-end"),
        (np.full((1, 8, 4, 4), np.nan), {}, "maps", "No decoder is known"),
        (np.array(3), {"spec": InputSpec("x", (1, 40), "float32")}, "scatter", "no image input"),
        (np.ones((2, 5), bool), {}, "scatter", "No decoder is known"),
        (np.ones((1, 5)), {"decoder": f"{__name__}:broken_decoder"}, "scatter", "a bug of the user's"),
    ],
)
def test_other_outputs_are_shown_raw_with_the_reason(output, settings, view, note):
    shown = show(output, **settings)
    assert [each.view for each in shown.samples[0].views] == [view]
    assert note in shown.note


@pytest.mark.parametrize("output", [np.zeros((1, 0)), np.array([["a", "b"]])])
def test_outputs_without_numbers_are_left_out(output):
    assert show(output).samples == []
