import numpy as np
import pytest
from support.builds import build

import graphfix
from graphfix.data.images import find_files, read_image
from graphfix.deploy.project import deploy
from graphfix.deploy.stored_build import DeployOptions


@pytest.fixture(scope="session")
def run_model(runtime):
    return runtime.archive.with_name("run_model")


@pytest.fixture(scope="session")
def pictures(models):
    return [read_image(path) for path in find_files(models / "shapes" / "val")[:6]]


class Deployed:
    def __init__(self, runtime, folder, model, decoding, force=False, **options):
        self.built = build(model, folder, **options)
        self.project = folder / "library"
        chosen = DeployOptions(graphfix.EvalOptions(**decoding), force=force)
        self.notes = deploy(self.built.folder, self.project, options=chosen).notes
        self.model, self.python = runtime.open(self.project), graphfix.open_build(self.built.folder)

    def assert_same_outputs(self, feeds=None, tolerance=1e-5):
        feeds = feeds or self.built.samples[0]
        found, expected = self.model.run(feeds).outputs(), self.python.run(feeds)
        assert list(found) == list(expected)
        for name, values in expected.items():
            assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype), name
            floor = tolerance * np.abs(np.nan_to_num(1.0 * values, posinf=0, neginf=0)).max(initial=1)
            np.testing.assert_allclose(1.0 * found[name], 1.0 * values, tolerance, floor, err_msg=name)
        return found


@pytest.fixture
def deployed(runtime, tmp_path):
    """Builds a model, deploys it, and opens the library."""
    return lambda model, decoding=(), **options: Deployed(runtime, tmp_path, model, dict(decoding), **options)
