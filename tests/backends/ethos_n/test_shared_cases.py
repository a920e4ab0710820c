"""The files in ../shared/cases that Arm's cascading compiler got wrong, or failed on."""

import json

import numpy as np
import onnx
import pytest
from support.builds import build
from support.graphs import random_feeds

from graphfix import cli
from graphfix.backends.ethos_n.miscompiles import find_miscompiles

pytestmark = pytest.mark.ethos_n


def assert_compiled_at_once(report):
    steps = [step for step in report.compiles if step.file.endswith(".tar")]
    assert [(step.status, step.detail.endswith("and read back"), step.relowered) for step in steps] == [
        ("compiled", True, {})
    ]


@pytest.mark.parametrize("name", ["large_silu", "wide_padding", "corner_padding"])
def test_a_small_case(name, shared, sdk_of, tmp_path):
    model, rng = onnx.load(shared / "cases" / f"{name}.onnx"), np.random.default_rng(0)
    noise = [
        {key: rng.normal(size=x.shape).astype("f") for key, x in feeds.items()} for feeds in random_feeds(model, 12)
    ]
    built = build(model, tmp_path, noise, sdk=sdk_of("25.03"), silu="exact")
    assert_compiled_at_once(built.report)
    assert [find_miscompiles(graph) for graph in built.graphs()] == [{}]
    assert built.error() < 0.1


@pytest.mark.zoo
def test_the_plan_for_4_tops(shared, sdk_of, tmp_path):
    arguments = [
        shared / "zoo/models/yolo11n.onnx",
        "--sdk",
        sdk_of("25.03"),
        "--calib",
        shared / "zoo/data/coco_calib",
    ]
    arguments += ["--plan", shared / "cases/yolo11n_4_tops.plan.json", "-o", tmp_path / "build"]
    flags = "--tops 4 --calib-count 16 --seed 1 --classes person,car --input-shape 1,3,384,640"
    assert cli.main(["run", *map(str, arguments), *flags.split()]) == 0
    (step,) = json.loads((tmp_path / "build" / "report.json").read_text("utf-8"))["compiles"]
    assert (step["status"], step["relowered"]) == ("compiled", {})
