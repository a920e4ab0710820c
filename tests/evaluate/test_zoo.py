"""The checks on the data and on the decoder, on real models."""

from dataclasses import replace

import pytest
from support.commands import graphfix

from graphfix import EvalOptions, Options, Preprocess
from graphfix.driver.source import Source
from graphfix.evaluate.suitability import data_problems

pytestmark = pytest.mark.zoo
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CENTRED = {"mean": (0.5,), "std": (0.5,)}
ZOO = {
    "yolo11n": (Preprocess(), "yolov8"),
    "yolo11n_dynamic": (Preprocess(), "yolov8"),
    "yolo11n_pose": (Preprocess(), "yolo-pose"),
    "yolov5n": (Preprocess(), "yolov5"),
    "yolox_nano": (Preprocess(scale=1, bgr=True), "yolox"),
    "yolov3_mobilenetv2_nano": (Preprocess("stretch"), "yolov3"),
    "simplepose_nano": (Preprocess("crop", **IMAGENET), "heatmaps"),
    "efficientnet_lite0": (Preprocess("crop", 1, (127,), (128,)), "classes"),
    "mobilenetv2_qdq": (Preprocess("crop", **IMAGENET), "classes"),
    "tcmonodepth_small": (Preprocess("stretch", 1), "inverse-depth"),
    "selfie_seg_nhwc": (Preprocess("stretch"), "semantic"),
    "nanodet_m_320": (
        Preprocess("letterbox", 1, (103.53, 116.28, 123.675), (57.375, 57.12, 58.395), True),
        "distances",
    ),
    "ppocr_cls_mobilenetv3": (Preprocess("stretch", bgr=True, **CENTRED), "classes"),
    "yolo26n_int8": (Preprocess(), "end-to-end"),
    "yolov8n_seg_int8": (Preprocess(), "yolo-seg"),
    "yolov5lite_e": (Preprocess("stretch"), None),
    "deeplabv3_mnv2": (Preprocess("stretch", **CENTRED), "semantic"),
}
SHAPES = {"ppocr_cls_mobilenetv3": (1, 3, 48, 192), "yolo11n_dynamic": (1, 3, 640, 640)}
ANCHORS = EvalOptions(anchors=(12, 18, 37, 49, 52, 132, 115, 74, 119, 199, 243, 238), xy_scale=(1.05, 1.1))


def scoring_of(name):
    return ANCHORS if ZOO[name][1] == "yolov3" else EvalOptions()


@pytest.fixture
def source_of(shared):
    def source(name, preprocess, seed=0, scoring=None):
        shapes = {"": SHAPES[name]} if name in SHAPES else {}
        options = Options(preprocess=preprocess, input_shapes=shapes, calib_count=32, seed=seed)
        model, calib = shared / "zoo" / "models" / f"{name}.onnx", shared / "zoo" / "data" / "coco_calib"
        return Source(model, options, calib, scoring or scoring_of(name))

    return source


def problems_of(name, source):
    return [
        each.text for each in data_problems(source._unnarrowed(), source.drawn.fit, source.preprocess, scoring_of(name))
    ]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", ZOO)
def test_right_flags_draw_no_warning_and_find_the_decoder(name, seed, source_of):
    source = source_of(name, ZOO[name][0], seed)
    assert problems_of(name, source) == []
    assert source.samples.warnings == () or name == "tcmonodepth_small"  # It does have outliers.
    assert source.task.decoder == ZOO[name][1]


# That one was quantized on noise, and its own first operator clips whatever it is given.
@pytest.mark.parametrize("name", [name for name in ZOO if name != "mobilenetv2_qdq"])
def test_pixels_that_are_255_times_off_are_found(name, source_of):
    right = ZOO[name][0]
    is_raw = right.scale == 1 and right.std == (1,)
    (problem,) = problems_of(name, source_of(name, Preprocess(right.fit, 1 / 255 if is_raw else 1, bgr=right.bgr)))
    assert "looks wrong" in problem and ("Try --scale 1/255" in problem) != is_raw


@pytest.mark.parametrize("name", ["yolo11n", "yolov5n", "yolo26n_int8", "yolov3_mobilenetv2_nano"])
def test_a_detector_that_is_given_a_classifiers_flags_is_told_its_own(name, source_of):
    (problem,) = problems_of(name, source_of(name, replace(ZOO[name][0], **IMAGENET)))
    assert problem.endswith("Try --scale 1/255 --mean 0 --std 1")


def test_masks_are_not_read_as_classes(source_of):
    source = source_of("yolov8n_seg_int8", Preprocess(), scoring=EvalOptions("yolov8"))
    assert "mask coefficients" in source.task.reason


def test_raw_sigmoids_ask_for_their_anchors_and_then_score(shared):
    words = "eval", shared / "zoo/models/yolov5lite_e.onnx", "--data", shared / "zoo/data/coco_val", "--fit", "stretch"
    asked = graphfix(*words)
    assert asked.status == 2 and "need --anchors" in asked.err
    (score,) = graphfix(*words, "--limit", 200, "--json", "--anchors", asked.err.split()[-1].rstrip(".")).json[
        "results"
    ]
    assert score["metrics"]["box AP"] == pytest.approx(19.1, abs=0.5)  # The reference is of half the set too.
