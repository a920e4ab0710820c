"""`version_1` was written by graphfix 0.1.0. Never write it again: every later graphfix must open it as it is."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import graphfix
from graphfix import GraphfixError

VERSION_1 = Path(__file__).with_name("version_1")
SAMPLE, EXPECTED = (dict(np.load(VERSION_1 / f"{stem}.npz")) for stem in ("sample_input", "expected_output"))


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(VERSION_1, tmp_path / "copy"))


def rewrite_manifest(folder, encoding="utf-8", **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, indent=1), encoding, newline="\r\n")


def assert_gives_the_expected(outputs):
    assert list(outputs) == list(EXPECTED)
    np.testing.assert_allclose(*outputs.values(), *EXPECTED.values(), atol=0.01)


def test_version_1_opens_and_runs():
    assert_gives_the_expected(graphfix.open_build(str(VERSION_1)).run(SAMPLE))


def test_manifest_saved_by_a_windows_editor_with_a_note_added(copy):
    rewrite_manifest(copy, "utf-8-sig", note="mine")
    assert_gives_the_expected(graphfix.open_build(copy).run(SAMPLE))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format_version": 2}, "format version 2; this graphfix reads 1"),
        ({"format": "other"}, "not the manifest"),
        ({"stages": [{}]}, "damaged"),
        ({"stages": []}, "damaged"),
        ({"preprocessing": 3}, "damaged"),
    ],
)
def test_manifest_that_cannot_be_used(changes, words, copy):
    rewrite_manifest(copy, **changes)
    with pytest.raises(GraphfixError, match=words):
        graphfix.open_build(copy)


@pytest.mark.parametrize("name", ["manifest.json", "npu.tflite", "head.onnx"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:150])])
def test_missing_or_truncated_file_is_named(damage, name, copy):
    damage(copy / name)
    with pytest.raises(GraphfixError, match=name):
        graphfix.open_build(copy)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [({"other": SAMPLE["image"]}, "no array for input 'image'"), ({"image": np.zeros((1, 8, 8, 3))}, "needs shape")],
)
def test_wrong_feeds(feeds, words):
    with pytest.raises(GraphfixError, match=words):
        graphfix.open_build(VERSION_1).run(feeds)


@pytest.mark.parametrize("form", ["sample", "npy", "npz"])
def test_infer_saves_the_outputs(form, project):
    np.save(project.folder / "input.npy", SAMPLE["image"].astype(np.float64))
    np.savez(project.folder / "input.npz", SAMPLE["image"])
    source = [] if form == "sample" else [project.folder / f"input.{form}"]
    code, out, _ = project.command("infer", VERSION_1, *source, "-o", project.folder / "outputs.npz")
    assert (code, "1x5 float32" in out, "simulated" in out) == (0, True, True)
    assert_gives_the_expected(dict(np.load(project.folder / "outputs.npz")))


def test_infer_prepares_an_image_as_the_manifest_says(project):
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(project.folder / "photo.PNG")
    project.command("infer", VERSION_1, project.folder / "photo.PNG", "-o", project.folder / "outputs.npz")
    wanted = graphfix.open_build(VERSION_1).run({"image": pixels.transpose(2, 0, 1)[None] / 255})
    np.testing.assert_equal(dict(np.load(project.folder / "outputs.npz")), wanted)


def test_infer_does_not_overwrite_the_build(copy, project):
    code, _, err = project.command("infer", copy, "-o", copy / "expected_output.npz")
    assert (code, "is an input" in err) == (2, True)
