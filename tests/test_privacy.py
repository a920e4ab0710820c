"""Nothing private leaves: no telemetry, and no calibration image in what is shipped."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "words",
    [
        ["-m", "graphfix", "run", "{model}", "--calib", "{calib}", "-o", "{build}"],
        ["-c", "import graphfix, sys; graphfix.compile(*sys.argv[1:])", "{model}", "{build}"],
        ["-c", "import graphfix, onnxsim"],
    ],
    ids=["command", "python", "onnxsim"],
)
def test_onnxruntime_leaves_no_device_id(words, project, tmp_path):
    """It queues its events in files under the home folder, and sends them from there."""
    (home := tmp_path / "home").mkdir()
    # It also stays quiet where a variable tells of a CI service, so none is passed on.
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    command = [sys.executable, *(word.format(**vars(project)) for word in words)]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert list(home.rglob("*")) == []
