"""A full disk is named, with the variable that moves its folder."""

import errno
import os
import shutil
import tempfile
from types import SimpleNamespace

import pytest
from support.direct_forms import fake_sdk
from support.fake_tvmc import script

NO_ROOM = f"echo 'cc1plus: {os.strerror(errno.ENOSPC)}' >&2; echo 'compilation terminated.' >&2; exit 1"


@pytest.fixture
def fill(tmp_path, monkeypatch):
    """Makes the temporary folder or the cache look full."""
    for name in ("temporary", "cache"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def make_full(name):
        usage = {True: SimpleNamespace(free=0), False: SimpleNamespace(free=2**30)}
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage[path.is_relative_to(tmp_path / name)])

    return make_full


@pytest.mark.parametrize("failure", [NO_ROOM, "exit 1"])
@pytest.mark.parametrize(("name", "variable"), [("temporary", "TMPDIR"), ("cache", "XDG_CACHE_HOME")])
def test_when_a_compiler_fails(name, variable, failure, fill, project, tmp_path, monkeypatch):
    fill(name)
    monkeypatch.setenv("CXX", script(tmp_path, failure, "c++"))
    error = project.failure("--sdk", fake_sdk(tmp_path / "sdk"))
    assert "is full" in error and variable in error and "for the board" not in error


def test_when_arrays_are_unpacked(fill, project, monkeypatch):
    def copy(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(shutil, "copyfileobj", copy)
    assert "set TMPDIR" in project.failure()
