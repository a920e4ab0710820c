"""Keypoints, classification and depth, each against figures worked out by hand."""

import json

import numpy as np
import pytest
from PIL import Image

from graphfix.data.preprocess import Preprocess
from graphfix.errors import GraphfixError
from graphfix.evaluate.scoring import EvalOptions, evaluate


@pytest.fixture
def person(tmp_path):
    """A red dot and a green dot. The green one is labelled 10 pixels from where it is."""
    picture = np.zeros((100, 200, 3), np.uint8)
    picture[29:32, 119:122, 0] = picture[59:62, 139:142, 1] = 255
    Image.fromarray(picture).save(tmp_path / "a.png")
    annotation = {"image_id": 1, "category_id": 1, "bbox": [110, 20, 50, 50], "area": 200}
    annotation |= {"keypoints": [120, 30, 2, 150, 60, 2], "head_size": 8}
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "person", "keypoints": ["red", "green"]}],
        "annotations": [annotation],
    }
    (tmp_path / "a.json").write_text(json.dumps(document))
    return tmp_path


def test_heatmaps_run_on_a_crop_of_each_person(person, runner):
    (score,) = evaluate([runner(lambda x: x[:, :2])], person, options=EvalOptions("heatmaps"))
    # OKS is about (1 + exp(-100 / 400)) / 2 = 0.89, which passes eight thresholds of ten.
    expected = {"keypoint AP": 80, "keypoint AP50": 100, "PCKh@0.5": 50, "PCKh red": 100, "PCKh green": 0}
    expected |= {"keypoint AP small": 80, "precision": 100, "recall": 100}
    assert score.metrics == pytest.approx(expected)


def test_yolo_pose_keypoints_are_mapped_out_of_the_letterbox(person, runner):
    output = np.zeros((1, 11, 84))
    x, y = np.array([135, 120, 150]) * 0.32, np.array([45, 30, 60]) * 0.32 + 16
    output[0, :, 7] = [x[0], y[0], 16, 16, 0.9, x[1], y[1], 1, x[2], y[2], 1]
    (score,) = evaluate([runner(lambda _: output)], person)
    assert (score.decoder, score.points, score.metrics["PCKh@0.5"]) == ("yolo-pose", pytest.approx(100), 100)
    (person / "a.json").unlink()
    (person / "a.txt").write_text("0 0.675 0.45 0.25 0.5 0.6 0.3 2 0.75 0.6 2")
    assert evaluate([runner(lambda _: output)], person)[0].points == pytest.approx(100)


@pytest.fixture
def classifier(runner):
    """Ranks ten classes by how near each is to the image's grey level."""
    names = {"names": json.dumps([f"grey {number}" for number in range(10)])}
    return runner(lambda x: -abs(np.arange(10) - 255 * x.mean())[None], metadata=names)


@pytest.mark.parametrize(
    "table",
    [
        "a.png\t0\tgrey 0\nb b.png\t2\tgrey 2\nc.png\t9\tgrey 9\nd.png\t3\tgrey 3",
        '\ufeffLabels\r\n\r\nid;label;file\r\n7;0;a.png\r\n8;2;"b b.png"\r\n;;\r\n9;9;c.png\r\n1;3.0;D.PNG',
        "a.png, grey 0\nb b.png, Grey_2\nc.png, grey 9\nd.png, grey 3",
        'a.png 0\n"b b.png"  2\nc.png 9.0E+00\nd.png 3\n',
    ],
)
def test_class_tables(tmp_path, classifier, table):
    for level, name in enumerate(["a", "b b", "c", "d"]):
        Image.new("L", (9, 9), level).save(tmp_path / f"{name}.png")
    (tmp_path / "truth.csv").write_bytes(table.encode())
    assert evaluate([classifier], tmp_path)[0].metrics == {"top-1": 50, "top-5": 75}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a.png,1,2", "Several columns"),
        ("a.png,1\nb.png,n/a", "line 2.*all numbers"),
        ("file,label,note\na.png,,cat", "line 2"),
        ("a.png,1\na.png,2", "line 2"),
        ("a.png,1\nb.png,", "line 2"),
    ],
)
def test_ambiguous_class_tables(tmp_path, classifier, table, message):
    Image.new("L", (9, 9)).save(tmp_path / "a.png")
    (tmp_path / "truth.csv").write_text(table)
    with pytest.raises(GraphfixError, match=message):
        evaluate([classifier], tmp_path)


def test_class_folders_with_a_limit_and_a_broken_image(tmp_path, classifier):
    for folder, level in (("grey_2", 2), ("grey_7", 6)):
        (tmp_path / folder).mkdir()
        for name in "ab":
            Image.new("L", (9, 9), level).save(tmp_path / folder / f"{name}.png")
    (score,) = evaluate([classifier], tmp_path, options=EvalOptions(limit=2))
    assert (score.images, score.points) == (2, 50)
    (tmp_path / "grey_7/c.png").write_text("broken")
    (score,) = evaluate([classifier], tmp_path)
    assert (score.images, score.points) == (4, 50) and "c.png" in score.notes[0]


@pytest.fixture
def scene(tmp_path):
    """Grey level equals depth: 2 m on the left and 4 m on the right, with one row unmeasured."""
    depth = np.repeat([[2] * 32 + [4] * 32], 32, 0)
    for name in ("images", "depth"):
        (tmp_path / name).mkdir()
    Image.fromarray(depth.astype(np.uint8)).save(tmp_path / "images/a.png")
    depth[0] = 0
    Image.fromarray((depth * 1000).astype(np.uint16)).save(tmp_path / "depth/a.png")
    return tmp_path


def depth_metrics(model, scene, decoder, scale=1000):
    return evaluate([model], scene, Preprocess(scale=1), EvalOptions(decoder, depth_scale=scale))[0].metrics


def test_depth_metrics(scene, runner):
    expected = {"delta1": 0, "delta2": 100, "delta3": 100, "abs rel": 0.5, "sq rel": 0.75}
    expected |= {"RMSE": 2.5**0.5, "RMSE log": np.log(1.5)}
    assert depth_metrics(runner(lambda x: 1.5 * x[:, :1]), scene, "depth") == pytest.approx(expected)
    with pytest.raises(GraphfixError, match="--depth-scale"):
        depth_metrics(runner(lambda x: x[:, :1]), scene, "depth", None)


@pytest.mark.parametrize(
    ("decoder", "function"),
    [("relative-depth", lambda x: 7 * x[:, :1]), ("inverse-depth", lambda x: 9 / x[:, :1].clip(1) + 5)],
)
def test_unscaled_depth_is_aligned_first(scene, runner, decoder, function):
    assert depth_metrics(runner(function), scene, decoder)["abs rel"] == pytest.approx(0, abs=1e-6)


def test_agreement_on_ready_feeds(runner):
    feeds = [{"x": np.full((1, 3, 64, 64), level, np.float32)} for level in (1, 2, 3, 4)]
    source, capped = (runner(lambda x, top=top: -abs(np.arange(9) - min(x.mean(), top))[None]) for top in (9, 3))
    assert [score.points for score in evaluate([source, capped], feeds)] == [100, 75]
    source, capped = (runner(lambda x, top=top: x[:, :1].clip(max=top)) for top in (9, 3))
    assert [score.points for score in evaluate([source, capped], feeds, options=EvalOptions("depth"))] == [
        100,
        75,
    ]


def test_a_class_table_keeps_a_row_that_looks_like_a_comment(tmp_path, runner):
    for name in ("#0.jpg", "1.jpg"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    (tmp_path / "labels.csv").write_text("# file, class\n#0.jpg,0\n1.jpg,1\n#2.jpg,1\n")
    (tmp_path / "README.txt").write_bytes("Caf\xe9 pictures".encode("cp1252"))
    (score,) = evaluate([runner(lambda x: [[0, 1, 0]])], tmp_path)
    assert (score.images, score.points) == (2, 50)
