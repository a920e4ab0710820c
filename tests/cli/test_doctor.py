import json
import shlex
from pathlib import Path

import pytest
from support.commands import graphfix, saved, silu
from support.direct_forms import FORMS
from support.fake_tvmc import NPU_FUNCTION, compiling_to, script

from graphfix.backends.tflite.graph import Graph

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def fork(folder, *offloaded, command_stream=(8, 0)):
    """A tvmc that leaves a CPU kernel for each of doctor's networks but these, and offloads any build."""
    for name in ("whole", "partly"):
        (folder / name).mkdir()
    whole = compiling_to(folder / "whole", NPU_FUNCTION, command_stream=command_stream)
    partly = compiling_to(folder / "partly", NPU_FUNCTION, "fused_qnn_mul", command_stream=command_stream)
    files = "|".join(f"{name}.tflite" for name in ("npu", "convolution", *offloaded))
    return script(
        folder, f'case "$2" in {files}) exec {shlex.quote(whole)} "$@";; esac\nexec {shlex.quote(partly)} "$@"'
    )


def profile():
    return json.loads(Path("toolchain.json").read_bytes())


def test_with_no_ethos_n_compiler_it_lists_the_others(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    script(tmp_path, "", "c++")
    result = graphfix("doctor")
    assert (result.status, str(tmp_path / "c++") in result.out) == (0, True)
    assert "not found; it is needed for --host aarch64" in result.out
    assert not Path("toolchain.json").exists()


@pytest.mark.parametrize("command_stream", [(8, 0), (3, 1)])
def test_a_fork_that_offloads_silu_gets_exact_silu(command_stream, tmp_path):
    tvmc, model = fork(tmp_path, "silu", command_stream=command_stream), saved(tmp_path / "model.onnx", silu)
    assert graphfix("doctor", "--tvmc", tvmc).status == 0
    assert (profile()["format_version"], profile()["forms"]) == (1, ["silu"])
    assert "Mul" in graphfix("lint", model, "--format", "json").out
    Path("graphfix.toml").write_text('toolchain = "toolchain.json"')
    assert "Mul" not in graphfix("lint", model, "--format", "json").out
    assert graphfix("run", model, "--tvmc", tvmc, "--calib-count", 4).status == 0
    codes = [operator.code for operator in Graph.read(Path("build/npu.tflite").read_bytes()).operators]
    assert codes == ["CONV_2D", "LOGISTIC", "MUL", "CONV_2D"]


def test_the_rules_of_25_03_need_all_of_its_forms(tmp_path):
    for name, forms, driver in [("a", ["unaligned-concat", "wide-padding"], "25.03"), ("b", [], "23.02")]:
        (tmp_path / name).mkdir()
        graphfix("doctor", "--tvmc", fork(tmp_path / name, "stride-1-max-pool", "oblong-max-pool", *forms))
        assert (profile()["release"], profile()["driver"], profile()["forms"]) == ("25.03", driver, [])


def test_it_replaces_only_a_profile_and_only_on_success(tmp_path):
    Path("mine.json").write_text("{}")
    assert "choose another -o" in graphfix("doctor", "--tvmc", fork(tmp_path), "-o", "mine.json").err
    result = graphfix("doctor", "--tvmc", script(tmp_path, "echo no codegen >&2; exit 1", "plain"))
    assert (result.status, "even one convolution" in result.err, "no codegen" in result.err) == (2, True, True)
    assert (Path("mine.json").read_text(), Path("toolchain.json").exists()) == ("{}", False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": "other"}, "not a toolchain profile"),
        ({"format_version": 2}, "format version 2"),
        ({"route": "x"}, "its route is 'x'"),
        ({"forms": "silu"}, "list of names"),
        ({"driver": "19.01"}, "unknown driver"),
    ],
)
def test_a_bad_profile_is_named(change, words, tmp_path):
    graphfix("doctor", "--tvmc", fork(tmp_path))
    Path("toolchain.json").write_text(json.dumps(profile() | change), "utf-8-sig")
    result = graphfix("lint", saved(tmp_path / "model.onnx", silu), "--toolchain", "toolchain.json")
    assert (result.status, words in result.err) == (2, True), result.err


def test_a_profile_of_an_sdk_builds_without_it_and_says_what_is_left(tmp_path):
    content = {"format": "graphfix-toolchain", "format_version": 1, "route": "sdk", "driver": "25.03"}
    Path("toolchain.json").write_text(json.dumps(content | {"release": "25.03", "forms": [*FORMS, "of-next-year"]}))
    flags = [saved(tmp_path / "model.onnx", silu), "--toolchain", "toolchain.json", "--calib-count", 4]
    result = graphfix("run", *flags)
    assert (result.status, "SKIPPED" in result.out, "compile build --sdk DIR" in result.out) == (0, True, True)
    assert "is of --sdk, not of --tvmc" in graphfix("run", *flags, "--tvmc", "true").err
    assert "disagrees with the toolchain profile" in graphfix("run", *flags, "--driver", "23.02").err


@pytest.mark.ethos_n
def test_upstream_tvmc(tvmc):
    assert graphfix("doctor", "--tvmc", tvmc).status == 0
    assert (profile()["release"], profile()["driver"], profile()["forms"]) == ("22.11 or 23.02", "23.02", [])


@pytest.mark.ethos_n
@pytest.mark.parametrize(("release", "forms"), [("23.02", ["per-channel-deconvolution"]), ("25.03", list(FORMS))])
def test_arms_library(release, forms, sdk_of):
    assert graphfix("doctor", "--sdk", sdk_of(release)).status == 0
    assert (profile()["route"], profile()["driver"], profile()["forms"]) == ("sdk", release, forms)
