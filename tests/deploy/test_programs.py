"""Whole programs: the examples, the sanitizers and the cross build."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import builds
from support.builds import build, generated_samples
from support.c_library import as_ppm, call, cmake, parse_objects
from support.graphs import Net

import graphfix
from graphfix.deploy.project import deploy
from graphfix.deploy.stored_build import DeployOptions

PROGRAMS = Path(__file__).with_name("programs")
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "detect_then_pose"


def predictor_of(folder, decoder=None):
    opened = graphfix.open_build(folder)
    return builds.predictor_of(opened, decoder=decoder)


def test_run_model_prints_what_python_finds(run_model, demo_build, pictures, tmp_path):
    for picture in (each[:-20] for each in pictures):
        text = call(run_model, as_ppm(picture, tmp_path / "image.ppm"), "--confidence", 0.3)
        found, expected = parse_objects(text), predictor_of(demo_build).on_picture(picture)
        kept = expected.scores > 0.3
        assert kept.any() and list(json.loads(text)[0]) == ["box", "class", "score"]
        assert found.classes.tolist() == expected.classes[kept].tolist()
        np.testing.assert_allclose(found.boxes, expected.boxes[kept], atol=1e-3)
        np.testing.assert_allclose(found.scores, expected.scores[kept], atol=1e-5)


def test_bench_gives_each_step(run_model, demo_build, pictures, tmp_path):
    result = json.loads(call(run_model, as_ppm(pictures[0], tmp_path / "image.ppm"), "--bench", 3, "--self-check"))
    assert (result["format"], result["format_version"], result["runner"]) == ("graphfix-bench", 1, "desktop")
    assert result["estimated_cycles"] == json.loads((demo_build / "report.json").read_bytes())["estimated_cycles"]
    assert [name for name, ms in result["step_ms"].items() if ms > 0] == ["input", "npu", "objects"]


def test_several_images_have_a_line_each(run_model, pictures, tmp_path):
    paths = [as_ppm(each[: 90 + 9 * at], tmp_path / f'a "{at}".ppm') for at, each in enumerate(pictures[:3])]
    lines = list(map(json.loads, call(run_model, *paths).splitlines()))
    assert lines == [{"image": str(path), "results": json.loads(call(run_model, path))} for path in paths]
    result = subprocess.run([run_model, paths[0], "absent.ppm"], capture_output=True, text=True, check=False)
    assert (result.returncode, json.loads(result.stdout), "absent.ppm" in result.stderr) == (1, lines[0], True)


def test_a_stream_that_stalls_holds_up_no_other(run_model, pictures, tmp_path):
    expected = [json.loads(call(run_model, as_ppm(each, tmp_path / "image.ppm"))) for each in pictures]
    streams, (height, width, _) = [tmp_path / f"camera{at}" for at in range(4)], pictures[0].shape
    os.mkfifo(streams[0])
    for at in (1, 2, 3):
        streams[at].write_bytes(b"".join(each.tobytes() for each in pictures[at : at + 3]))
    command = [run_model.with_name("run_streams"), "--size", f"{width}x{height}", "--format", "rgb", *streams]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as program:
        with streams[0].open("wb", buffering=0) as camera:
            camera.write(pictures[0].tobytes()[:100])
            lines = [json.loads(program.stdout.readline()) for _ in range(9)]
            camera.write(pictures[0].tobytes()[100:] + b"torn")
        rest, errors = program.communicate()
    found = {(line["stream"], line["frame"]): line["results"] for line in [*lines, json.loads(rest)]}
    assert found == {(0, 0): expected[0]} | {(at, n): expected[at + n] for at in (1, 2, 3) for n in range(3)}
    assert (program.returncode, "camera0 ends 4 bytes into a frame" in errors) == (1, True)


def test_a_ppm_with_comments_is_the_same_image(run_model, pictures, tmp_path):
    height, width = pictures[0].shape[:2]
    header = f"P6\r\n# From an editor\n{width} # wide\n {height}\n255\n"
    (tmp_path / "edited.ppm").write_bytes(header.encode() + pictures[0].tobytes())
    assert call(run_model, tmp_path / "edited.ppm") == call(run_model, as_ppm(pictures[0], tmp_path / "plain.ppm"))


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (b"", [], "not a binary PPM"),
        (b"\xff\xd8\xff", [], "not a binary PPM"),
        (b"P6 4 4 255\nabc", [], "cut short"),
        (b"P6 4 -4 255\n", [], "header"),
        (b"P6 0 0 255\n", [], "the frame is 0x0"),
        (b"P6 99999 99999 255\n", [], "the limit is 32768"),
        (b"P5 1 1 65535\nab", [], "eight bits"),
        (b"P5 1 1 255\na", ["--confidence", "0,5"], "--confidence takes a number"),
        (b"P5 1 1 255\na", ["image0.bin", "--bench", "3"], "take one image"),
        (b"P5 1 1 255\na", ["--timeout", "0"], "--timeout takes a number"),
        (b"P5 1 1 255\na", ["--tensors"], "bytes, not 12"),
        (b"P5 1 1 255\na", ["--save", "image"], "File exists"),
    ],
)
def test_run_model_names_what_is_wrong(content, flags, words, run_model, tmp_path):
    (tmp_path / "image0.bin").write_bytes(content)
    result = subprocess.run(
        [run_model, "image0.bin", *flags], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout, words in result.stderr) == (1, "", True), result.stderr
    assert (tmp_path / "image0.bin").read_bytes() == content


def test_misuse_is_clean_under_the_sanitizers(demo_project, tmp_path):
    flags = "-O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    folder = cmake(PROGRAMS, tmp_path, f"-DLIBRARY={demo_project}", "-DPROGRAM=misuse", flags=flags)
    assert call(folder / "program", folder / "demo.gfm", tmp_path / "scratch") == "passed\n"


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs aarch64-linux-gnu-g++ and qemu-aarch64",
)
def test_aarch64_gives_the_same_results(demo_project, run_model, pictures, tmp_path):
    folder = cmake(demo_project, tmp_path / "cross", f"-DCMAKE_TOOLCHAIN_FILE={demo_project / 'aarch64.cmake'}")
    image = as_ppm(pictures[0].repeat(2, 1)[:101], tmp_path / "image.ppm")
    emulated = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", folder / "run_model"]
    there = call(*emulated, image, "--confidence", 0.001, "--self-check", "--save", tmp_path / "there")
    assert there == call(run_model, image, "--confidence", 0.001, "--save", tmp_path / "here") != "[]\n"
    assert (tmp_path / "there0.bin").read_bytes() == (tmp_path / "here0.bin").read_bytes()


def test_two_models_in_one_program(demo_project, demo_build, pictures, tmp_path):
    net = Net()
    model, flags = net.model(net.conv(net.conv(net.input(1, 3, 32, 24), 16, 5, 2), 17)), graphfix.Preprocess()
    built = build(model, tmp_path, generated_samples(model, flags), preprocess=flags)
    deploy(demo_build, tmp_path / "a detector", "detector")
    deploy(built.folder, tmp_path / "pose", "pose", DeployOptions(graphfix.EvalOptions("heatmaps")))
    folder = cmake(EXAMPLE, tmp_path / "out", f"-DDETECTOR={tmp_path / 'a detector'}", f"-DPOSE={tmp_path / 'pose'}")
    assert "-O3" in (folder / "detector/CMakeFiles/graphfix_runtime.dir/flags.make").read_text()  # With no build type.
    errors = []
    for picture in pictures:
        found = parse_objects(call(folder / "detect_then_pose", as_ppm(picture, tmp_path / "image.ppm")))
        seen = predictor_of(demo_build).on_picture(picture)
        np.testing.assert_allclose(found.boxes, seen.boxes[(seen.classes == 0) & (seen.scores > 0.25)], atol=1e-3)
        for index, box in enumerate(found.boxes):
            expected = predictor_of(built.folder, "heatmaps").on_person(picture, box).keypoints[0]
            errors += np.abs(found.keypoints[index] - expected).max(1).tolist()
    assert len(errors) > 17 and np.median(errors) < 0.05  # Rounding moves some of a random network's peaks.
