import json

import numpy as np
import onnx
import pytest
from support.attention_forms import matching
from support.builds import build
from support.commands import graphfix
from support.graphs import Net, run_onnx

from graphfix import Plan

SIDE, CLASSES = 24, 6


def classifier(weight_of_attention=1.0):
    """Its classes go by how each pixel differs from those that it attends to, which blurs cannot tell."""
    net = Net()
    x = net.conv(net.input(1, 3, SIDE, SIDE), 16)
    seen = net.Add(net.Mul(matching(net, x, sharpness=-1.0), weight_of_attention), net.Mul(x, 0.3))
    pooled = net.Flatten(net.GlobalAveragePool(net.Relu(net.conv(seen, 32))))
    weights = net.rng.normal(size=(32, CLASSES)).astype(np.float32)
    centre = np.mean([run(net.model(pooled), each) for each in two_tones(32, seed=5)], axis=0)
    return net.model(net.Softmax(net.Gemm(pooled, 4 * weights, -4 * (centre @ weights)[0])))


def run(model, feeds):
    return next(iter(run_onnx(model, feeds).values()))


def two_tones(count, seed=0):
    """A patch of one colour on another."""
    rng, images = np.random.default_rng(seed), []
    for _ in range(count):
        image = np.tile(rng.normal(size=(1, 3, 1, 1)), (SIDE, SIDE))
        top, left = rng.integers(4, SIDE - 10, 2)
        image[:, :, top : top + 6, left : left + 6] = rng.normal(size=(3, 1, 1))
        images.append({"input0": image.astype(np.float32)})
    return images


def built(folder, model=None, **options):
    return build(model or classifier(), folder, two_tones(46), scoring={"decoder": "classes"}, **options)


def same_answers(result):
    unseen = two_tones(100, seed=1)
    return np.mean([next(iter(result.run(x).values())).argmax() == run(result.source, x).argmax() for x in unseen])


@pytest.mark.parametrize("target", ["ethos-n78", "ethos-u85"])
def test_a_default_that_would_lose_the_model_leaves_one_stage(target, tmp_path):
    usual, blurs = built(tmp_path / "usual", target=target), built(tmp_path / "blurs", target=target, attention="conv")
    assert same_answers(blurs) < 0.8 and same_answers(usual) > 0.9
    assert (usual.report.floor.usual_stages, usual.report.floor.stages, blurs.report.floor) == (1, 2, None)
    assert usual.report.floor.usual_kept < 0.9 <= usual.report.verdict.kept


def test_it_says_what_that_cost_and_its_plan_replays(tmp_path):
    result = built(tmp_path / "usual")
    floor, plan = result.report.floor, result.folder / "plan.json"
    assert floor.ms == result.report.frame.latency_ms > floor.usual_ms
    assert f"{floor.ms:.2f} ms a frame in place of {floor.usual_ms:.2f}, and 2 NPU stages in place of 1" in floor.text
    assert json.loads((result.folder / "report.json").read_text("utf-8"))["floor"]["text"] == floor.text
    assert "1 attention block as " in (result.folder / "report.html").read_text("utf-8")
    assert built(tmp_path / "replay", plan=plan).tflites() == result.tflites()
    onnx.save(result.source, model := tmp_path / "model.onnx")
    calib = tmp_path / "usual" / "calib.npz"
    assert "Floor  " in graphfix("run", model, "--calib", calib, "--decoder", "classes", "-o", tmp_path / "cli").out


def test_a_build_that_keeps_enough_stays_in_one_stage(tmp_path):
    result = built(tmp_path, classifier(0.01))
    assert result.report.floor is None and "Softmax" not in result.cpu_ops[:-1]
    assert not (result.folder / "plan.json").exists()


@pytest.mark.parametrize("options", [{"plan": Plan()}, {"weight_bits": 6}, {"silu": "plain"}, {"max_ms": 0.4}])
def test_what_the_user_chose_stays(options, tmp_path):
    result = built(tmp_path, **options)
    assert result.report.floor is None and result.report.verdict.kept < 0.9


@pytest.mark.parametrize(("weight_of_attention", "stages"), [(0.01, 1), (1.0, 2)])
def test_a_budget_of_cycles_leaves_one_stage_only_for_the_floor(weight_of_attention, stages, tmp_path):
    report = built(tmp_path, classifier(weight_of_attention), max_cycles="9M").report
    assert sum(stage.device == "npu" for stage in report.stages) == stages
    assert (report.floor is not None) == (stages == 2)
