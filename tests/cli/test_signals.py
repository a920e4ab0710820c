import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.fake_tvmc import script


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return Path("/proc", pid, "stat").read_text().split()[2] in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_ends_the_compiler_and_leaves_no_litter(number, status, project, monkeypatch):
    project.run()
    before, temporary, note = project.files(), project.folder / "tmp", project.folder / "pid"
    temporary.mkdir()
    tvmc = script(project.folder, f"mktemp\nsleep 600 &\necho $! > '{note}.new'\nmv '{note}.new' '{note}'\nwait")
    words = ["run", project.model, "--calib", project.calib, "-o", project.build, "--tvmc", tvmc]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-m", "graphfix", *words], env=environment, stderr=subprocess.PIPE) as run:
        eventually(note.exists)
        run.send_signal(number)
        assert b"Traceback" not in run.communicate()[1]
    assert run.returncode == status
    eventually(lambda: is_gone(note.read_text().strip()))
    if number == signal.SIGKILL:
        assert list(temporary.iterdir()) and list(project.build.glob(".*"))
        monkeypatch.setattr("tempfile.tempdir", str(temporary))
        assert project.run()[0] == 0
    else:
        assert project.files() == before
    assert (list(project.build.glob(".*")), list(temporary.glob(".graphfix*"))) == ([], [])
