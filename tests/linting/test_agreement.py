"""Lint predicts the partition of a real build, which has data and fits its passes."""

from collections import Counter

import pytest
from support.commands import kernel_4, sandwich, silu, softmax
from support.graphs import Net, random_feeds

import graphfix as gf
from graphfix.ir.convert import from_onnx
from graphfix.ir.nodes import macs
from graphfix.ir.normalize import normalize
from graphfix.partition.placement import place
from graphfix.partition.rewriting import rewrite
from graphfix.targets import get_target

ZOO = [
    "efficientnet_lite0",
    "mobilenetv2_qdq",
    "nanodet_m_320",
    "ppocr_cls_mobilenetv3",
    "selfie_seg_nhwc",
    "simplepose_nano",
    "tcmonodepth_small",
    "yolo11n",
    "yolo11n_dynamic",
    "yolo11n_pose",
    "yolov3_mobilenetv2_nano",
    "yolov5n",
]
SHAPES = {"ppocr_cls_mobilenetv3": {"x": (1, 3, 48, 192)}}


def assert_agree(model, options, *, fitted):
    findings = gf.lint(model, options, ignore="GF2")
    target, normalized = get_target(options), normalize(model, options.input_shapes)
    rewritten = rewrite(from_onnx(normalized), target, options.cut, random_feeds(normalized, 1) if fitted else ())
    placement, origin = place(rewritten.network, target, rewritten.head), rewritten.network.provenance.origin
    on_cpu = [node for device, nodes in placement.stages if device == "cpu" for node in nodes]
    refused = {origin(node) for node in on_cpu if placement.reasons[node.name].code}
    in_head = Counter(node.op for node in on_cpu if node.name in rewritten.head)

    left = [f for f in findings if f.placement in ("cpu", "input")]
    assert {f.node for f in left} <= refused <= {name for f in left for name in (f.node, *f.related)}
    assert not {f.node for f in findings if f.placement == "mended"} & refused
    # By operator, since a pass may make a head node again under another name.
    assert Counter(op for _, op in {(f.node, f.op) for f in findings if f.placement == "head"}) <= in_head
    assert sum(f.macs for f in findings if f.placement == "cpu") == sum(
        macs(node) for node in on_cpu if node.name not in rewritten.head
    )
    if not refused:
        assert Counter(device for device, _ in placement.stages)["npu"] == 1
    return refused


@pytest.mark.parametrize("options", [{}, {"driver": "25.03"}, {"silu": "keep", "attention": "cpu"}])
def test_a_net_with_one_of_everything(options):
    model = sandwich(silu, kernel_4, softmax, Net.attention, Net.batch_norm, Net.shuffle, size=8)
    assert "Softmax_6" in assert_agree(model, gf.Options(**options), fitted=True)


def test_the_demo_model(models):
    assert not assert_agree(gf.load(models / "shapes_detector.onnx"), gf.Options(), fitted=True)


@pytest.mark.parametrize("fitted", [False, pytest.param(True, marks=pytest.mark.zoo)], ids=["structure", "fitted"])
@pytest.mark.parametrize("name", ZOO)
def test_zoo(shared, name, fitted):
    model = gf.load(shared / "zoo" / "models" / f"{name}.onnx")
    assert_agree(model, gf.Options(input_shapes=SHAPES.get(name, {})), fitted=fitted)
