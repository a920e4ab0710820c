"""`--recover`, through whole builds."""

import json
import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest
from support.builds import build, save_samples
from support.graphs import Net
from support.training import residual_net, smooth_samples

import graphfix
from graphfix.driver.checkpoint_names import checkpoint_paths
from graphfix.driver.source import Source
from graphfix.errors import GraphfixError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

from graphfix.train import optimizer  # noqa: E402

MODEL = residual_net()
SAMPLES = smooth_samples(MODEL)
STEPS = 128
KILLED_HALFWAY = f"""
import os, signal, graphfix
def progress(label, done):
    if "step {STEPS // 2 + 2}," in label:
        os.kill(os.getpid(), signal.SIGKILL)
options = graphfix.Options(silu="plain", recover={STEPS})
graphfix.compile("model.onnx", "build", options, calib="calib.npz", progress=progress)
"""


def recover(folder, model=MODEL, samples=SAMPLES, **options):
    return build(model, folder, samples, **{"silu": "plain", "recover": STEPS, **options})


def write_inputs(folder):
    onnx.save(MODEL, folder / "model.onnx")
    save_samples(folder / "calib.npz", SAMPLES)


def left_checkpoint(folder):
    """A gate that fails keeps the checkpoint."""
    with pytest.raises(GraphfixError, match="--max-drop"):
        recover(folder, recover=8, max_drop=0)
    (path,) = folder.glob("build.recovery-*.pt")
    return path


@pytest.fixture(scope="module")
def damaged(tmp_path_factory):
    return recover(tmp_path_factory.mktemp("damaged"), recover=None)


@pytest.fixture(scope="module")
def recovered(tmp_path_factory):
    return recover(tmp_path_factory.mktemp("recovered"))


def test_it_mends_a_damaged_network(damaged, recovered):
    assert recovered.error() < 0.7 * damaged.error()
    record = json.loads((recovered.folder / "report.json").read_text("utf-8"))["recovery"]
    assert record["steps"] == STEPS
    least = min(check["error"] for check in record["history"])
    assert record["kept_step"] == max(c["step"] for c in record["history"] if c["error"] < 1.05 * least) > 0
    assert not list(recovered.folder.parent.glob("*.pt"))


def test_the_reported_agreement_is_that_of_the_delivered_files(recovered):
    record = recovered.report.recovery
    kept = next(check for check in record.history if check.step == record.kept_step)
    assert kept.agreement == pytest.approx(min(recovered.report.agreement.values()), abs=0.003)


@pytest.mark.parametrize(
    ("errors", "kept_step"),
    [([0.5, 0.51, 0.52], 3), ([0.5, 0.52, 0.54], 2), ([0.6, 0.5, 0.6], 2), ([0.99, 1.01, 1.02], 1)],
)
def test_a_later_state_is_kept_unless_it_is_clearly_worse(tmp_path, errors, kept_step):
    with mock.patch("graphfix.train.recovery.error_left", side_effect=errors):
        assert recover(tmp_path, recover=3).report.recovery.kept_step == kept_step


@pytest.mark.parametrize("rate", [50.0, 1e30])
def test_training_that_goes_wrong_leaves_the_build_as_it_was(tmp_path, monkeypatch, damaged, rate):
    monkeypatch.setattr(optimizer, "WEIGHT_RATE", rate)
    monkeypatch.setattr(optimizer, "BIAS_RATE", rate)
    built = recover(tmp_path, recover=16)
    assert built.report.recovery.kept_step == 0
    assert "not used" in built.report.recovery.describe()
    assert built.tflites() == damaged.tflites()


def resumed_at(folder, samples):
    return recover(folder, samples=samples, recover=8).report.recovery.resumed_at_step


def test_a_change_to_any_sample_makes_it_another_run(tmp_path):
    path = left_checkpoint(tmp_path)
    order = np.random.default_rng(0).permutation(len(SAMPLES))
    changed = list(SAMPLES)
    changed[order[10]] = {name: 0 * values for name, values in SAMPLES[0].items()}
    assert (bool(resumed_at(tmp_path, changed)), path.exists()) == (False, True)
    assert resumed_at(tmp_path, SAMPLES) == 8


@pytest.mark.parametrize("which", [1, 2, 3])
def test_a_checkpoint_under_its_former_name_is_found_and_then_renamed(tmp_path, which):
    path, options = left_checkpoint(tmp_path), graphfix.Options(silu="plain")
    paths = checkpoint_paths(tmp_path / "build", Source(MODEL, options, tmp_path / "calib.npz"), options)
    current, former = paths[0], paths[which]
    assert path == current
    path.rename(former)
    with pytest.raises(GraphfixError, match="--max-drop"):
        recover(tmp_path, recover=12, max_drop=0)
    assert list(tmp_path.glob("*.pt")) == [current]
    current.rename(former)
    assert recover(tmp_path, recover=12).report.recovery.resumed_at_step == 12


def test_the_default_leaves_the_checkpoint_of_a_run_with_blurs(tmp_path):
    with pytest.raises(GraphfixError, match="--max-drop"):
        recover(tmp_path, recover=8, max_drop=0, attention="conv")
    assert not recover(tmp_path, recover=8).report.recovery.resumed_at_step
    assert recover(tmp_path, recover=8, attention="conv").report.recovery.resumed_at_step == 8


def test_a_time_ends_it(tmp_path):
    record = recover(tmp_path, recover="0.2s").report.recovery
    assert record.steps > 0
    assert record.seconds >= 0.2


def test_killed_halfway_it_resumes_and_ends_as_if_it_had_not_been(tmp_path, recovered):
    write_inputs(tmp_path)
    assert subprocess.run([sys.executable, "-c", KILLED_HALFWAY], cwd=tmp_path).returncode == -signal.SIGKILL
    resumed = recover(tmp_path)
    assert (resumed.report.recovery.resumed_at_step, resumed.report.recovery.steps) == (STEPS // 2, STEPS)
    assert resumed.tflites() == recovered.tflites()


def test_a_run_that_failed_its_gate_goes_on_with_a_larger_budget(tmp_path):
    left_checkpoint(tmp_path)
    record = recover(tmp_path, recover=12).report.recovery
    assert (record.resumed_at_step, record.steps) == (8, 12)


@pytest.mark.parametrize(
    "other", [{"model": residual_net(1)}, {"samples": smooth_samples(MODEL, seed=2)}, {"silu": "clip"}, {"seed": 1}]
)
def test_another_run_neither_resumes_nor_removes_the_checkpoint(tmp_path, other):
    path = left_checkpoint(tmp_path)
    before = path.read_bytes()
    assert recover(tmp_path, recover=2, **other).report.recovery.resumed_at_step == 0
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "options", [{}, {"weight_bits": 4, "activation_bits": 4}, {"target": "jetson-tx2", "prune": 0.3}]
)
def test_a_later_release_resumes_the_network_that_the_checkpoint_holds(options, tmp_path, monkeypatch):
    whole = recover(tmp_path / "whole", recover=8, **options)
    with mock.patch("graphfix.driver.phases.written", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        recover(tmp_path, recover=8, **options)
    monkeypatch.setattr("importlib.metadata.Distribution.version", "9.9")
    for step in ("graphfix.driver.source.rewrite", "graphfix.quantize.calibrate.quantize"):
        monkeypatch.setattr(step, mock.Mock(side_effect=AssertionError("a later release does this otherwise")))
    resumed = recover(tmp_path, recover=8, **options)
    assert (resumed.report.recovery.resumed_at_step, resumed.manifest["graphfix_version"]) == (8, "9.9")
    assert (resumed.report.passes, resumed.report.nodes) == (whole.report.passes, whole.report.nodes)
    np.testing.assert_equal(resumed.run(SAMPLES[0]), whole.run(SAMPLES[0]))


def test_a_search_is_not_repeated_on_resuming(tmp_path, monkeypatch):
    options = {"silu": "fit", "optimize": "speed", "max_drop": 50, "recover": 4}
    whole = recover(tmp_path / "whole", **options).folder
    assert (searched := json.loads((whole / "plan.json").read_bytes())["activations"])
    with (
        mock.patch("graphfix.driver.reporting.reported", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        recover(tmp_path, **options)
    monkeypatch.setattr("graphfix.driver.search.Survey", mock.Mock(side_effect=AssertionError))
    built = recover(tmp_path, **options)
    assert (built.report.recovery.resumed_at_step, built.report.search.metric) == (4, "agreement")
    assert json.loads((built.folder / "plan.json").read_bytes())["activations"] == searched


def test_a_damaged_or_newer_checkpoint_is_refused_and_kept(tmp_path):
    path = left_checkpoint(tmp_path)
    stored = torch.load(path)
    for change, message in [
        ({"format_version": 3}, "format version 3"),
        ({"weights": []}, "does not fit"),
        ({"network": stored["network"][:99]}, "is damaged"),
    ]:
        torch.save(stored | change, path)
        with pytest.raises(GraphfixError, match=message):
            recover(tmp_path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(GraphfixError, match="is damaged; delete it"):
        recover(tmp_path)
    assert path.exists()


def under_torchrun(folder, command):
    write_inputs(folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "CUDA_VISIBLE_DEVICES": ""}
    arguments = [sys.executable, *torchrun.split(), *command.split()]
    finished = subprocess.run(arguments, cwd=folder, env=os.environ | loopback, stdout=subprocess.PIPE, timeout=300)
    assert finished.returncode == 0
    return finished.stdout.decode()


SCRIPT = """
import graphfix
report = graphfix.compile("model.onnx", "build", graphfix.Options(recover=2), calib="calib.npz")
print(f"<{report.recovery.processes} {len(graphfix.open_build('build').inputs)}>")
"""


def test_under_torchrun_compile_returns_on_every_process_once_the_build_is_there(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert under_torchrun(tmp_path, "script.py").count("<2 1>") == 2


def test_two_processes_train_one_build(tmp_path, damaged, recovered):
    printed = under_torchrun(tmp_path, f"-m graphfix run model.onnx --calib calib.npz --silu plain --recover {STEPS}")
    assert printed.count("Report ") == 1
    report = json.loads((tmp_path / "build" / "report.json").read_text("utf-8"))
    assert (report["recovery"]["processes"], report["recovery"]["steps"]) == (2, STEPS)
    assert min(report["agreement"].values()) > min(damaged.report.agreement.values())
    assert [(tmp_path / "build" / "npu.tflite").read_bytes()] != recovered.tflites()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["build", "calib.npz", "model.onnx"]


def nhwc_classifier(net):
    x = net.silu(net.conv(net.Transpose(net.input(1, 16, 16, 3), perm=[0, 3, 1, 2]), 16, 3))
    return [net.Softmax(net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.random(16, 5), net.random(5)))]


def cpu_stage_between(net):
    # With less work before the gate, that part would not pay for an NPU stage.
    x = net.silu(net.conv(net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3)), 16, 3))
    gated = net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 16)))
    return [net.conv(net.silu(net.conv(gated, 16, 3)), 4)]


def two_inputs_and_outputs(net):
    x = net.Add(*(net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3)) for _ in range(2)))
    return [net.conv(x, 4), net.deconv(x, 2, 4, pads=1)]


def head_that_torch_cannot_run(net):
    x = net.conv(net.silu(net.conv(net.input(1, 3, 16, 16), 16, 3)), 4)
    return [net.Cast(net.ArgMax(x, axis=1), to=1)]


@pytest.mark.parametrize(
    "make", [nhwc_classifier, cpu_stage_between, two_inputs_and_outputs, head_that_torch_cannot_run]
)
def test_other_kinds_of_network_recover_too(tmp_path, make):
    net = Net()
    built = recover(tmp_path, net.model(*make(net)), None, recover=24)
    assert ("npu_1" in built.stages) == (make is cpu_stage_between)
    assert min(check.error for check in built.report.recovery.history) < 0.9


def test_the_demo_detector_wins_accuracy_back(tmp_path, models):
    options = graphfix.Options(silu="clip", recover=40, calib_count=16)
    report = graphfix.compile(models / "shapes_detector.onnx", tmp_path / "b", options, calib=models / "shapes/calib")
    history = report.recovery.history
    assert np.min([check.error for check in history]) < 0.8
    assert min(report.agreement.values()) > history[0].agreement
