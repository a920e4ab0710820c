"""`graphfix selftest`, and `graphfix compare` on what a simulated board with a planted fault returns."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support.arm import RELEASES
from support.builds import build
from support.commands import graphfix, relu, sandwich
from support.fake_tvmc import NPU_FUNCTION, compiling_to, script
from support.graphs import Net
from support.moving_nets import moving_net
from support.random_nets import random_net
from support.rtvm import rtvm_saves

from graphfix.artifact.manifest import Manifest
from graphfix.backends.ethos_n.miscompiles import find_miscompiles
from graphfix.backends.ethos_n.tiny_networks import form_of
from graphfix.backends.ports import to_ports
from graphfix.backends.tflite.graph import Graph
from graphfix.backends.tflite.simulator import Simulator


def model():
    net = Net()
    x = net.LeakyRelu(net.conv(net.input(1, 16, 40, 40), 32, 3), alpha=0.1)
    a, b = net.split(net.conv(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 32), [16, 16])
    x = net.Concat(net.Tanh(net.conv(b, 16, 5)), a, axis=1)
    return net.model(net.conv(x, 16, 3, 2), net.conv(x, 8))


def write_kit(folder, kit, *flags):
    result = graphfix("selftest", folder, "-o", kit, *flags)
    assert result.status == 0, result.err
    return kit


def index(kit):
    return json.loads((kit / "kit.json").read_text("utf-8"))["tests"]


def network(kit, test):
    return Graph.read((kit / f"{test['name']}.tflite").read_bytes())


def run_on_board(kit, results, fault=lambda graph: None):
    """Like rtvm on a .tar compiled by hand, it saves only the last output."""
    results.mkdir()
    for test in index(kit):
        fault(graph := network(kit, test))
        inputs = list(np.load(kit / f"{test['name']}_input.npz").values())
        rtvm_saves(results / f"{test['name']}.npz", {NPU_FUNCTION: Simulator(graph.to_bytes(), "").run(inputs)[-1]})
    return results


def wrong_slope(graph):
    for operator in graph.operators:
        if operator.code == "LEAKY_RELU":
            operator.options.alpha = 0.9


def flipped_5x5(graph):
    for operator in graph.operators:
        if operator.code == "CONV_2D" and operator.weights.shape[1] == 5:
            operator.weights.values = operator.weights.values[:, ::-1]


def wrong_bias_at_full_size(graph):
    """No tiny network shows it."""
    for operator in graph.operators:
        if operator.code == "CONV_2D" and operator.outputs[0].shape == (1, 40, 40, 32):
            operator.bias.values = operator.bias.values + 50_000


def verdicts(result):
    return [line for line in result.out.splitlines() if line.startswith("DIFFERS")]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(model(), tmp_path_factory.mktemp("model"), ranges="minmax").folder


@pytest.fixture(scope="module")
def kit(built):
    return write_kit(built, built.with_name("kit"))


def test_a_sound_board_matches(kit, tmp_path):
    result = graphfix("compare", kit, run_on_board(kit, tmp_path / "results"))
    assert (result.status, verdicts(result)) == (0, [])
    assert graphfix("compare", kit, *(tmp_path / "results").iterdir()).status == 0


@pytest.mark.parametrize(
    ("fault", "form", "layer"),
    [
        (wrong_slope, "LEAKY_RELU", "LeakyRelu_1"),
        (flipped_5x5, "CONV_2D 5x5, stride 1", "Conv_5"),
        (wrong_bias_at_full_size, None, "Conv_0"),
    ],
)
def test_a_planted_fault_is_named(fault, form, layer, kit, tmp_path):
    result = graphfix("compare", kit, run_on_board(kit, tmp_path / "results", fault))
    *forms, first_layer = verdicts(result)
    assert result.status == 1
    assert [f"the first form is {form}" in line for line in forms] == ([True] if form else [])
    assert f"the first source layer is {layer} " in first_layer


def test_the_printed_command_narrows_a_fault_down(built, tmp_path):
    coarse = write_kit(built, tmp_path / "coarse", "--prefixes", 2)
    result = graphfix("compare", coarse, run_on_board(coarse, tmp_path / "first", flipped_5x5))
    assert "at or before" in verdicts(result)[-1]
    fine = write_kit(built, tmp_path / "fine", *shlex.split(result.out.splitlines()[-1])[-3:])
    assert {test["kind"] for test in index(fine)} == {"prefix"}
    result = graphfix("compare", fine, run_on_board(fine, tmp_path / "second", flipped_5x5))
    assert "the first source layer is Conv_5 " in verdicts(result)[0]


def test_a_runtime_that_skips_the_npu_is_recognised(kit, tmp_path):
    for test in index(kit):
        rtvm_saves(tmp_path / f"{test['name']}.npz", {"x": np.zeros(test["outputs"][-1]["shape"], np.int8)})
    result = graphfix("compare", kit, tmp_path)
    assert (result.status, result.out.count("USE_ETHOSN_HW")) == (1, 1)


def test_missing_or_foreign_results_are_no_match(kit, tmp_path):
    results = run_on_board(kit, tmp_path / "results")
    (results / "form_002.npz").unlink()
    result = graphfix("compare", kit, results)
    assert (result.status, "first form_002" in result.err) == (2, True)
    shutil.copy(results / "prefix_001.npz", results / "form_002.npz")
    assert "is not the output of form_002.tar" in graphfix("compare", kit, results).err
    assert "holds no result of this kit" in graphfix("compare", kit, tmp_path).err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"format_version": 1', '"format_version": 2', "format version 2"), ('"form_001"', '"../x"', "damaged")],
)
def test_a_newer_or_damaged_kit_is_refused(old, new, words, kit, tmp_path):
    (tmp_path / "kit.json").write_text((kit / "kit.json").read_text("utf-8").replace(old, new), "utf-8")
    assert words in graphfix("compare", tmp_path, tmp_path).err


@pytest.mark.parametrize("make", [random_net, moving_net])
@pytest.mark.parametrize("seed", range(5))
def test_every_form_and_layer_of_a_random_net_is_in_its_kit(make, seed, tmp_path):
    built = build(make(seed), tmp_path, resize=("keep", "deconv")[seed % 2])
    kit = write_kit(built.folder, tmp_path / "kit", "--prefixes", 2)
    used = {form_of(graph, op) for graph in built.graphs() for op in graph.operators if op.code != "PAD"}
    assert {test["subject"] for test in index(kit) if test["kind"] == "form"} == used
    for test in index(kit):
        graph = network(kit, test)
        assert find_miscompiles(graph) == {}
        assert test["kind"] == "prefix" or test["subject"] in [form_of(graph, op) for op in graph.operators]
    convolutions = {node.source for node in built.report.nodes if node.op == "Conv" and node.stage.startswith("npu")}
    assert convolutions <= {layer for test in index(kit) for layer in test["layers"]}


def test_a_build_of_the_first_release_gets_a_kit(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "version_1", tmp_path / "build")
    (stage, _) = Manifest.read(folder).stages
    np.savez(folder / "npu_input.npz", **to_ports(stage.inputs, dict(np.load(folder / "sample_input.npz"))))
    kit = write_kit(folder, tmp_path / "kit")
    assert {test["kind"] for test in index(kit)} == {"form", "prefix"}
    assert graphfix("compare", kit, run_on_board(kit, tmp_path / "results")).status == 0


def test_the_scripts_compile_and_run_every_test(built, tmp_path):
    kit = write_kit(built, tmp_path / "my kit", "--prefixes", 1)
    # It answers with the expected outputs, and only if it is given an unpacked model.
    rtvm = script(
        tmp_path, 'test -f "${1#*=}/mod.json" && i=${3#*=} && cat "${i%input.npz}expected.npz" >> "${4#*=}"', "r"
    )
    environment = os.environ | {"TVMC": compiling_to(tmp_path, NPU_FUNCTION), "RTVM": rtvm}
    assert subprocess.run(["sh", kit / "run.sh"], env=environment, capture_output=True).returncode == 1
    for name in ("compile.sh", "run.sh", "run.sh"):
        subprocess.run(["sh", kit / name], env=environment, check=True, capture_output=True)
    assert "--target-ethos-n-tops 8" in (tmp_path / "arguments.txt").read_text()
    assert "aarch64-linux-gnu" in (tmp_path / "arguments.txt").read_text()
    assert graphfix("compare", kit, kit / "results").status == 0


@pytest.mark.skipif(platform.machine() == "aarch64", reason="needs a CPU that is not a board's")
def test_a_kit_refuses_another_cpu(kit):
    ran = subprocess.run(["sh", kit / "run.sh"], capture_output=True, text=True, check=False)
    assert (ran.returncode, "This kit is for aarch64" in ran.stderr, (kit / "results").exists()) == (2, True, False)


def test_a_test_that_does_not_compile_is_named_and_the_rest_are_kept(built, tmp_path):
    sound = compiling_to(tmp_path, NPU_FUNCTION)
    tvmc = script(tmp_path, f'test "$2" != form_002.tflite && exec {shlex.quote(sound)} "$@"', "picky")
    result = graphfix("selftest", built, "-o", tmp_path / "kit", "--tvmc", tvmc, "--prefixes", 0)
    assert (result.status, "FAILED form_002" in result.out) == (1, True)
    assert [(tmp_path / "kit" / f"form_00{n}.tar").exists() for n in (1, 2, 3)] == [True, False, True]


def test_bad_requests_leave_nothing(built, kit, tmp_path):
    for_ethos_u = build(sandwich(relu), tmp_path / "u", target="ethos-u55").folder
    for words, flags in [
        ("not an empty folder", [built, "-o", kit]),
        ("did you mean 'Conv_0'", [built, "--between", "Conv0", "Conv_5"]),
        ("0 or more", [built, "--prefixes", -1]),
        ("exit code 3", [built, "--tvmc", script(tmp_path / "u", "exit 3")]),
        ("is for the Ethos-N78", [for_ethos_u]),
    ]:
        result = graphfix("selftest", "-o", tmp_path / "kit", *flags)
        assert (result.status, words in result.err) == (2, True), result.err
    assert [path.name for path in tmp_path.iterdir()] == ["u"]


@pytest.mark.ethos_n
@pytest.mark.parametrize("release", RELEASES)
def test_the_kit_itself_compiles_rightly(release, driver_for, kit):
    for test in index(kit):
        driver_for(release).read_back(network(kit, test))


@pytest.mark.ethos_n
def test_tvm_compiles_a_kit(built, tvmc, tmp_path):
    kit = write_kit(built, tmp_path / "kit", "--tvmc", tvmc, "--between", "Split_4", "Conv_5")
    assert all(tarfile.is_tarfile(kit / f"{test['name']}.tar") for test in index(kit))
