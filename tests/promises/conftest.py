"""`059acab/` holds what that commit offered and wrote. Never write it again: later releases must take it as it is."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A copy of that folder, as the working folder."""
    folder = Path(shutil.copytree(Path(__file__).with_name("059acab"), tmp_path / "released"))
    monkeypatch.chdir(folder)
    return folder
