"""A folder for each release holds what it offered and wrote. Later releases must take those as they are."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def release():
    return "059acab"


@pytest.fixture
def released(release, tmp_path, monkeypatch):
    """A copy of the release's folder, with the models and images that all share, as the working folder."""
    here, folder = Path(__file__).parent, tmp_path / "released"
    shutil.copytree(here / release, folder)
    shutil.copytree(here / "059acab" / "images", folder / "images", dirs_exist_ok=True)
    for model in (here / "059acab").glob("*.onnx"):
        shutil.copy(model, folder)
    monkeypatch.chdir(folder)
    return folder
