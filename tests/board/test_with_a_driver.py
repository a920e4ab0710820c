"""`graphfix board` through sshd, with the AArch64 program under qemu and a stand-in for Arm's Driver Library."""

import contextlib
import functools
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.arm import RELEASES
from support.board_output import scores_in, the_error
from support.boards import on_the_npu, scrambled_filters
from support.c_library import call, cmake
from support.commands import graphfix
from support.remote_npu import capabilities, driver_library, remembering_compiles, remote_npu

from graphfix.artifact.layers import stored_source_layers
from graphfix.artifact.manifest import Manifest
from graphfix.artifact.reader import read_stage
from graphfix.artifact.selftest.write import KitOptions
from graphfix.board.bundle import AnotherTrip, FolderLink
from graphfix.board.program import make_program
from graphfix.board.self_test import find_fault
from graphfix.deploy.project import deploy

pytestmark = pytest.mark.ethos_n


class Rig:
    def __init__(self, sdk, model, folder):
        self.sdk, self.build = sdk, folder / "build"
        with remembering_compiles():
            calib = model.with_name("shapes") / "calib"
            assert graphfix("run", model, "--calib", calib, "--sdk", sdk, "-o", self.build).status == 0
        self.driver = driver_library(sdk, folder / "driver", "aarch64-linux-gnu-g++")
        self._make = functools.cache(lambda options: make_program(self.build, options))

    def make_program(self, build, options):
        return self._make(replace(options, launcher=None, device=None, timeout=None))


@pytest.fixture(scope="module")
def rig_for(sdk_of, emulator, models, tmp_path_factory):
    model = models / "shapes_detector.onnx"
    return functools.cache(lambda release: Rig(sdk_of(release), model, tmp_path_factory.mktemp("rig")))


@pytest.fixture
def npu():
    with remote_npu() as running, remembering_compiles():
        yield running


@pytest.fixture
def board(rig_for, npu, sshd, there, emulator, tmp_path, monkeypatch):
    """Runs the command on a copy of a build, in tmp_path."""

    def run(*flags, release="25.03", way=None):
        rig = rig_for(release)
        monkeypatch.setattr("graphfix.driver.board_day.make_program", rig.make_program)
        if not (tmp_path / "build").exists():
            shutil.copytree(rig.build, tmp_path / "build")
        launcher = f"env STAND_IN={npu.folder} STAND_IN_TALKS=1 {emulator} -E LD_LIBRARY_PATH={rig.driver}/lib"
        usual = "--launcher", launcher, "--ethosn-dir", rig.driver, "--frames", 5, "--sdk", rig.sdk
        return graphfix("board", tmp_path / "build", *(way or [*sshd.flags, "--folder", there]), *usual, *flags)

    return run


def report_in(folder):
    return json.loads((folder / "report.json").read_bytes())


@pytest.mark.parametrize("release", RELEASES)
def test_a_healthy_board(release, board, npu, rig_for, models, tmp_path, monkeypatch):
    monkeypatch.chdir(models)  # Where the source is found.
    (npu.folder / "num_cores").write_text("2\n")
    npu.seconds, build = 0.02, tmp_path / "build"
    result = board("--data", models / "shapes" / "val", release=release)
    assert result.status == 0, result.err
    source, simulation, found = scores_in(result.out, "box AP")
    assert source > 50 and found == pytest.approx(simulation, abs=0.3)
    assert npu.most_at_once == 2 and "2 NPU cores" in result.out

    profile = json.loads(text := (build / "board.json").read_text())
    assert (profile["format"], profile["format_version"], profile["machine"]) == ("graphfix-board", 1, "aarch64")
    assert profile["npu_cycles"] == (123456 if release == "25.03" else None) and profile["ns_per_read_byte"] > 0
    assert 20 < profile["step_ms"]["npu"]["median"] <= profile["step_ms"]["npu"]["maximum"]
    assert not any(word in text for word in (str(tmp_path), "@", "shapes"))
    stored = report_in(build)["board"]
    assert stored["scores"]["metrics"]["board"]["box AP"] == pytest.approx(found, abs=0.06)
    manifest = Manifest.read(build)
    manifest.check_files(build, manifest.files)

    frame = graphfix("profile", build, "--board-times", build / "board.json", "--json").json["frame"]
    assert frame["latency_ms"] == pytest.approx(sum(each["median"] for each in profile["step_ms"].values()), 0.02)
    assert board(release=release).status == 0
    assert (build / "report.html").read_text("utf-8").count('<section id="board">') == 1
    assert graphfix("compile", build, "--sdk", rig_for(release).sdk).status == 0
    assert "board" not in report_in(build) and 'id="board"' not in (build / "report.html").read_text("utf-8")


def plant_a_fault(npu, build, place, *, stops=False):
    """In every network that has one layer of the build. Returns that layer's name in the source."""
    graph = read_stage(build, Manifest.read(build).stages[0])
    dense = [each for each in graph.operators if each.code == "CONV_2D" and each.weights.shape[0] > 1]
    layer = dense[int(place * len(dense))]

    def compute(graph, inputs):
        own = [each for each in graph.operators if each.code == "CONV_2D" and each.weights.shape[0] > 1]
        for at, each in enumerate(own):
            if np.array_equal(each.weights.values, layer.weights.values):
                return None if stops else scrambled_filters(graph, inputs, (at + 0.5) / len(own))
        return on_the_npu(graph)(inputs)

    npu.compute = compute
    return stored_source_layers(build)[layer.outputs[0].name]


@pytest.mark.parametrize(
    ("release", "place", "stops"), [("23.02", 0.1, False), ("25.03", 0.45, False), ("23.02", 0.7, True)]
)
def test_a_fault_in_one_layer_is_named(release, place, stops, board, npu, rig_for, tmp_path):
    layer = plant_a_fault(npu, rig_for(release).build, place, stops=stops)
    result = board(release=release)
    assert result.status == 1, result.err
    assert f"the first source layer that differs is {layer}\n" in result.out
    assert ("there, the NPU failed" in result.out) == stops
    assert report_in(tmp_path / "build")["board"]["self_test"]["layers"] == [layer]
    assert not (tmp_path / "build" / "board.json").exists()


def test_a_fault_is_found_with_no_network_too(board, npu, rig_for, models, tmp_path):
    layer, bundle = plant_a_fault(npu, rig_for("23.02").build, 0.3), tmp_path / "bundle"
    flags = "--data", models / "shapes" / "val"
    assert board(*flags, release="23.02", way=["--bundle", bundle]).status == 0
    for _ in range(3):  # The self-check, a coarse self-test and a fine one.
        call("sh", bundle / "run.sh")
        result = board(*flags, release="23.02", way=["--results", bundle])
        assert result.status == 1, result.err
    assert f"the first source layer that differs is {layer}\n" in result.out


def test_with_no_compiler_the_self_test_is_skipped(board, npu, rig_for):
    rig = rig_for("25.03")
    plant_a_fault(npu, rig.build, 0.5)
    result = board("--sdk", "")
    assert result.status == 1 and "FAILED: output" in result.out
    assert "the self-test, which finds the layer" in result.out and "--sdk" in result.out


def test_a_wrong_variant(board, npu):
    (npu.folder / "capabilities.bin").write_bytes(capabilities(engines=4, igs=4, kib=1024))
    assert "the variant differs" in (error := the_error(board())) and "--tops 4 --ple-ratio 2" in error


def test_a_missing_driver_library(board, emulator, rig_for, tmp_path):
    assert "the board has no libEthosNDriver.so" in the_error(board("--launcher", emulator))
    assert "is for x86_64, and the board is aarch64" in the_error(board("--ethosn-dir", rig_for("25.03").sdk))
    assert "has no libEthosNDriver.so" in the_error(board("--ethosn-dir", tmp_path))


def test_no_driver_library_to_link(rig_for, tmp_path):
    error = the_error(graphfix("board", rig_for("25.03").build, "--bundle", tmp_path / "bundle"))
    assert "finds no libEthosNDriver.so; give --ethosn-dir" in error and not (tmp_path / "bundle").exists()


def test_the_device_and_the_timeout_reach_the_driver(board, npu):
    npu.seconds = 1
    result = board("--device", "/dev/ethosn 1", "--timeout", 0.2, "--sdk", "")
    assert result.status == 1 and "did not finish stage npu within 0.2 s" in result.out
    assert (npu.folder / "device.txt").read_text() == "/dev/ethosn 1"


def test_through_tvms_runtime(rig_for, tmp_path):
    """Without an NPU it skips every network, but it must load and call each, those of a self-test too."""
    if not (tvm := os.environ.get("GRAPHFIX_TEST_TVM")):
        pytest.skip("needs GRAPHFIX_TEST_TVM to name TVM 0.18's source, built with USE_ETHOSN")
    rig, bundle = rig_for("23.02"), tmp_path / "bundle"
    build = shutil.copytree(rig.build, tmp_path / "build")
    flags = "--runner", "tvm", "--host", "native", "--tvm-dir", tvm, "--ethosn-dir", rig.sdk
    launcher = f"env LD_LIBRARY_PATH={tvm}/build:{rig.sdk}/lib"
    assert graphfix("board", build, "--bundle", bundle, *flags, "--launcher", launcher).status == 0
    call("sh", bundle / "run.sh")
    result = graphfix("board", build, "--results", bundle)
    assert result.status == 1 and "without USE_ETHOSN_HW" in result.out and "Self-test" not in result.out

    options, backend = KitOptions(1, None, None, 600, "native", str(rig.sdk)), Manifest.read(build).find_backend()
    while True:
        with contextlib.suppress(AnotherTrip):
            fault = find_fault(build, backend, FolderLink(bundle), options, lambda label, done: None)
            break
        call("sh", bundle / "run.sh")
    assert fault.form and fault.layers and fault.failure is None


def test_four_streams_keep_each_core_busy_and_queue_nothing(rig_for, npu, tmp_path):
    rig = rig_for("25.03")
    deploy(rig.build, tmp_path / "library")
    driver = driver_library(rig.sdk, tmp_path / "driver", "c++")
    made = cmake(tmp_path / "library", tmp_path / "made", f"-DGRAPHFIX_ETHOSN_DIR={driver}", flags="-O0")
    frames = np.random.default_rng(0).integers(0, 256, (4, 3, 32 * 48), np.uint8)
    for at, stream in enumerate(frames):
        stream.tofile(tmp_path / f"camera{at}")
    command, printed = [made / "run_streams", "--size", "32x32", "--confidence", "0.001"], []
    for cores in (1, 2):
        (npu.folder / "num_cores").write_text(f"{cores}\n")
        npu.seconds, npu.most_at_once = 0.1, 0
        printed.append(call(*command, *sorted(tmp_path.glob("camera*")), env={"STAND_IN": str(npu.folder)}))
        assert npu.most_at_once == cores
    assert printed[0] == printed[1] and len(printed[0].splitlines()) == 12
