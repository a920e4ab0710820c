import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

import graphfix  # Before any test imports onnxruntime, whose telemetry it turns off.

pytest.register_assert_rewrite("support")

# Only tests marked ethos_n may use the real compiler, and they ask for it through the fixture.
_TVMC = os.environ.pop("GRAPHFIX_TVMC", None) or os.environ.get("GRAPHFIX_TEST_TVMC")
if _TVMC:
    os.environ["GRAPHFIX_TEST_TVMC"] = _TVMC  # Parallel workers inherit this one.
os.environ.pop("GRAPHFIX_SDK", None)
_SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=24, help="how many random networks the property tests try")
    parser.addoption("--zoo", action="store_true", help="also run the slow tests on the real models in ../shared")


def pytest_runtest_setup(item):
    if item.get_closest_marker("zoo") and not item.config.getoption("--zoo"):
        pytest.skip("slow; run with --zoo")
    if item.get_closest_marker("torch"):
        pytest.importorskip("torch", reason="needs the extra `train`")


@pytest.fixture(scope="session")
def shared():
    if not _SHARED.is_dir():
        pytest.skip("needs ../shared")
    return _SHARED


@pytest.fixture(scope="session")
def tvmc():
    if not _TVMC:
        pytest.skip("needs GRAPHFIX_TVMC to name a tvmc with the Ethos-N codegen")
    return _TVMC


@pytest.fixture(scope="session")
def sdk_of():
    """Gives the folder of Arm's Support Library of a release, or skips the test."""
    from support.arm import sdk_variable

    def sdk(release):
        if not (folder := os.environ.get(sdk_variable(release))):
            pytest.skip(f"needs {sdk_variable(release)} to name Arm's Support Library of driver stack {release}")
        return Path(folder)

    return sdk


@pytest.fixture(scope="session")
def driver_for(sdk_of, tmp_path_factory):
    from support.arm import Driver

    return functools.cache(lambda release: Driver.build(release, sdk_of(release), tmp_path_factory.mktemp("client")))


@pytest.fixture(scope="session")
def models():
    return Path(__file__).resolve().parents[1] / "models"


@pytest.fixture(scope="session")
def demo_build(models, tmp_path_factory):
    """The demo detector, built once. Read-only: copy it before changing anything."""
    folder = tmp_path_factory.mktemp("demo") / "build"
    graphfix.compile(models / "shapes_detector.onnx", folder, calib=models / "shapes" / "calib")
    return folder


@pytest.fixture(scope="session")
def demo_project(demo_build, tmp_path_factory):
    """Read-only."""
    from graphfix.deploy.project import deploy

    if not (shutil.which("cmake") and shutil.which("c++")):
        pytest.skip("needs cmake and a C++ compiler")
    deploy(demo_build, folder := tmp_path_factory.mktemp("deployed") / "library", "demo")
    return folder


@pytest.fixture(scope="session")
def runtime(demo_project, tmp_path_factory):
    from support.c_library import Runtime

    return Runtime.build(demo_project, tmp_path_factory.mktemp("runtime"))


@pytest.fixture(scope="session")
def task_of_its_own(tmp_path_factory):
    """Gives the small trained model of a name, with its labelled scenes and its build. Read-only."""
    from support.task_models import TaskModel

    return functools.cache(lambda name: TaskModel(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session", autouse=True)
def not_the_users_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def phase_cache(tmp_path_factory, monkeypatch):
    """Each test's own, since a key does not show what a test has patched."""
    with tempfile.TemporaryDirectory(dir=tmp_path_factory.getbasetemp()) as folder:
        monkeypatch.setattr("graphfix.data.cache.cache_folder", lambda: Path(folder, "phases"))
        yield Path(folder, "phases")


@pytest.fixture
def project(tmp_path):
    from support.project import Project

    return Project(tmp_path)


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """As the command line has it. With more, parallel workers stall each other."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def eager_widening(monkeypatch):
    """Pieces wherever a plan allows them. Small nets are fitted so well that a build would give them none."""
    monkeypatch.setattr("graphfix.passes.activations.fitter._GOOD_ENOUGH", 0)
