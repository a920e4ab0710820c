"""Whenever a run dies, and however many run at once, the folder holds one whole build and the user's files."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from support.fake_tvmc import NPU_FUNCTION, compiling_to
from support.project import files_in, without_report_checksums

import graphfix
from graphfix.artifact.staging import Staging

MINE = {"notes.txt": b"mine", "logs/board.txt": b"mine too"}


def add_my_files(folder):
    (folder / "logs").mkdir()
    for name, content in MINE.items():
        (folder / name).write_bytes(content)


def lasting(folder):
    """Less what a run was still making, and the files that hold a time or a duration."""
    varying = (".npz", ".html", "report.json")
    files = {name: each for name, each in without_report_checksums(files_in(folder)).items() if ".partial/" not in name}
    return {name: b"" if name.endswith(varying) else each for name, each in files.items()}


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGTERM"])
def test_a_kill_at_each_step_of_writing(signal, project):
    project.run("--tvmc", compiling_to(project.folder, NPU_FUNCTION))
    add_my_files(project.build)
    old, leftovers = lasting(project.build), project.folder / "leftovers"
    words = ["run", project.model, "--calib", project.calib, "-o", project.build, "--silu", "plain", "--no-cache"]
    command = [sys.executable, "-m", "support.killed_runs", project.build, leftovers, signal, *words]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True, capture_output=True)
    new = lasting(project.build)
    assert new["npu.tflite"] != old["npu.tflite"] and "npu.tar" not in new and MINE.items() <= new.items()

    outcomes = []
    for folder in sorted(leftovers.iterdir(), key=lambda folder: int(folder.name)):
        if signal == "SIGTERM":
            assert not list(folder.glob(".*"))
        assert MINE.items() <= files_in(folder).items()
        graphfix.open_build(folder)
        outcomes.append([old, new].index(lasting(folder)))
    assert outcomes == sorted(outcomes) and min(outcomes.count(0), outcomes.count(1)) > 10

    abandoned = leftovers / str(outcomes.index(1) - 1)
    assert project.run("-o", abandoned)[0] == 0
    assert not list(abandoned.glob(".*"))


def test_two_runs_that_finish_together(project):
    project.run()
    add_my_files(project.build)
    together, publish = threading.Barrier(2, timeout=120), Staging.publish

    def publish_together(*arguments):
        together.wait()
        publish(*arguments)

    def build(silu, folder=project.build):
        graphfix.compile(project.model, folder, graphfix.Options(silu=silu), calib=project.calib)

    with mock.patch.object(Staging, "publish", publish_together), ThreadPoolExecutor(2) as threads:
        list(threads.map(build, ["plain", "clip"]))
    winner = json.loads((project.build / "manifest.json").read_text())["options"]["silu"]
    build(winner, project.folder / "alone")
    assert lasting(project.build) == lasting(project.folder / "alone") | MINE
    assert not list(project.build.glob(".*"))


def test_the_folder_itself_stays_and_nothing_is_made_beside_it(project):
    """So it may be a mount point, or lie in a folder that the user cannot write to."""
    project.build.mkdir()
    project.build.chmod(0o2750)
    before, beside = project.build.stat(), project.folder.stat().st_mtime_ns
    assert (project.run()[0], project.run("--silu", "clip")[0]) == (0, 0)
    after = project.build.stat()
    assert (after.st_ino, after.st_mode, project.folder.stat().st_mtime_ns) == (before.st_ino, before.st_mode, beside)


@pytest.mark.parametrize("name", ["../calib.npz", "/absent/file", "..\\calib.npz", "..", ""])
@pytest.mark.parametrize("place", ["files", "stage"])
def test_a_manifest_cannot_name_a_file_outside_its_folder(place, name, project):
    project.run()
    manifest = json.loads((project.build / "manifest.json").read_text())
    if place == "files":
        manifest["files"].append(name)
    else:
        manifest["stages"][0]["file"] = name
    (project.build / "manifest.json").write_text(json.dumps(manifest))
    assert "inside the build's folder" in project.command("infer", project.build)[2]
    assert "inside the build's folder" in project.failure()
    assert project.calib.exists()
