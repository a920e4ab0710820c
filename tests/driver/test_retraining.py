"""`to_torch` and `from_torch`."""

import copy

import numpy as np
import pytest
from support.builds import build
from support.graphs import random_feeds, run_onnx
from support.training import residual_net, smooth_samples

import graphfix
from graphfix.errors import GraphfixError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def detector(models):
    options = graphfix.Options(calib_count=8)
    return graphfix.to_torch(models / "shapes_detector.onnx", options, calib=models / "shapes" / "calib")


def test_a_batch_gives_what_the_exported_graph_gives_for_each_image(detector):
    exported = graphfix.from_torch(detector)
    samples = random_feeds(exported, 3)
    got = detector(torch.tensor(np.concatenate([feeds["images"] for feeds in samples])))
    wanted = np.concatenate([run_onnx(exported, feeds)["output0"] for feeds in samples])
    np.testing.assert_allclose(got.detach(), wanted, rtol=1e-3, atol=1e-2)
    gradients = torch.autograd.grad(got.sum(), list(detector.parameters()))
    assert all(gradient.any() for gradient in gradients)


def test_the_exported_graph_builds_as_one_npu_stage_with_nothing_fitted_again(detector, models, tmp_path):
    report = graphfix.compile(
        graphfix.from_torch(detector),
        tmp_path / "build",
        graphfix.Options(calib_count=8),
        calib=models / "shapes" / "calib",
    )
    assert [stage.name for stage in report.stages] == ["npu", "head"]
    assert all(each.agreement is None for each in report.passes)
    assert min(report.agreement.values()) > 0.95


def test_trained_weights_reach_the_build(tmp_path):
    model = residual_net()
    samples = smooth_samples(model)
    images = torch.tensor(np.concatenate([feeds["input0"] for feeds in samples]))
    labels = images[:, :1, ::2, ::2].expand(-1, 4, -1, -1)
    module = graphfix.to_torch(model, graphfix.Options(silu="plain"))
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(module(images), labels).backward()
        optimizer.step()
    (got,) = build(graphfix.from_torch(module), tmp_path, samples).run(samples[0]).values()
    assert np.mean((got - labels[:1].numpy()) ** 2) < 0.05 * float(labels.var())


def test_without_the_head_it_gives_feature_maps_and_still_exports_the_whole_model(models):
    module = graphfix.to_torch(models / "shapes_detector.onnx", graphfix.Options(calib_count=2), head=False)
    assert {tuple(y.shape[2:]) for y in module(torch.zeros(2, 3, 128, 128))} == {(16, 16), (8, 8)}
    assert [output.name for output in graphfix.from_torch(module).graph.output] == ["output0"]


def test_a_deep_copy_has_weights_of_its_own_and_a_state_dict_loads(detector):
    twin = copy.deepcopy(detector)
    next(twin.parameters()).data.add_(1)
    assert graphfix.from_torch(twin) != graphfix.from_torch(detector)
    twin.load_state_dict(detector.state_dict())
    assert graphfix.from_torch(twin) == graphfix.from_torch(detector)


def test_mistakes_are_named(detector):
    with pytest.raises(GraphfixError, match=r"shapes \[\[1, 3, 128, 128\]\]"):
        detector(torch.zeros(1, 3, 64, 64))
    with pytest.raises(GraphfixError, match="not a Linear"):
        graphfix.from_torch(torch.nn.Linear(1, 1))
    broken = copy.deepcopy(detector)
    next(broken.parameters()).data.fill_(np.nan)
    with pytest.raises(GraphfixError, match="holds NaN"):
        graphfix.from_torch(broken)
