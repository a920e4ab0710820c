"""Which compiler is taken for which CPU."""

import pytest

from graphfix.backends.cpu import hosts
from graphfix.backends.ethos_n.tvmc import tvmc_arguments

YOCTO = "aarch64-poky-linux-g++ -mcpu=cortex-a76 --sysroot=/sdk/board"


@pytest.mark.parametrize(
    ("machine", "given", "native", "board"),
    [
        ("x86_64", "", "c++", "aarch64-linux-gnu-g++"),
        ("x86_64", "clang++ -w", "clang++ -w", "aarch64-linux-gnu-g++"),
        ("x86_64", YOCTO, "c++", YOCTO),
        ("x86_64", f"ccache {YOCTO}", "c++", f"ccache {YOCTO}"),
        ("x86_64", "clang++ --target=aarch64-linux-gnu", "c++", "clang++ --target=aarch64-linux-gnu"),
        ("aarch64", YOCTO, "c++", YOCTO),
        ("aarch64", "aarch64-linux-gnu-g++-12", "aarch64-linux-gnu-g++-12", "aarch64-linux-gnu-g++"),
    ],
)
def test_cxx_is_for_the_cpu_that_it_compiles_for(machine, given, native, board, monkeypatch):
    monkeypatch.setenv("CXX", given)
    monkeypatch.setattr(hosts.platform, "machine", lambda: machine)
    monkeypatch.setattr(hosts.shutil, "which", lambda name: f"/{name}")
    assert [" ".join(hosts.cxx_command(host)) for host in ("native", "aarch64")] == [f"/{native}", f"/{board}"]
    assert (bool(hosts.variables_for("native")), hosts.variables_for("aarch64")) == (given == board, {})


def test_tvmc_links_with_the_boards_compiler(monkeypatch):
    monkeypatch.setenv("CXX", YOCTO)
    compiler, flags = tvmc_arguments("a", "b", {}, "aarch64")[-2:]
    assert (compiler, flags) == ("aarch64-poky-linux-g++", f"--cross-compiler-options={YOCTO.partition(' ')[2]}")
