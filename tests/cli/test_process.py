"""Only the command line changes the process."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from support.builds import build
from support.commands import sandwich, saved, silu

from graphfix.backends import child_process
from graphfix.cli.process import native_chatter_dropped


def test_the_library_leaves_streams_and_blas_alone(tmp_path):
    with mock.patch("os.dup2") as dup2, mock.patch("threadpoolctl.ThreadpoolController.limit") as limit:
        build(sandwich(lambda net, x: net.Mul(silu(net, x), net.Add(1.0, 2.0))), tmp_path)
    assert (dup2.call_count, limit.call_count) == (0, 0)


def test_a_piped_run_prints_a_line_a_step_and_no_chatter(tmp_path):
    model = saved(tmp_path / "m.onnx", silu)
    command = [sys.executable, "-m", "graphfix", "run", model, "--calib-count", "2", "-o", tmp_path / "build"]
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stderr.splitlines()
    steps = ["rewriting", "calibrating", "writing and verifying", "measuring accuracy", "compiling"]
    assert lines == [f"graphfix: {step}" for step in steps]


def test_other_native_messages_are_passed_on(capfd):
    with native_chatter_dropped():
        os.write(2, b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\nout of memory\n")
    assert capfd.readouterr().err == "out of memory\n"


@pytest.mark.parametrize("jobs", [1, 3])
def test_jobs_sets_the_threads(jobs, tmp_path):
    with mock.patch("graphfix.calibrate.sweep.ThreadPoolExecutor", wraps=ThreadPoolExecutor) as pool:
        built = build(sandwich(silu, silu), tmp_path, jobs=jobs)
    assert {call.args for call in pool.call_args_list} == {(jobs,)}
    assert "jobs" not in built.manifest["options"]


def test_commands_are_spelt_for_windows_there(monkeypatch):
    monkeypatch.setattr(child_process, "sys", mock.Mock(platform="win32"))
    assert child_process.command_words(r'"C:\My Tools\python.exe" D:\tvmc.py') == [
        r"C:\My Tools\python.exe",
        r"D:\tvmc.py",
    ]
    assert child_process.command_line(["tvmc", "a b"], {"X": "1"}) == 'set "X=1" && tvmc "a b"'
