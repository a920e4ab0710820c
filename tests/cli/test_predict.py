import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths
from support.commands import graphfix as command
from support.task_models import TASKS

import graphfix
from graphfix.data.images import read_image

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def model(models):
    return models / "shapes_detector.onnx"


@pytest.fixture
def photo(models, tmp_path):
    """Three times as large as the model's input."""
    Image.open(models / "shapes/val/images/00.jpg").resize((384, 384)).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_json_has_the_labelled_objects_in_the_pictures_pixels(model, photo, models, tmp_path):
    (entry,) = command("predict", model, photo, "--json").json
    rows = np.loadtxt(models / "shapes/val/labels/00.txt", ndmin=2)
    assert (entry["image"], entry["width"], len(entry["objects"])) == (str(photo), 384, len(rows))
    for kind, *centre, width, height in rows:
        box = 384 * (np.tile(centre, 2) + np.array([-width, -height, width, height]) / 2)
        assert any(each["class"] == kind and np.abs(each["box"] - box).max() < 9 for each in entry["objects"])
    assert list(tmp_path.iterdir()) == [photo]
    assert command("predict", model, photo, "--json", "--confidence", 1).json[0]["objects"] == []


def test_python_takes_files_arrays_and_pillow_images(model, photo, demo_build):
    (entry,) = command("predict", demo_build, photo, "--json").json
    results = graphfix.predict(graphfix.open_build(demo_build), [photo, read_image(photo), Image.open(photo)])
    assert [each.as_dict()["objects"] for each in results] == [entry["objects"]] * 3 and results[0].as_dict() == entry
    assert next(graphfix.predict(model, read_image(photo)[..., 0], stream=True)).draw().shape == (384, 384, 3)
    with pytest.raises(graphfix.GraphfixError, match="uint8"):
        graphfix.predict(model, read_image(photo) / 255)


def test_two_models_are_drawn_side_by_side(model, demo_build, photo):
    result = command("predict", model, demo_build, photo)
    drawn = read_image(photo.parent / "predictions" / "photo.predicted.png")
    assert drawn.shape == (384, 768, 3) and 0.005 < np.mean(drawn[:, 384:] != read_image(photo)) < 0.2
    assert "by shapes_detector.onnx" in result.out and "(simulated)" in result.out
    (entry,) = command("predict", model, demo_build, photo, "--json").json
    assert (
        entry["source"]["objects"] == command("predict", model, photo, "--json").json[0]["objects"] != entry["objects"]
    )


def test_a_folder_loses_nothing_and_is_not_drawn_twice(model, photo, tmp_path):
    (folder := tmp_path / "set" / "day").mkdir(parents=True)
    for name in ("a.png", "a.bmp", "b.jpg"):
        Image.open(photo).save(folder / name)
    (folder / "broken.jpg").write_text("not a picture")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for _ in range(2):
        result = command("predict", model, folder.parent, "-o", folder.parent, "--json")
        assert len(result.json) == 3 and "broken.jpg" in result.err and len(list(folder.iterdir())) == 7
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["photo.png", "-o", "photo.png"], "is an input"),
        (["photo.png", "-o", "out.gif"], ".jpg or"),
        (["gone.png"], "no file or folder"),
        (["empty"], "no readable images"),
        (["notes.txt"], "not an image, a folder or a video"),
        (["photo.png", "--iou", 2], "--iou"),
        (["photo.png", "--confidence", "nan"], "--confidence"),
        (["photo.png", "--classes", "circel"], "did you mean 'circle'"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(words, message, model, photo, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").touch()
    result = command("predict", model, *words)
    assert (result.status, result.out, message in result.err, len(list(tmp_path.iterdir()))) == (2, "", True, 3)


def test_classes_narrow_a_model_and_a_whole_build(model, demo_build, models):
    for each in (model, demo_build):
        entries = command("predict", each, models / "shapes/val/images", "--json", "--classes", "square").json
        assert {found["name"] for entry in entries for found in entry["objects"]} == {"square"}


@pytest.mark.parametrize("name", TASKS)
def test_each_task_is_drawn_with_no_flags(name, task_of_its_own):
    task = task_of_its_own(name)
    (entry,) = command("predict", task.path, task.images[0], "--json", "-o", "drawn.png").json
    drawn, picture = Image.open("drawn.png"), Image.open(task.images[0])
    assert entry["task"] == TASKS[name][0] and np.any(np.asarray(drawn) != np.asarray(picture.resize(drawn.size, 0)))
    extra = {"segmenter": {"mask", "name"}, "oriented": {"angle", "name"}}.get(name, {"keypoints"})
    assert all(each.keys() == {"box", "class", "score"} | extra for each in entry.get("objects", ()))
    if name == "reader":
        assert f"\t{entry['line']['text']}\n" in (task.val / "labels.tsv").read_text().splitlines(True)[0]
    if name == "semantic":
        truth = np.asarray(Image.open(task.val / "masks" / "000.png"))
        for each in entry["regions"]:
            mask = run_lengths.decode(run_lengths.frPyObjects(each["mask"], 96, 96))
            assert np.mean(mask == (truth == each["class"])) > 0.97


def test_a_video_gives_an_entry_a_frame_and_a_video(model, photo, tmp_path):
    pytest.importorskip("av", reason="needs the extra `video`")
    from fractions import Fraction

    from graphfix.data.video import frame_rate, read_frames, video_writer

    with video_writer(tmp_path / "clip.mp4", Fraction(12)) as write:
        for shift in range(20):
            write(np.roll(read_image(photo), shift, 1)[:381])
    entries = command("predict", model, "clip.mp4", "--json", "-o", "out").json
    lefts = [min(each["box"][0] for each in entry["objects"]) for entry in entries]
    assert [entry["frame"] for entry in entries] == list(range(20)) and lefts[-1] - lefts[0] == pytest.approx(19, abs=5)
    drawn = tmp_path / "out" / "clip.predicted.mp4"
    assert (len(list(read_frames(drawn))), frame_rate(drawn)) == (20, 12)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    assert "cannot read the video list.mp4" in command("predict", model, "list.mp4").err


def test_without_the_extra_a_video_says_what_to_install(model, photo, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert "the extra `video`" in command("predict", model, shutil.copy(photo, "clip.mp4")).err
