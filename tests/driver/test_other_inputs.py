"""Inputs that are settings or states, and models that were exported in training mode."""

import json
from itertools import pairwise

import numpy as np
import onnx
import pytest
from support.awkward_forms import smooth_samples
from support.builds import build
from support.c_library import LibraryError
from support.commands import graphfix as command
from support.graphs import Net, run_onnx
from support.rewriting import relative_error

import graphfix
from graphfix.data.images import find_files, prepare, read_image
from graphfix.deploy.project import deploy
from graphfix.driver.source import Source


def recurrent(channels=8, keeps=0.8, states=1):
    net = Net()
    x, outputs = net.Relu(net.conv(net.input(1, 3, 32, 32, name="image"), 16, 3, 2)), []
    for at in range(states):
        state = net.input(1, channels, 16, 16, name=f"state{at}")
        outputs.append(net.Add(net.Mul(state, keeps), net.Mul(net.Tanh(net.conv(x, channels, 3)), 1 - keeps)))
    return net.model(net.conv(net.Concat(*outputs, x, axis=1), 2, 3), *outputs)


def over_time(run, frames, model):
    states = {
        value.name: output.name for value, output in zip(model.graph.input[1:], model.graph.output[1:], strict=True)
    }
    now, results = {name: 0 * frames[0][name] for name in states}, []
    for feeds in frames:
        results.append(outputs := run(feeds | now))
        now = {name: outputs[output] for name, output in states.items()}
    return [each[model.graph.output[0].name] for each in results]


@pytest.fixture
def images(models):
    return models / "shapes" / "calib"


@pytest.mark.parametrize("states", [1, 2])
def test_a_state_of_zeros_is_calibrated_on_what_comes_back(states, tmp_path):
    built = build(model := recurrent(states=states), tmp_path, smooth_samples(model, 20))
    assert list(built.manifest["states"].values()) == [each.name for each in model.graph.output[1:]]
    wanted, got = (over_time(run, built.samples, model)[-1] for run in (built.run_source, built.run))
    assert relative_error(wanted, got) < 0.05
    assert built.report.verdict.agreement_over_time > 0.95


def test_frames_are_fed_back_by_their_numbers(images, tmp_path):
    for at, path in enumerate(find_files(images)[:12]):
        (tmp_path / f"frame{at}.png").write_bytes(path.read_bytes())
    source = Source(model := recurrent(), graphfix.Options(), tmp_path)
    samples = {source.drawn.used.name(at): feeds for at, feeds in enumerate(source.drawn.used)}
    frames = [samples[str(tmp_path / f"frame{at}.png")] for at in range(12)]
    assert not frames[0]["state0"].any()
    for before, after in pairwise(frames):
        np.testing.assert_array_equal(source.session.run(before)[model.graph.output[1].name], after["state0"])


def test_a_state_that_looks_like_an_image_is_named(images, tmp_path):
    onnx.save(model := recurrent(channels=1), tmp_path / "model.onnx")
    flags = "run", tmp_path / "model.onnx", "--calib", images, "--calib-count", 8, "-o", tmp_path / "build"
    assert command(*flags, "--state", f"state0={model.graph.output[1].name}").status == 0
    assert graphfix.open_build(tmp_path / "build").states == {"state0": model.graph.output[1].name}
    assert "differ in type or shape" in command(*flags, "--state", f"state0={model.graph.output[0].name}").err
    assert "no output 'x'" in command(*flags, "--state", "state0=x").err


def test_rounding_that_adds_up_in_a_state_shows_in_the_verdict(tmp_path):
    samples = smooth_samples(model := recurrent(keeps=0.999), 20)
    rng = np.random.default_rng(0)
    samples = [feeds | {"state0": rng.uniform(-1, 1, feeds["state0"].shape).astype(np.float32)} for feeds in samples]
    report = build(model, tmp_path, samples).report
    assert min(report.agreement.values()) > 0.95 and report.status != "ok"
    assert "adds up over the frames" in report.suggestions[0]


def test_an_input_that_never_varies_is_named(tmp_path):
    net = Net()
    model = net.model(net.conv(net.Concat(net.input(1, 3, 8, 8), net.input(1, 5, 8, 8, name="hint"), axis=1), 4))
    report = build(model, tmp_path, smooth_samples(model)).report
    assert any("'hint' is the same in every sample" in text for text in report.warnings)
    assert "'hint' varies" in report.suggestions[0]


def test_the_library_carries_the_state(images, runtime, tmp_path):
    graphfix.compile(model := recurrent(), tmp_path / "build", graphfix.Options(calib_count=16), calib=images)
    deploy(tmp_path / "build", tmp_path / "library")
    library, python = runtime.open(tmp_path / "library"), graphfix.open_build(tmp_path / "build")
    pictures = [np.ascontiguousarray(read_image(path)[:128:4, :128:4]) for path in find_files(images)[:5]]
    zeros, name = np.zeros(python.inputs[1].shape, np.float32), model.graph.output[0].name
    frames = [{"image": prepare(each, python.inputs[0], python.preprocess)[0], "state0": zeros} for each in pictures]
    wanted = over_time(python.run, frames, model)
    assert relative_error(wanted[-1], python.run(frames[-1])[name]) > 0.05
    for picture, values in zip(pictures, wanted, strict=True):
        np.testing.assert_allclose(library.frame(picture).outputs()[name], values, atol=1e-5)
        library.run(frames[0])
    library.call("reset_state")
    library.frame(pictures[0], function="submit_frame")
    for picture, values in zip(pictures[1:], wanted, strict=False):
        library.frame(picture, function="submit_frame").call("wait")
        np.testing.assert_allclose(library.outputs()[name], values, atol=1e-5)
    with pytest.raises(LibraryError, match="in flight"):
        library.call("reset_state")


def with_settings():
    net = Net()
    ratio, mask = net.input(1, name="ratio"), net.input(1, 1, 16, 16, name="mask")
    small = net.Resize(net.input(1, 3, 32, 32), "", net.Concat([1.0, 1.0], ratio, ratio, axis=0), mode="linear")
    y = net.Conv(net.Concat(small, mask, axis=1), net.random(8, 4, 3, 3))
    return net.model(
        net.Mul(net.Flatten(y), net.Cast(net.Gather(net.input(1, 2, name="size", dtype=7), 1, axis=1), to=1))
    )


def test_fixed_inputs_become_constants_and_the_library_takes_frames(images, runtime, tmp_path):
    onnx.save(model := with_settings(), tmp_path / "model.onnx")
    np.save(tmp_path / "mask.npy", mask := np.eye(16, dtype=np.float32))
    flags = [f"--input-value={each}" for each in ("ratio=0.5", "size=480,640", f"mask={tmp_path / 'mask.npy'}")]
    assert command("lint", tmp_path / "model.onnx", *flags).status == 0
    assert (
        command(
            "run", tmp_path / "model.onnx", "--calib", images, "--calib-count", 16, "-o", tmp_path / "build", *flags
        ).status
        == 0
    )
    built, picture = graphfix.open_build(tmp_path / "build"), read_image(find_files(images)[0])[:128:4, :128:4].copy()
    recorded = json.loads((tmp_path / "build" / "manifest.json").read_bytes())["options"]["input_values"]
    assert recorded == {"ratio": [0.5], "size": [480, 640], "mask": True}
    deploy(tmp_path / "build", tmp_path / "library")
    (found,) = runtime.open(tmp_path / "library").frame(picture).outputs().values()
    feeds = {"ratio": np.float32([0.5]), "mask": mask[None, None], "size": np.array([[480, 640]])}
    (wanted,) = run_onnx(model, feeds | {"input2": prepare(picture, *built.inputs, built.preprocess)[0]}).values()
    assert relative_error(wanted, found) < 0.03


def test_a_setting_that_decides_sizes_is_named_with_its_flag(tmp_path):
    np.savez(tmp_path / "calib.npz", ratio=np.full((4, 1), 0.25))
    with pytest.raises(graphfix.GraphfixError, match=r"--input-value ratio=0\.25$"):
        graphfix.compile(with_settings(), tmp_path / "build", calib=tmp_path / "calib.npz")
    (finding,) = graphfix.lint(with_settings())
    assert (finding.code, finding.op, "'ratio'" in finding.message) == ("GF206", "Resize", True)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"rate": 1}, "no input 'rate'"),
        ({"size": [1, 2, 3]}, "3 values do not fit 'size', of 1x2"),
        ({"size": [1.5, 2]}, "takes finite int64 values"),
        ({"ratio": float("nan")}, "takes finite float32 values"),
        ({"mask": "nowhere.npy"}, "needs numbers, or a .npy file"),
        (dict.fromkeys(("ratio", "mask", "size", "input2"), 1), "fixes every input"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(values, words):
    with pytest.raises(graphfix.GraphfixError, match=words):
        graphfix.lint(with_settings(), graphfix.Options(input_values=values))


def exported(step, opset=17):
    net = Net(opset=opset)
    return net.model(net.Conv(step(net, net.conv(net.input(1, 3, 8, 8), 4)), net.random(4, 4, 1, 1)))


@pytest.mark.parametrize(
    "model",
    [
        exported(lambda net, x: net.BatchNormalization(x, *np.ones((4, 4)), training_mode=1, outputs=3)[0]),
        exported(lambda net, x: net.BatchNormalization(x, *np.ones((4, 4)), outputs=5)[0], 11),
        exported(lambda net, x: net.Dropout(x, 0.2, True)),
        exported(lambda net, x: net.Dropout(x, "", True)),
    ],
)
def test_an_export_in_training_mode_is_refused_with_the_remedy(model, tmp_path):
    (finding,) = graphfix.lint(model)
    assert (finding.code, finding.severity, "needs an export after eval()" in finding.message) == (
        "GF204",
        "error",
        True,
    )
    with pytest.raises(graphfix.GraphfixError, match=r"training mode.*needs an export after eval\(\)"):
        graphfix.compile(model, tmp_path / "build")


@pytest.mark.parametrize("operands", [(0.2, False), (0.0, True), (0.2,)])
def test_a_dropout_that_drops_nothing_is_no_sign_of_it(operands):
    assert not graphfix.lint(exported(lambda net, x: net.Dropout(x, *operands)), select="GF204")
