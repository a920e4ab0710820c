import os

import onnx
import pytest
from support.builds import build
from support.commands import relu, sandwich, silu, softmax
from support.fake_tvmc import script
from support.graphs import Net
from support.random_nets import random_net

import graphfix
from graphfix import GraphfixError

FORMS = {
    "hard-swish": lambda net, x: net.HardSwish(x),
    "mish": lambda net, x: net.Mish(x),
    "gelu": lambda net, x: net.Gelu(x),
    "gelu-by-tanh": lambda net, x: net.Gelu(x, approximate="tanh"),
    "celu": lambda net, x: net.Celu(x, alpha=0.7),
    "reciprocal": lambda net, x: net.Reciprocal(net.Add(net.Abs(x), 1.0)),
    "relu6": lambda net, x: net.Clip(x, 0.0, 6.0),
    "softmax-over-channels": softmax,
    "split": lambda net, x: net.Add(*net.split(x, [8, 8])),
    "reduce": lambda net, x: net.Mul(x, net.Unsqueeze(net.ReduceMean(x, [2, 3], keepdims=0), [2, 3])),
    "nearest": lambda net, x: net.Resize(x, "", "", [1, 16, 16, 16]),
    "bilinear": lambda net, x: net.resize(x, 2, "linear"),
    "attention": lambda net, x: net.attention(x),
}


def jetson(model, folder, **options):
    return build(model, folder, target="jetson-tx2", **options)


@pytest.mark.parametrize("name", FORMS)
def test_the_result_is_one_fp16_model_of_opset_11(name, tmp_path):
    net = Net(opset=20)
    x = FORMS[name](net, net.conv(net.input(1, 3, 8, 8), 16, 3))
    built = jetson(net.model(net.Conv(x, net.random(4, 8 if name == "split" else 16, 1, 1))), tmp_path)
    model = built.onnx()
    onnx.checker.check_model(model, full_check=True)
    assert (built.stages, [entry.version for entry in model.opset_import]) == (["gpu"], [11])
    assert {w.data_type for w in model.graph.initializer if len(w.dims) == 4} == {onnx.TensorProto.FLOAT16}
    assert built.error() < 3e-3


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_keep_their_outputs(seed, tmp_path):
    assert jetson(random_net(seed), tmp_path).error() < 5e-3


def test_the_head_goes_to_the_gpu_too(models, tmp_path):
    model = onnx.load(models / "shapes_detector.onnx")
    assert [jetson(model, tmp_path, cut=cut).stages for cut in ("late", "neck")] == [["gpu"], ["gpu", "head"]]


def test_what_the_parser_lacks_is_an_error_and_runs_on_the_cpu(tmp_path):
    model = sandwich(lambda net, x: net.Sign(x))
    assert [(f.code, f.severity) for f in graphfix.lint(model, target="jetson-tx2")] == [("TR101", "error")]
    assert jetson(model, tmp_path).stages == ["gpu", "cpu_1", "gpu_1"]


def test_trtexec_is_run_when_it_is_there(tmp_path, monkeypatch):
    (skipped,) = jetson(sandwich(relu), tmp_path).report.compiles
    assert skipped.command.startswith(f"trtexec --onnx={tmp_path}/build/gpu.onnx --saveEngine=")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    script(tmp_path, 'echo "$@" > gpu.engine', name="trtexec")
    built = jetson(sandwich(relu), tmp_path)
    assert "--onnx=gpu.onnx --saveEngine=gpu.engine --explicitBatch --fp16" in (built.folder / "gpu.engine").read_text()
    script(tmp_path, "true", name="trtexec")
    with pytest.raises(GraphfixError, match=r"wrote no gpu\.engine"):
        jetson(sandwich(relu), tmp_path)


@pytest.mark.torch
def test_a_pruned_model_recovers_in_float(tmp_path):
    plain, trained = (jetson(sandwich(silu, relu), tmp_path / str(n), prune=0.3, recover=n) for n in (None, 60))
    assert trained.report.size.parameters <= 0.7 * trained.report.size.source_parameters
    assert trained.report.recovery.kept_step > 0
    assert trained.error() < plain.error()


def test_low_bits_are_refused(tmp_path):
    with pytest.raises(GraphfixError, match="need an int8 target"):
        jetson(sandwich(relu), tmp_path, weight_bits=4)


def resize_in(built):
    (node,) = [node for node in built.onnx().graph.node if node.op_type == "Resize"]
    return len(node.input), {each.name: each.s.decode() for each in node.attribute}


@pytest.mark.parametrize(
    ("driver", "coordinates"),
    [("7.1", "half_pixel"), ("7.1", "align_corners"), ("8.2", "asymmetric"), ("8.2", "align_corners")],
)
def test_a_linear_resize_that_the_parser_has_is_written_with_sizes(driver, coordinates, tmp_path):
    built = jetson(sandwich(lambda net, x: net.resize(x, 2, "linear", coordinates)), tmp_path, driver=driver)
    inputs, attributes = resize_in(built)
    assert (inputs, attributes["mode"], attributes["coordinate_transformation_mode"]) == (4, "linear", coordinates)
    assert built.error() < 3e-3


def test_7_1_never_gets_an_asymmetric_linear_resize(tmp_path):
    built = jetson(sandwich(lambda net, x: net.resize(x, 2, "linear", "asymmetric")), tmp_path)
    assert (built.stages, resize_in(built)[1]["mode"]) == (["gpu"], "nearest")
    assert built.error() < 3e-3


@pytest.mark.parametrize("driver", ["7.1", "8.2"])
def test_a_dilated_max_pool_is_refused(driver):
    model = sandwich(lambda net, x: net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2]))
    findings = graphfix.lint(model, graphfix.Options(target="jetson-tx2", driver=driver))
    assert [(f.code, f.severity) for f in findings] == [("TR202", "error")]


@pytest.mark.parametrize(("driver", "inputs"), [("7.1", 3), ("8.2", 2)])
def test_7_1_gets_a_gemm_with_its_third_input(driver, inputs, tmp_path):
    net = Net()
    model = net.model(net.Gemm(net.Flatten(net.conv(net.input(1, 3, 4, 4), 8)), net.random(128, 10, scale=0.1)))
    built = jetson(model, tmp_path, driver=driver)
    assert [len(node.input) for node in built.onnx().graph.node if node.op_type == "Gemm"] == [inputs]
    assert built.error() < 3e-3


def test_8_2_has_more_operators_and_other_versions_are_refused(tmp_path):
    assert jetson(sandwich(lambda net, x: net.Sign(x)), tmp_path, driver="8.2").stages == ["gpu"]
    with pytest.raises(GraphfixError, match=r"choose TensorRT 7\.1 or 8\.2"):
        jetson(sandwich(relu), tmp_path, driver="8.6")
