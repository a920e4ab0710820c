"""The runtime's frame code alone, on noise in every format, matrix and range."""

import platform
import shutil
from pathlib import Path

import pytest
from support.c_library import STRICT, call

import graphfix

PROGRAM = Path(__file__).with_name("programs") / "frame_bytes.cpp"
RUNTIME = Path(graphfix.__file__).parent / "deploy" / "runtime"


def compiled(program, compiler, *flags):
    sources = PROGRAM, RUNTIME / "frame.cpp", RUNTIME / "resize.cpp"
    call(compiler, "-std=c++17", "-ffp-contract=off", *STRICT.split(), *flags, f"-I{RUNTIME}", *sources, "-o", program)
    return program


def run_here(folder, *flags):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    vectors = ["-mavx2", "-mfma"] if platform.machine() == "x86_64" else []
    return call(compiled(folder / "program", "c++", *vectors, *flags)).splitlines()


@pytest.fixture(scope="module")
def checksums(tmp_path_factory):
    lines = run_here(tmp_path_factory.mktemp("frame_bytes"), "-O3")
    assert len({line.split()[-1] for line in lines}) > len(lines) / 3  # Some regions show only padding.
    return lines


def test_clean_under_the_sanitizers(checksums, tmp_path):
    flags = "-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
    assert run_here(tmp_path, *flags) == checksums


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs aarch64-linux-gnu-g++ and qemu-aarch64",
)
def test_aarch64_gives_the_same_bytes(checksums, tmp_path):
    program = compiled(tmp_path / "program", "aarch64-linux-gnu-g++", "-O3")
    assert call("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program).splitlines() == checksums
