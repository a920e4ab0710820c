"""The trainer and the steps that the scripts in benchmarks/recipes share."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.graphs import random_feeds, run_onnx

from models.builders.layers import Layers
from models.builders.yolov3 import yolov3_mobilenet

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch
sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks/recipes"))

import steps  # noqa: E402
import training  # noqa: E402
from trainable import Trainable, with_batch_norms  # noqa: E402


def test_a_builders_graph_computes_the_same_in_torch():
    network = Trainable(with_batch_norms(yolov3_mobilenet(64, 64, classes=1)))
    ((name, image),) = random_feeds(network.as_onnx())[0].items()
    with torch.no_grad():
        network(torch.tensor(image))  # So that the batch norms have statistics of their own.
        results = network.eval()(torch.tensor(image))
    for got, wanted in zip(results, run_onnx(network.as_onnx(), {name: image}).values(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def trained(checkpoint, stop_at=None):
    losses = []

    def lesson(step):
        if step == stop_at:
            raise KeyboardInterrupt
        images = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(step))

        def loss(outputs):
            losses.append((outputs[0] - images.mean(1, keepdim=True)).square().mean())
            return losses[-1]

        return images, loss

    net = Layers(8, 8)
    model = with_batch_norms(net.model(net.conv(net.relu(net.conv(net.image, 8, 3)), 1)))
    return training.train(Trainable(model), lesson, 40, 2e-2, checkpoint), losses


def test_training_that_was_stopped_ends_as_if_it_had_not_been(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_SECONDS_UNSAVED", 0)
    whole, losses = trained(tmp_path / "a.pt")
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "b.pt", stop_at=15)
    resumed, rest = trained(tmp_path / "b.pt")
    assert resumed == whole and len(rest) == 25
    assert losses[-1] < 0.3 * losses[0]


def test_a_step_that_was_stopped_is_done_again_and_a_finished_one_is_not(tmp_path, monkeypatch):
    def stopped(path):
        path.mkdir()
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "argv", ["recipe.py", "-o", str(tmp_path)])
    with pytest.raises(KeyboardInterrupt):
        steps.Recipe("").once("scenes", stopped)
    assert (
        steps.Recipe("").once("scenes", Path.mkdir) == steps.Recipe("").once("scenes", stopped) == tmp_path / "scenes"
    )
    monkeypatch.setattr(sys, "argv", [*sys.argv, "--effort", "2"])
    with pytest.raises(SystemExit):
        steps.Recipe("")
