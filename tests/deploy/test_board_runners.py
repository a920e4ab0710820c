"""The runners for a board, against TVM's real runtime and Arm's real headers and library. None has met an NPU."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.arm import RELEASES
from support.builds import build
from support.c_library import as_ppm, call, cmake
from support.graphs import Net
from support.remote_npu import capabilities

from graphfix.backends.ethos_n.compiled_network import CompiledNetwork
from graphfix.backends.ethos_n.tvm_module import read_module
from graphfix.deploy.project import deploy
from graphfix.driver.compiling import compile_again

pytestmark = pytest.mark.ethos_n
PROGRAMS = Path(__file__).with_name("programs")


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, check=False, **options)


@pytest.mark.parametrize("route", ["sdk", "tvmc"])
def test_tvms_runtime_with_its_mock_npu(route, demo_build, sdk_of, pictures, tmp_path, request):
    if not (tvm := os.environ.get("GRAPHFIX_TEST_TVM")):
        pytest.skip("needs GRAPHFIX_TEST_TVM to name TVM 0.18's source, built with USE_ETHOSN")
    sdk, tvmc = sdk_of("23.02"), request.getfixturevalue("tvmc") if route == "tvmc" else None
    compile_again(demo_build, tmp_path / "build", tvmc, 1800, None if tvmc else str(sdk))
    assert "TVM 0.18" in deploy(tmp_path / "build", tmp_path / "library", "demo").notes["NPU"]
    settings = ["-DGRAPHFIX_NPU=tvm", f"-DGRAPHFIX_TVM_DIR={tvm}", f"-DGRAPHFIX_ETHOSN_DIR={sdk}"]
    environment = os.environ | {"LD_LIBRARY_PATH": str(sdk / "lib")}

    skipped = cmake(tmp_path / "library", tmp_path / "plain", *settings) / "run_model"
    result = attempt(skipped, as_ppm(pictures[0], tmp_path / "image.ppm"), env=environment)
    assert (result.returncode, result.stdout, b"the runtime skipped the NPU" in result.stderr) == (1, b"", True)

    folder = cmake(PROGRAMS, tmp_path / "mock", f"-DLIBRARY={tmp_path / 'library'}", "-DPROGRAM=tvm_mock", *settings)
    command = [folder / "program", folder / "demo.gfm"]
    for name, values in np.load(demo_build / "npu_expected.npz").items():
        values.tofile(tmp_path / name)
        command += [tmp_path / name, *map(str, values.shape[1:])]
    (expected,) = np.load(demo_build / "expected_output.npz").values()
    result = attempt(*command, env=environment)
    np.testing.assert_allclose(np.frombuffer(result.stdout, np.float32), expected.ravel(), 1e-5, 1e-5)
    np.zeros(values.shape, np.int8).tofile(tmp_path / name)
    assert b"differs from the simulation" in attempt(*command, env=environment).stderr


def crossed_ports():
    """tvmc reorders its inputs. The ports are of one size, so that only their order tells them apart."""
    net = Net()
    first, second = net.input(1, 16, 8, 8), net.input(1, 16, 8, 8)
    early = net.conv(second, 16, 3)
    return net.model(net.conv(net.Add(first, early), 16, 3), net.conv(early, 16))


def test_tvmc_and_the_sdk_give_each_port_the_same_buffer(tvmc, sdk_of, tmp_path):
    built, buffers = build(crossed_ports(), tmp_path), []
    for route in ((tvmc, 1800, None), (None, 1800, str(sdk_of("23.02")))):
        compile_again(built.folder, built.folder, *route)
        module = read_module(built.folder / "npu.tar", built.graphs()[0])
        network = CompiledNetwork.read(module.content[module.network.start : module.network.stop])
        sides = zip((module.input_buffers, module.output_buffers), (network.inputs, network.outputs), strict=True)
        buffers.append([network.command_stream, *(dict(zip(*side, strict=True)) for side in sides)])
        assert module.input_arguments == ([1, 0] if route[0] else [0, 1])
    assert buffers[0] == buffers[1]


@pytest.mark.parametrize("release", RELEASES)
def test_arms_driver_library(release, sdk_of, tmp_path):
    sdk = sdk_of(release)
    if not (sdk / "lib" / "libEthosNDriver.so").exists():
        pytest.skip(f"needs Arm's Driver Library in {sdk}")
    built = build(crossed_ports(), tmp_path, sdk=sdk)
    deploy(built.folder, tmp_path / "library")
    program = cmake(tmp_path / "library", tmp_path / "real", f"-DGRAPHFIX_ETHOSN_DIR={sdk}") / "run_model"
    for name, values in np.load(built.folder / "sample_input.npz").items():
        values.tofile(tmp_path / name)
    command = [program, "--tensors", "input0", "input1"]

    fake = tmp_path / "fake.so"
    call("c++", "-std=c++17", "-shared", "-fPIC", f"-I{sdk / 'include'}", PROGRAMS / "fake_driver.cpp", "-o", fake)
    options = {"cwd": tmp_path, "env": os.environ | {"LD_PRELOAD": str(fake)}}
    assert b"the NPU failed on stage npu" in attempt(*command, **options).stderr
    order = json.loads((built.folder / "report.json").read_text("utf-8"))["compiles"][0]["buffers"]
    for index, port in enumerate(order["outputs"]):
        np.load(built.folder / "npu_expected.npz")[port].tofile(tmp_path / f"output_{index}.bin")
    result = attempt(*command, "--bench", "5", "--save", "result", **options)
    assert (result.returncode, result.stderr.split()) == (0, [b"allocator", *[b"buffer"] * 8])  # Four ports, twice.
    assert (tmp_path / "network.bin").read_bytes() == (built.folder / "npu.ethosn").read_bytes()
    for index, port in enumerate(order["inputs"]):
        assert (tmp_path / f"input_{index}.bin").read_bytes() == np.load(built.folder / "npu_input.npz")[port].tobytes()
    for index, values in enumerate(np.load(built.folder / "expected_output.npz").values()):
        assert (tmp_path / f"result{index}.bin").read_bytes() == values.tobytes()
    _check_board_and_queue(tmp_path, lambda: attempt(*command, **options), (3, 1) if release == "23.02" else (8, 0))


def _capabilities(tmp_path, **board):
    (tmp_path / "capabilities.bin").write_bytes(capabilities(**board))


def _check_board_and_queue(tmp_path, run_model, stream):
    _capabilities(tmp_path, stream=stream * 2)
    assert run_model().returncode == 0
    for other, message in [
        ({"stream": (stream[0] + 1, 0) * 2}, b"the release differs"),
        ({"engines": 4, "igs": 4, "kib": 1024}, b"with --tops 4 --ple-ratio 2 --sram 1024"),
        ({"kib": 1024}, b"the variant differs"),
    ]:
        _capabilities(tmp_path, **{"stream": stream * 2} | other)
        assert message in run_model().stderr
    _capabilities(tmp_path, version=99, engines=1)  # Of a layout that is not known.
    (tmp_path / "states.txt").write_text("0 0 0 0 0 0 1 1 1 1")  # Each wait is a quarter of the limit.
    assert run_model().returncode == 0
    (tmp_path / "states.txt").write_text("0 1 1 1 1 1")
    assert b"did not finish stage npu within 60 s" in run_model().stderr
