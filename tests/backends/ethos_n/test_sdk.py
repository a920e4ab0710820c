"""`--sdk` with stand-ins for Arm's library: how it is found, and how it fails."""

import json

import pytest
from support.commands import graphfix, relu, saved
from support.direct_forms import compiler_of_a_client, fake_sdk
from support.fake_tvmc import NPU_FUNCTION, compiling_to

from graphfix import Options
from graphfix.backends.ethos_n.sdk import Sdk
from graphfix.backends.ethos_n.support_library import SupportLibrary
from graphfix.targets import get_target

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
OF_23_02 = "InternalErrorException(const char* msg);"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def run(tmp_path):
    model = saved(tmp_path / "model.onnx", relu)
    return lambda *flags: graphfix("run", model, "--calib-count", 4, *flags)


def assert_refused(result, words, tmp_path):
    assert (result.status, result.err.count("error:"), words in result.err) == (2, 1, True), result.err
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize(
    ("version", "release", "driver"),
    [
        ("3.2.0", "23.02", "23.02"),
        ("5.0.1", "24.07 or 24.10", "23.02"),
        ("6.0.0", "25.03", "25.03"),
        ("7.1.0", "of Support Library 7.1.0", "25.03"),
    ],
)
def test_the_release_stands_for_the_driver(version, release, driver, tmp_path):
    folder = fake_sdk(tmp_path / "sdk", version, OF_23_02)
    assert Sdk.at(folder).release == release
    assert get_target(Options(sdk=folder)).description.endswith(f"driver {driver}")


def test_a_folder_without_the_library(run, tmp_path):
    assert_refused(run("--sdk", "nowhere"), "is not a folder", tmp_path)
    assert_refused(run("--sdk", tmp_path), "it has no include/ethosn_support_library/Support.hpp", tmp_path)
    (fake_sdk(tmp_path / "sdk") / "lib" / "libEthosNSupport.so").unlink()
    assert_refused(run("--sdk", "sdk"), "it has no lib/libEthosNSupport", tmp_path)


@pytest.mark.parametrize("version", ["1.1.0", "3.2.0"])
def test_a_release_that_is_too_old(version, run, tmp_path):
    assert_refused(run("--sdk", fake_sdk(tmp_path / "sdk", version)), "too old", tmp_path)


def test_flags_that_disagree(run, tmp_path):
    sdk = fake_sdk(tmp_path / "sdk")
    assert_refused(run("--sdk", sdk, "--driver", "23.02"), "--driver 23.02 disagrees", tmp_path)
    assert_refused(run("--sdk", sdk, "--tvmc", "tvmc"), "give one of them", tmp_path)


def test_no_compiler(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert_refused(run("--sdk", fake_sdk(tmp_path / "sdk")), "needs a C++ compiler", tmp_path)


def test_a_library_that_does_not_link(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    assert_refused(run("--sdk", fake_sdk(tmp_path / "sdk")), "must be for this computer", tmp_path)


def test_a_library_of_another_release_than_its_headers(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", compiler_of_a_client(tmp_path, "", version="3.2.0"))
    assert_refused(run("--sdk", fake_sdk(tmp_path / "sdk")), "the library that loads is 3.2.0", tmp_path)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("kill -s SEGV $$", "Arm's Support Library crashed with SIGSEGV"),
        ("sleep 60", "did not finish within 2 s"),
        ("echo 'line 2 (conv 0): too deep' >&2; exit 1", "at layer 'Conv_0', Arm's Support Library refuses a conv"),
    ],
)
def test_a_failure_inside_the_library_loses_nothing(body, words, run, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", compiler_of_a_client(tmp_path, body))
    assert run().status == 0
    earlier = (tmp_path / "build" / "manifest.json").read_bytes()
    result = run("--sdk", fake_sdk(tmp_path / "sdk"), "--tvmc-timeout", 2)
    assert (result.status, words in result.err, "--sdk" in result.err) == (2, True, True), result.err
    assert (tmp_path / "build" / "manifest.json").read_bytes() == earlier
    assert (tmp_path / "build" / "uncompiled" / "npu.tflite").is_file()


def test_the_client_is_built_once_for_each_state_of_the_sdk(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", compiler_of_a_client(tmp_path, "exit 1"))
    sdk = fake_sdk(tmp_path / "sdk")
    for content, builds in (("", 1), (None, 1), ("rebuilt", 2)):
        if content:
            (sdk / "lib" / "libEthosNSupport.so").write_text(content)
        graphfix("doctor", "--sdk", sdk)
        assert (tmp_path / "builds.txt").read_text().count("\n") == builds


def test_the_variable_gives_way_to_tvmc_and_to_other_targets(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHFIX_SDK", str(fake_sdk(tmp_path / "sdk")))
    assert get_target(Options()).backend.name == "ethos-n-sdk"
    assert get_target(Options(target="ethos-u55")).backend.name == "vela"
    assert run("--tvmc", compiling_to(tmp_path, NPU_FUNCTION)).status == 0
    assert json.loads((tmp_path / "build" / "manifest.json").read_bytes())["backend"]["name"] == "tvm-ethos-n"


def test_a_flag_for_one_compiler_overrules_a_setting_for_the_other(run, tmp_path):
    (tmp_path / "graphfix.toml").write_text('sdk = "nowhere"')
    assert_refused(run(), str(tmp_path / "nowhere"), tmp_path)
    assert run("--tvmc", compiling_to(tmp_path, NPU_FUNCTION)).status == 0


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:9]), lambda path: path.chmod(0)])
def test_a_damaged_client_is_built_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", compiler_of_a_client(tmp_path, "exit 1"))
    sdk = Sdk.at(fake_sdk(tmp_path / "sdk"))
    damage(SupportLibrary.cached(sdk).client)
    SupportLibrary.cached(sdk).check_version(sdk, 60)
    assert len(list((tmp_path / "cache" / "graphfix").iterdir())) == 1
