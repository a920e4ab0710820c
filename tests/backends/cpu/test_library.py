"""These run the installed apache-tvm."""

import shutil

import onnx
import pytest
from support.graphs import Net, random_feeds
from support.heads import nms_rows, top_k_rows

from graphfix.backends.cpu.hosts import AARCH64_COMPILER
from graphfix.backends.cpu.library import compile_cpu_stages

_ELF_AARCH64 = 183


def decoder():
    net = Net()
    boxes, scores = net.split(net.Reshape(net.input(1, 7, 4, 4), [1, 7, 16]), [4, 3])
    return net.model(net.Concat(net.Mul(boxes, 32.0), net.Sigmoid(scores), axis=1), scores)


def head_of(rows):
    net = Net()
    return net.model(rows(net, net.input(1, 400, 4), net.Sigmoid(net.input(1, 400, 3))))


def needs(compiler):
    return pytest.mark.skipif(not shutil.which(compiler), reason=f"needs {compiler}")


@needs("g++")
def test_each_stage_is_compiled_and_checked_or_says_why_not(tmp_path):
    net = Net()
    onnx.save(decoder(), tmp_path / "head.onnx")
    onnx.save(net.model(net.Mystery(net.input(1, 4), domain="acme")), tmp_path / "cpu_1.onnx")
    failed, compiled = compile_cpu_stages(tmp_path, {"cpu_1": None, "head": random_feeds(decoder())[0]}, "native")
    assert (compiled.status, compiled.detail) == ("compiled", "agrees with onnxruntime")
    assert (failed.status, "use cpu_1.onnx" in failed.detail) == ("failed", True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cpu_1.onnx", "head.onnx", "head.so"]


@needs(AARCH64_COMPILER)
def test_library_for_aarch64_is_not_claimed_to_be_checked(tmp_path):
    onnx.save(decoder(), tmp_path / "head.onnx")
    (step,) = compile_cpu_stages(tmp_path, {"head": random_feeds(decoder())[0]}, "aarch64")
    assert (step.status, step.detail) == ("compiled", "for aarch64; not run here")
    assert (tmp_path / "head.so").read_bytes()[18] == _ELF_AARCH64


def test_without_a_compiler_the_step_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (step,) = compile_cpu_stages(tmp_path, {"head": None}, "native")
    assert (step.status, step.detail) == ("skipped", "g++ is not installed")


@needs("g++")
def test_tied_scores_do_not_cost_a_head_its_library_and_nms_does_not_cost_the_others_theirs(tmp_path):
    ranking, suppressing = map(head_of, (top_k_rows, nms_rows))
    onnx.save(ranking, tmp_path / "cpu_1.onnx")
    onnx.save(suppressing, tmp_path / "head.onnx")
    # onnxruntime's sigmoid is flat down here, and TVM's is not.
    tied = {name: values - 30 for name, values in random_feeds(ranking)[0].items()}
    kept, skipped = compile_cpu_stages(tmp_path, {"cpu_1": tied, "head": random_feeds(suppressing)[0]}, "native")
    assert (kept.status, kept.detail) == ("compiled", "agrees with onnxruntime")
    assert (skipped.status, "graphfix deploy" in skipped.detail) == ("skipped", True)
