import functools
import platform
import shutil
from pathlib import Path

import pytest
from support.c_library import STRICT, call
from support.sshd import own_sshd, wait_until, working_in

from graphfix.board import program
from graphfix.deploy.project import deploy


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with own_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def there(sshd, tmp_path):
    """The board's folder. Every test must leave it empty, with nothing running."""
    (folder := tmp_path / "it's $(touch there)").mkdir()
    yield folder
    wait_until(lambda: not working_in(folder) and not sshd.descendants())
    assert list(folder.iterdir()) == [] and not (sshd.folder / "there").exists()


@pytest.fixture(scope="session")
def emulator():
    if not all(map(shutil.which, ("aarch64-linux-gnu-g++", "qemu-aarch64", "cmake"))):
        pytest.skip("needs cmake, aarch64-linux-gnu-g++ and qemu-aarch64")
    return f"{shutil.which('qemu-aarch64')} -L /usr/aarch64-linux-gnu"


@pytest.fixture(scope="session")
def quick_maker(runtime, tmp_path_factory):
    """As `make_program` for this computer and the desktop runner, from parts that are compiled once."""
    objects, sources = tmp_path_factory.mktemp("objects"), Path(program.__file__).with_name("sources")

    @functools.cache
    def make(build, decoding):
        deploy(build, project := tmp_path_factory.mktemp("program") / "library", "model", decoding)
        flags = [*STRICT.split(), '-DMODEL_HEADER="gf_model.h"']
        flags += [f"-I{project / part}" for part in ("include", "runtime", "examples")]
        if not any(objects.iterdir()):
            call(
                "cc",
                "-c",
                *flags,
                *(project / "examples" / f"{name}.c" for name in ("results", "support")),
                cwd=objects,
            )
            call("c++", "-std=c++17", "-c", *flags, *sources.glob("*.cpp"), cwd=objects)
        own = project / "model" / "definition.cpp", *project.glob(f"model/*{platform.machine()}.o")
        linked = *own, *objects.iterdir(), runtime.archive, "-pthread", "-o", project / "gf_board"
        call("c++", "-std=c++17", "-ffp-contract=off", *flags, *linked)
        return {name: (project / name).read_bytes() for name in ("gf_board", "model.gfm")}, []

    return lambda build, options: make(build, options.deploying)


@pytest.fixture
def desktop(quick_maker, monkeypatch):
    """The flags for a board that is this computer."""
    monkeypatch.setattr("graphfix.driver.board_day.make_program", quick_maker)
    return ["--no-npu", "--host", "native", "--frames", 2]
