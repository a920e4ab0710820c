"""Masks, turned boxes, class maps, pictures and text, each against figures worked out by hand."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths
from support.commands import graphfix

from graphfix import EvalOptions, GraphfixError, Preprocess
from graphfix.data.samples import image_files, load_samples
from graphfix.evaluate.scoring import evaluate
from graphfix.ir.runtime import open_model


def save(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (values if isinstance(values, Image.Image) else Image.fromarray(np.asarray(values, np.uint8))).save(path, **options)
    return path


@pytest.fixture
def data(tmp_path):
    save(tmp_path / "images" / "a.png", np.zeros((64, 64, 3)))
    return tmp_path


@pytest.fixture
def segmenter(runner):
    """Finds the box from 8 to 48, with a mask in its left 32 columns."""
    table, prototypes = np.zeros((1, 6, 84)), np.ones((1, 1, 64, 64))
    table[0, :, 3], prototypes[..., 40:] = [28, 28, 40, 40, 0.9, 5], -1
    return runner(lambda x: (table, prototypes))


def square():
    whole = np.zeros((64, 64), np.uint8, order="F")
    whole[8:48, 8:48] = 1
    return whole


SHAPES = {
    "polygon": [[8, 8, 48, 8, 48, 48, 8, 48]],
    "two polygons": [[8, 8, 48, 8, 48, 20, 8, 20], [8, 20, 48, 20, 48, 48, 8, 48]],
    "packed": {"size": [64, 64], "counts": run_lengths.encode(square())["counts"].decode()},
    "runs": {"size": [64, 64], "counts": [8 * 64 + 8, *[40, 24] * 39, 40, 16 * 64 + 16]},
}


def write_coco(data, shape):
    entry = {"image_id": 1, "category_id": 1, "bbox": [8, 8, 40, 40], "segmentation": shape}
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "x"}],
        "annotations": [entry],
    }
    (data / "labels.json").write_text(json.dumps(document))


@pytest.mark.parametrize("name", [*SHAPES, "yolo"])
def test_mask_ap(name, data, segmenter):
    if name == "yolo":
        (data / "images" / "a.txt").write_text("0 0.125 0.125 0.75 0.125 0.75 0.75 0.125 0.75")
    else:
        write_coco(data, SHAPES[name])
    (score,) = evaluate([segmenter], data)
    # An overlap of 0.8 passes seven thresholds of ten.
    assert list(score.metrics.values())[:4] == pytest.approx([70, 100, 100, 100]) and score.headline == "mask AP"


def test_boxes_alone_score_the_boxes_and_bad_masks_are_named(data, segmenter):
    write_coco(data, [])
    (score,) = evaluate([segmenter], data)
    assert (score.headline, score.points) == ("box AP", pytest.approx(100)) and "no polygons" in score.notes[0]
    write_coco(data, {"size": [64, 64], "counts": [5, 9999]})
    with pytest.raises(GraphfixError, match=r"run lengths are damaged.*a\.png"):
        evaluate([segmenter], data)


def test_turned_boxes_overlap_as_they_lie(data, runner):
    table = np.zeros((1, 6, 84))
    table[0, :, 3] = [32, 32, 20, 20, 0.9, np.pi / 4]
    model, low, high = runner(lambda x: table, metadata={"task": "obb"}), 22 / 64, 42 / 64
    (data / "images" / "a.txt").write_text(f"0 {low} {low} {high} {low} {high} {high} {low} {high}")
    # A square and its turn by 45 degrees overlap by 0.707.
    assert evaluate([model], data)[0].points == pytest.approx(50)
    (data / "images" / "a.txt").write_text("0 0 0 1 0 1 1")
    with pytest.raises(GraphfixError, match=r"line 1.*four corners"):
        evaluate([model], data)


def test_classes_sizes_precision_and_recall(tmp_path, runner):
    save(tmp_path / "a.png", np.zeros((640, 640, 3)))
    (tmp_path / "a.txt").write_text("0 0.25 0.25 0.25 0.25\n1 0.75 0.75 0.03125 0.03125\n1 0.5 0.75 0.125 0.125")
    table = np.zeros((1, 6, 84))
    table[0, :, :3] = np.transpose([[16, 16, 16, 16, 0.9, 0], [48, 48, 2, 2, 0, 0.2], [9, 50, 8, 8, 0, 0.6]])
    model = runner(lambda x: table, metadata={"names": "[cat, dog]"})
    (score,) = evaluate([model], tmp_path)
    assert score.by_class == pytest.approx({"cat": 100, "dog": 100 * 51 / 202})
    wanted = {"box AP small": 100, "box AP medium": 0, "box AP large": 100, "precision": 50, "recall": 100 / 3}
    assert {name: score.metrics[name] for name in wanted} == pytest.approx(wanted)
    lower = evaluate([model], tmp_path, options=EvalOptions(confidence=0.1))[0].metrics
    assert (lower["precision"], lower["recall"]) == pytest.approx((200 / 3, 200 / 3))


def test_eval_prints_each_class_and_notes_other_sizes(demo_build, models):
    words = "eval", models / "shapes_detector.onnx", demo_build, "--data", models / "shapes" / "val", "--limit", 8
    out = graphfix(*words, "--confidence", 0.5).out
    assert all(each in out for each in ("box AP of circle", "box AP small", "recall at 0.5")) and "sizes" not in out
    assert "input sizes differ (96x96 and 128x128" in graphfix(*words, "--input-shape", "1,3,96,96").out


def in_palette(classes):
    image = Image.fromarray(classes)
    image.putpalette([0, 0, 0, 9, 200, 9, 200, 9, 9] + [7] * 759)
    return image


VOC = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)] + [(224, 224, 192)] * 253)


@pytest.mark.parametrize("folder", ["masks", "SegmentationClass"])
@pytest.mark.parametrize("saved", [lambda x: x, in_palette, VOC.__getitem__, lambda x: np.dstack([x] * 3)])
def test_miou(saved, folder, data, runner):
    truth, found = np.zeros((2, 64, 64), np.uint8)
    truth[:, 32:], truth[:8], found[:, 48:] = 2, 255, 2
    save(data / folder / "a.png", saved(truth))
    (score,) = evaluate([runner(lambda x: np.eye(3)[found][None])], data, options=EvalOptions("semantic"))
    assert score.metrics == pytest.approx({"mIoU": 100 * (2 / 3 + 1 / 2) / 2, "pixels right": 75})
    assert score.by_class == pytest.approx({"0": 200 / 3, "2": 50})


def test_black_and_white_masks_renumbered_ones_and_wrong_ones(data, runner):
    half = np.repeat([[0] * 32 + [1] * 32], 64, 0)
    model, options = runner(lambda x: 0.1 + 0.8 * half[None, None]), EvalOptions("semantic")
    save(data / "masks" / "a.png", 255 * half)
    assert evaluate([model], data, options=options)[0].points == 100
    save(data / "truth" / "a.png", 7 + 19 * half)
    (data / "set.yaml").write_text("val: images\nmasks_dir: truth\nlabel_mapping: {7: 0, 26: 1, -1: ignore_label}")
    assert evaluate([model], data / "set.yaml", options=options)[0].points == 100
    for values, words in [
        (7 * half, "Class 7 is in"),
        (half[:9], "not 64x64"),
        (np.dstack([half, 0 * half, half]), "colours"),
    ]:
        save(data / "masks" / "a.png", values)
        with pytest.raises(GraphfixError, match=words):
            evaluate([model], data, options=options)


@pytest.mark.parametrize(("inputs", "targets"), [("images", "targets"), ("LR", "HR")])
def test_psnr(inputs, targets, tmp_path, runner):
    save(tmp_path / inputs / "a.png", np.full((20, 40, 3), 100))
    save(tmp_path / targets / "a.png", np.full((40, 80, 3), 110))
    model = runner(lambda x: x.repeat(2, 2).repeat(2, 3))
    (score,) = evaluate([model], tmp_path, Preprocess("stretch"), EvalOptions("image"))
    assert score.metrics == {"PSNR": pytest.approx(20 * np.log10(255 / 10), abs=1e-3)}


@pytest.fixture
def reader(runner):
    """Reads "a,b b" in any picture."""
    steps = np.eye(5)[[1, 1, 0, 3, 2, 4, 0, 2, 0, 0]][None]
    return lambda **metadata: runner(lambda x: steps, (1, 3, 16, 64), metadata)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("gt.txt", "a.png\ta,b b\nb c.png\ta,bb\n"),
        ("gt.txt", "a.png a,b b\r\n\r\nb c.png a,bb \r\n"),
        ("gt.csv", '\ufefffile,text\r\na.png,"a,b b"\r\n"b c.png","a,bb"\r\n,\r\n'),
        ("gt.csv", "file;text\na.png;a,b b\nb c.png;a,bb"),
        ("", ""),
    ],
)
def test_lines_and_characters(name, table, tmp_path, reader):
    for stem, text in (("a", "a,b b"), ("b c", "a,bb")):
        save(tmp_path / f"{stem}.png", np.zeros((16, 64)))
        (tmp_path / (name or f"{stem}.gt.txt")).write_bytes((table or text).encode())
    (score,) = evaluate([reader(character="a\nb\n,")], tmp_path)
    assert score.metrics == pytest.approx({"lines right": 50, "characters right": 100 * 8 / 9})


def test_a_reader_needs_its_alphabet(tmp_path, reader):
    save(tmp_path / "set" / "a.png", np.zeros((16, 64)))
    (tmp_path / "set" / "a.txt").write_text("x,y y")
    with pytest.raises(GraphfixError, match="--names FILE"):
        evaluate([reader()], tmp_path / "set")
    (names := tmp_path / "names").write_bytes(b"x\r\ny\r\n,\r\n \r\n")
    assert evaluate([reader()], tmp_path / "set", options=EvalOptions(names=names))[0].points == 100
    names.write_text("x\ny")
    with pytest.raises(GraphfixError, match="has 2 characters, but the model has 4"):
        evaluate([reader()], tmp_path / "set", options=EvalOptions(names=names))


@pytest.mark.parametrize(
    "text", ["train: images/train\nval: images/val", "path: /elsewhere\ntrain: [list.txt]", "train: ../images/train"]
)
@pytest.mark.parametrize("given", ["data.yaml", "."])
def test_a_dataset_yaml_calibrates_on_its_train_images(text, given, tmp_path, models):
    train = [save(tmp_path / "images" / "train" / f"{at}.png", np.full((9, 9), at)) for at in range(3)]
    save(tmp_path / "images" / "val" / "0.png", np.zeros((9, 9)))
    (tmp_path / "list.txt").write_text("".join(f"./images/train/{at}.png\n" for at in range(3)))
    (tmp_path / "data.yaml").write_text(f"{text}\ndownload: https://example.invalid/set.zip")
    inputs = open_model(models / "shapes_detector.onnx").inputs
    assert sorted(image_files(load_samples(tmp_path / given, inputs, Preprocess()).used)) == train


def test_a_dataset_yaml_with_no_train_images_says_so(tmp_path):
    for text, words in (("val: images", "needs a `train` entry"), ("train: gone", "names gone as `train`")):
        (tmp_path / "data.yaml").write_text(text)
        with pytest.raises(GraphfixError, match=words):
            load_samples(tmp_path / "data.yaml", [], Preprocess())
