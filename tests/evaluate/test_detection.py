import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

from graphfix.errors import GraphfixError
from graphfix.evaluate.scoring import EvalOptions, NoTaskMetric, evaluate

PERFECT = pytest.approx(
    dict.fromkeys(("box AP", "box AP50", "box AP small", "box AP medium", "precision", "recall"), 100)
)
YOLO = "0 0.25 0.5 0.25 0.5\n1 0.75 0.375 0.25 0.5\n"
VOC_OBJECT = (
    "<object><name>{}</name><difficult>{}</difficult>"
    "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


@pytest.fixture
def data(tmp_path):
    picture = np.zeros((64, 128, 3), np.uint8)
    picture[16:48, 16:48, 0] = picture[8:40, 80:112, 1] = 255
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    Image.fromarray(picture).save(tmp_path / "images/a.png")
    return tmp_path


def write_coco(path, *, image=(), red=3, green=9, names=("red", "Lime_Green")):
    document = {
        "images": [{"id": 0, "file_name": "a.png", "width": 128, "height": 64, **dict(image)}],
        "categories": [{"id": green, "name": names[1]}, {"id": red, "name": names[0]}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": red, "bbox": [16, 16, 32, 32]},
            {"id": 0, "image_id": "0", "category_id": str(green), "bbox": ["80", 8, 32, 32]},
            {"id": 0, "image_id": 0, "category_id": red, "bbox": [0, 50, 9, 9], "iscrowd": 1},
        ],
    }
    path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    "text",
    [
        YOLO,
        "\ufeff" + YOLO.replace("\n", " \r\n\r\n"),
        YOLO.replace(" ", "\t"),
        YOLO.replace(" ", ", "),
        YOLO.replace(".", ","),
        "# exported\n" + YOLO + YOLO,
        "0.0 0.125 0.25 0.375 0.25 0.375 0.75\n1 0.75 0.375 0.25 0.5 0.7 0.3 2 0 0 0",
    ],
)
def test_yolo_text_as_people_save_it(data, colour_detector, text):
    (data / "labels/a.txt").write_bytes(text.encode())
    assert evaluate([colour_detector()], data)[0].metrics == PERFECT


@pytest.mark.parametrize("entry", ["images", "labels", "set.yaml"])
def test_any_part_of_a_yolo_set_finds_the_rest(data, colour_detector, entry):
    (data / "labels/a.txt").write_text(YOLO)
    (data / "set.yaml").write_text("path: /elsewhere\nval: images\nnames: [red, lime green]")
    (score,) = evaluate([colour_detector()], data / entry)
    assert (score.metrics, score.labels[:4]) == (PERFECT, "YOLO")


def test_class_numbers_are_not_mistaken_for_digit_names(data, colour_detector):
    (data / "labels/a.txt").write_text(YOLO)
    assert evaluate([colour_detector(metadata={"names": '["1", "0"]'})], data)[0].metrics == PERFECT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 32 32 32 32", "line 1.*fractions"),
        ("\n0 0.5 0.5 0.2", "line 2.*expected class"),
        ("0 0.5 0.5 0.2 nan", "finite"),
        ("2 0.5 0.5 0.2 0.2", "Class 2.*last is 1"),
        ("", "nothing to score"),
    ],
)
def test_bad_yolo_text(data, colour_detector, text, message):
    (data / "labels/a.txt").write_text(text)
    with pytest.raises(GraphfixError, match=message):
        evaluate([colour_detector()], data)


def test_labels_that_match_no_image_are_not_taken_for_no_labels(data, colour_detector):
    (data / "labels/other.txt").write_text(YOLO)
    with pytest.raises(GraphfixError, match=r"other\.txt"):
        evaluate([colour_detector(), colour_detector()], data)


def test_coco_classes_match_by_name_then_by_order(data, colour_detector):
    write_coco(data / "set.json", red=9, green=3, image={"file_name": "C:\\photos\\a.png"})
    assert evaluate([colour_detector()], data)[0].metrics == PERFECT
    assert evaluate([colour_detector(metadata={})], data)[0].points == 0
    write_coco(data / "set.json", names=("rouge", "vert"))
    (score,) = evaluate([colour_detector()], data)
    assert score.metrics == PERFECT and "by position" in score.notes[0]


def test_coco_errors_name_the_cause(data, colour_detector):
    write_coco(data / "a.json", image={"width": 64, "height": 128})
    with pytest.raises(GraphfixError, match="rotated"):
        evaluate([colour_detector()], data)
    write_coco(data / "b.json", image={"file_name": "absent.png"})
    with pytest.raises(GraphfixError, match="several label files"):
        evaluate([colour_detector()], data)
    with pytest.raises(GraphfixError, match=r"absent\.png"):
        evaluate([colour_detector()], data / "b.json")


def test_voc_ignores_difficult_objects_and_needs_names(data, colour_detector):
    rows = [("red", 0, 17, 17, 48, 48), ("lime green", 0, 81, 9, 112.0, 40), ("red", 1, 1, 51, 9, 60)]
    objects = "".join(VOC_OBJECT.format(*row) for row in rows)
    (data / "labels/a.xml").write_text(f"<annotation>{objects}</annotation>")
    assert evaluate([colour_detector()], data)[0].metrics == PERFECT
    with pytest.raises(GraphfixError, match="--names"):
        evaluate([colour_detector(metadata={})], data)
    (data / "mine.txt").write_text("red\nlime green\n")
    options = EvalOptions(names=data / "mine.txt")
    assert evaluate([colour_detector(metadata={})], data, options=options)[0].metrics == PERFECT


@pytest.mark.parametrize("labelled", [True, False])
def test_a_shifted_box_passes_only_the_looser_thresholds(data, colour_detector, labelled):
    if labelled:
        (data / "labels/a.txt").write_text(YOLO)
    # 16-pixel boxes moved by 2 overlap by 14/18, which passes 0.50 to 0.75: six thresholds of ten.
    source, shifted = evaluate([colour_detector(), colour_detector(shift=2)], data)
    assert (source.points, shifted.points) == pytest.approx((100, 60))
    assert (shifted.headline, shifted.labels is not None) == ("box AP", labelled)


@pytest.mark.parametrize("value", [0, np.nan, 50])
def test_a_collapsed_model_scores_zero(data, colour_detector, runner, value):
    collapsed = runner(lambda x: np.full((1, 6, 84), value))
    assert evaluate([colour_detector(), collapsed], data)[1].points == 0


def test_agreement_needs_a_source_that_finds_something(data, colour_detector):
    with pytest.raises(GraphfixError, match="no detection labels"):
        evaluate([colour_detector()], data)
    with pytest.raises(NoTaskMetric, match="finds nothing"):
        evaluate([colour_detector()] * 2, [{"x": np.zeros((1, 3, 64, 64))}])


@pytest.mark.parametrize(("image", "label"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_accents_match_however_they_are_composed(data, colour_detector, kind, image, label):
    image, label = (unicodedata.normalize(form, "café") for form in (image, label))
    (data / "images/a.png").rename(data / f"images/{image}.png")
    if kind == "yolo":
        (data / f"labels/{label}.txt").write_text(YOLO)
    else:
        write_coco(data / "set.json", image={"file_name": f"{label}.png"})
    assert evaluate([colour_detector()], data)[0].metrics == PERFECT


@pytest.mark.parametrize("text", ["val: val.txt\nnames: [red, lime green]", "val: [images]", "val: [val.txt, images]"])
@pytest.mark.parametrize("line", ["./images/a.png", "C:\\sets\\images\\a.png"])
def test_the_forms_of_a_dataset_yaml(data, colour_detector, text, line):
    (data / "labels/a.txt").write_text(YOLO)
    (data / "val.txt").write_text(f"{line}\n")
    (data / "data.yaml").write_text(text)
    (score,) = evaluate([colour_detector()], data)
    assert (score.metrics, score.images) == (PERFECT, 1)


def test_unrelated_files_are_passed_over_but_damaged_labels_are_not(data, colour_detector):
    write_coco(data / "set.json")
    (data / "empty.json").touch()
    (data / "README.txt").write_bytes("Caf\xe9 pictures".encode("cp1252"))
    assert evaluate([colour_detector()], data)[0].metrics == PERFECT
    (data / "set.json").write_text((data / "set.json").read_text()[:-9])
    with pytest.raises(GraphfixError, match=r"set\.json"):
        evaluate([colour_detector()], data)
