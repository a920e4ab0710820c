"""`--sdk` with Arm's real library, and TVM's real tools."""

import json
import os
import shutil
import subprocess
import tarfile
from dataclasses import replace

import pytest
from support.arm import RELEASES
from support.builds import build
from support.commands import graphfix
from support.direct_forms import direct_net
from support.graphs import Net

from graphfix import GraphfixError
from graphfix.backends.ethos_n import netlist, read_back, sdk, support_library
from graphfix.backends.ethos_n.compiled_network import network_in
from graphfix.backends.rtvm import read_outputs
from models.builders import BUILDERS

pytestmark = pytest.mark.ethos_n


def two_in_three_out():
    """The library orders its buffers otherwise than the stage does its ports."""
    net = Net()
    first, second = net.input(1, 16, 16, 16), net.input(1, 32, 8, 8)
    early = net.conv(second, 16, 3)
    joined = net.Relu(net.Add(early, net.conv(first, 16, 3, 2)))
    return net.model(net.conv(joined, 48), early, net.conv(joined, 32, 3, 2))


def member(folder, name):
    with tarfile.open(folder / "npu.tar") as archive:
        return archive.extractfile(name).read()


def test_the_module_is_tvmcs(tvmc, sdk_of, tmp_path):
    by_tvm = build(two_in_three_out(), tmp_path, tvmc=tvmc).folder
    assert graphfix("compile", by_tvm, "-o", tmp_path / "direct", "--sdk", sdk_of("23.02")).status == 0
    bare, module = (tmp_path / "direct" / "npu.ethosn").read_bytes(), member(tmp_path / "direct", "mod.so")
    assert network_in(member(by_tvm, "mod.so")) == bare
    start, end = module.index(b"ethos-n"), module.index(bare) + len(bare) + 2 * 8 + 5 * 2 * 4  # With the five ports.
    assert module[start:end] in member(by_tvm, "mod.so")
    graphs = [json.loads(member(folder, "mod.json")) for folder in (by_tvm, tmp_path / "direct")]
    for graph in graphs:
        graph["nodes"][2].pop("attrs")
    assert graphs[0] == graphs[1]
    assert json.loads((tmp_path / "direct" / "manifest.json").read_bytes())["backend"]["name"] == "ethos-n-sdk"
    assert graphfix("compile", tmp_path / "direct", "--tvmc", tvmc).status == 0
    assert not (tmp_path / "direct" / "npu.ethosn").exists()


@pytest.mark.parametrize("model", [two_in_three_out, lambda: direct_net("silu")])
@pytest.mark.parametrize("release", RELEASES)
def test_rtvm_loads_it_and_saves_each_output(release, model, sdk_of, tmp_path):
    if not (rtvm := os.environ.get("GRAPHFIX_TEST_RTVM")):
        pytest.skip("needs GRAPHFIX_TEST_RTVM to name TVM 0.18's rtvm, with its mock NPU")
    built = build(model(), tmp_path, sdk=sdk_of(release), silu="exact")
    shutil.unpack_archive(built.folder / "npu.tar", tmp_path / "npu", filter="data")
    flags = [f"--model={tmp_path}/npu", f"--input={built.folder}/npu_input.npz", f"--output={tmp_path}/out.npz"]
    subprocess.run([rtvm, "--device=cpu", *flags], check=True, capture_output=True)
    shapes = {name: list(values.shape) for name, values in read_outputs(tmp_path / "out.npz")[0].items()}
    assert shapes == {port["port"]: port["shape"] for port in built.manifest["stages"][0]["outputs"]}


def test_a_module_for_aarch64(sdk_of, tmp_path):
    if not shutil.which("aarch64-linux-gnu-g++"):
        pytest.skip("needs aarch64-linux-gnu-g++")
    folder = build(direct_net("silu"), tmp_path, sdk=sdk_of("25.03"), silu="exact", host="aarch64").folder
    module = member(folder, "mod.so")
    assert (module[18], network_in(module)) == (183, (folder / "npu.ethosn").read_bytes())  # ELF's number for it.


def test_arms_estimate_is_beside_ours_with_products_charged(sdk_of, tmp_path):
    built = build(direct_net("silu", 96, 96), tmp_path, sdk=sdk_of("25.03"), silu="exact")
    estimate = built.report.arm_estimate
    assert [layer.source for layer in estimate.layers] == [node.name for node in built.source.graph.node]
    product = estimate.layers[2]
    assert product.arm > 35 * 96 * 96 / 16 > estimate.for_products / 2 > 0
    assert estimate.own_cycles == pytest.approx(estimate.cycles, rel=0.15)
    assert "charged here as a rescaling add" in (built.folder / "report.html").read_text("utf-8")


def test_a_later_compile_adds_the_estimate(sdk_of, demo_build, tmp_path):
    assert graphfix("compile", demo_build, "-o", tmp_path / "b", "--sdk", sdk_of("25.03")).status == 0
    estimate = json.loads((tmp_path / "b" / "report.json").read_bytes())["arm_estimate"]
    assert estimate["own_cycles"] == pytest.approx(estimate["cycles"], rel=0.15)
    assert "Cycles by Arm's compiler" in (tmp_path / "b" / "report.html").read_text("utf-8")


def test_a_build_goes_to_no_compiler_that_lacks_its_forms(sdk_of, tmp_path):
    folder = build(direct_net("silu"), tmp_path, sdk=sdk_of("25.03"), silu="exact").folder
    assert "is for driver 25.03" in graphfix("compile", folder, "--sdk", sdk_of("23.02")).err
    assert "has forms for Arm's Support Library" in graphfix("compile", folder, "--tvmc", "true").err


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("fault", ["zero point", "operand"])
def test_a_mismatch_fails_the_build_and_names_the_layer(fault, release, sdk_of, tmp_path, monkeypatch):
    def with_a_fault(graph):
        found = netlist.to_netlist(graph)
        lines = [line.split() for line in found.lines]
        by_kernel = {words[4]: words for words in lines if words[0] == "conv"}
        if "5" not in by_kernel:  # The part of the network before it, in a search for the layer.
            return found
        if fault == "zero point":
            by_kernel["5"][3] = str(int(by_kernel["5"][3]) + 9)
        else:  # It reads what the second convolution reads.
            by_kernel["5"][1] = by_kernel["3"][1]
        return replace(found, lines=list(map(" ".join, lines)))

    net = Net()
    second = net.conv(net.conv(net.input(1, 16, 8, 8), 16), 16, 3)
    model = net.model(net.Add(net.conv(second, 16, 5), second))
    monkeypatch.setattr(support_library, "to_netlist", with_a_fault)
    with pytest.raises(
        GraphfixError, match=rf"at layer 'Conv_2', driver stack {release} compiled npu.tflite to another"
    ):
        build(model, tmp_path, sdk=sdk_of(release))
    assert not list(tmp_path.rglob("*.tar"))


@pytest.mark.parametrize("is_known_stream", [True, False])
def test_an_untested_release_says_what_was_not_checked(is_known_stream, sdk_of, tmp_path, monkeypatch):
    monkeypatch.setitem(sdk._RELEASES, (6, 0, 0), "26.01")
    if not is_known_stream:
        monkeypatch.delitem(read_back._REPLAYS, (8, 0))
    report = build(direct_net("silu"), tmp_path, sdk=sdk_of("25.03"), silu="exact").report
    assert (report.compiles[0].status, report.arm_estimate) == ("compiled", None)
    (warning,) = [text for text in report.warnings if "26.01" in text]
    assert "estimate of its cycles was not read" in warning
    assert ("not read back" in warning, "NOT read back" in report.compiles[0].detail) == (not is_known_stream,) * 2


def test_efficientnet_b0_compiles_as_one_stage(sdk_of, tmp_path):
    built = build(BUILDERS["efficientnet_depth"](), tmp_path, sdk=sdk_of("25.03"), silu="exact")
    assert (built.stages, built.report.compiles[0].status) == (["npu"], "compiled")
    assert [operator.code for operator in built.graphs()[0].operators].count("MUL") == 3 * 16 + 16


def test_a_kit_compiles(sdk_of, tmp_path):
    folder = build(direct_net("excite-after-silu"), tmp_path, sdk=sdk_of("25.03"), silu="exact").folder
    assert "needs --sdk" in graphfix("selftest", folder, "-o", tmp_path / "kit").err
    result = graphfix("selftest", folder, "-o", tmp_path / "kit", "--sdk", sdk_of("25.03"), "--prefixes", 2)
    assert result.status == 0, result.out + result.err
    tests = json.loads((tmp_path / "kit" / "kit.json").read_bytes())["tests"]
    assert "MUL" in [test["subject"] for test in tests]
    assert all((tmp_path / "kit" / f"{test['name']}.tar").is_file() for test in tests)
