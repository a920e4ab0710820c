import json
from pathlib import Path

import pytest

from graphfix.cli import make_parser

MODELS = Path(__file__).parents[2] / "models"
DETECTOR = MODELS / "shapes_detector.onnx"
ZOO = Path(__file__).parents[3] / "shared/zoo"


@pytest.fixture
def command(capsys):
    def run(*words):
        args = make_parser()[0].parse_args(["eval", *map(str, words)])
        assert args.handler(args) == 0
        return capsys.readouterr().out

    return run


def test_json_reports_the_score_and_how_it_was_made(command):
    output = command(DETECTOR, "--data", MODELS / "shapes/val", "--limit", 10, "--json")
    (result,) = json.loads(output)["results"]
    assert (result["task"], result["decoder"], result["images"]) == ("detection", "yolov8", 10)
    assert result["metrics"][result["headline"]] > 85


def test_image_flags_reach_the_model(command):
    output = command(DETECTOR, "--data", MODELS / "shapes/val", "--limit", 10, "--json", "--scale", 1)
    assert json.loads(output)["results"][0]["metrics"]["box AP"] < 20


def test_the_table_says_when_there_are_no_labels(command):
    output = command(DETECTOR, DETECTOR, "--data", MODELS / "shapes/calib", "--limit", 4)
    assert "100.0 (+0.0)" in output and "not accuracy" in output


@pytest.mark.zoo
@pytest.mark.skipif(not ZOO.is_dir(), reason="needs the model zoo in ../shared")
@pytest.mark.parametrize(
    ("model", "flags", "metric", "published"),
    [
        ("yolo11n", "", "box AP", 39.7),
        ("yolov5n", "", "box AP", 29.2),
        ("yolo11n_pose", "", "keypoint AP", 48.8),
        ("simplepose_nano", "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225", "keypoint AP", 49.1),
        (
            "yolov3_mobilenetv2_nano",
            "--fit stretch --anchors 12,18,37,49,52,132,115,74,119,199,243,238 --xy-scale 1.05,1.1",
            "box AP50",
            31.0,
        ),
    ],
)
def test_float_scores_of_real_models(command, model, flags, metric, published):
    output = command(ZOO / f"models/{model}.onnx", "--data", ZOO / "data/coco_val", "--json", *flags.split())
    assert json.loads(output)["results"][0]["metrics"][metric] == pytest.approx(published, abs=0.3)
