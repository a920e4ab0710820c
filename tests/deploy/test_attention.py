"""Attention between two NPU stages is one kernel, however it is spelt, with the same bytes on every processor."""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.attention_forms import block
from support.c_library import STRICT, call
from support.graphs import Net

import graphfix

RUNTIME = Path(graphfix.__file__).with_name("deploy") / "runtime"
PROGRAM = Path(__file__).with_name("programs") / "attention_kernels.cpp"


def compiled(compiler, folder, *flags, dot_products=()):
    folder.mkdir()
    common = compiler, "-std=c++17", "-O2", "-ffp-contract=off", *STRICT.split(), f"-iquote{RUNTIME}", *flags
    call(*common, *dot_products, "-c", RUNTIME / "attention_bytes.cpp", cwd=folder)
    call(*common, PROGRAM, RUNTIME / "attention_shorts.cpp", "attention_bytes.o", "-o", "program", cwd=folder)
    return folder / "program"


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("c++"), reason="needs a C++ compiler on x86-64")
def test_the_kernels_are_right_and_give_the_same_bytes(tmp_path):
    flags = "-mavx2", "-mfma", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    program = compiled("c++", tmp_path / "here", *flags, dot_products=["-mavx512vnni", "-mavx512dq"])
    has_both = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
    *checksums, error = call(program, *["one"] * (not has_both)).split()
    assert 0.49 < float(error) < 0.8  # Rounding to a byte is 0.5 of that.
    if shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64"):
        program, emulator = compiled("aarch64-linux-gnu-g++", tmp_path / "arm", "-static"), "qemu-aarch64"
        checksums += call(emulator, "-cpu", "cortex-a76", program).split()[:-1]
        for flags in (["-march=armv8.3-a", "-mbranch-protection=standard"], ["-mcpu=cortex-a76"]):
            call("aarch64-linux-gnu-g++", "-std=c++17", *flags, "-c", RUNTIME / "attention_bytes.cpp", cwd=tmp_path)
        checksums += call(emulator, "-cpu", "cortex-a53", program, "one").split()[:-1]
    assert len(set(checksums)) == 1


def masked_bias():
    rng = np.random.default_rng(0)
    return 2 * rng.normal(size=(2, 15, 15)) + np.where(rng.random((4, 1, 15, 15)) < 0.3, -100, 0)


FORMS = {
    "by channels": (True, lambda net, x: net.attention(x, key=8)),
    "areas with a bias": (True, lambda net, x: block(net, x, areas=4, bias=masked_bias())),
    "pooled keys": (True, lambda net, x: block(net, x, pooled=True)),
    "softmax over the queries": (False, lambda net, x: block(net, x, axis=2)),
    "weights that are raised": (False, lambda net, x: block(net, x, then=lambda net, each: net.Add(each, 0.01))),
}


@pytest.mark.parametrize("form", FORMS)
def test_attention_is_fused_by_its_structure(form, deployed):
    net, (is_fused, attend) = Net(), FORMS[form]
    early = net.Relu(net.conv(net.input(1, 3, 6, 10), 64, 3))
    late = net.conv(net.Concat(attend(net, net.conv(early, 32, 3)), early, axis=1), 32, 3)
    library = deployed(net.model(late), attention="cpu")
    assert library.built.stages == ["npu", "cpu_1", "npu_1"] and ("Fused" in library.notes) == is_fused
    assert ("onnx::Attention" in (library.project / "model" / "definition.cpp").read_text()) == is_fused
    library.assert_same_outputs(tolerance=0.02)  # A step or two of the last stage, where a float rounds otherwise.


def test_attention_that_graphfix_has_pooled_is_fused_too(deployed):
    net = Net()
    x = block(
        net, net.conv(net.input(1, 3, 8, 12), 32, 3), areas=2, bias=np.random.default_rng(0).normal(size=(48, 48))
    )
    library = deployed(net.model(net.conv(x, 32, 3)), force=True, attention="pooled")  # Pooling ruins pure noise.
    assert library.built.stages == ["npu", "cpu_1", "npu_1"] and "Fused" in library.notes
    library.assert_same_outputs(tolerance=0.02)
