import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import graphfix, kernel_4, relu, sandwich, saved, silu, softmax
from support.graphs import Net

import graphfix as gf


def codes(*words):
    return [finding["code"] for finding in graphfix("lint", "--format", "json", *words).json]


@pytest.fixture
def mixed(tmp_path):
    """Has the error EN101, the warning EN101, and the notes EN202 and EN204."""
    return saved(tmp_path / "mixed.onnx", softmax, silu, kernel_4)


@pytest.mark.parametrize(
    ("filling", "statuses"),
    [(softmax, [1, 1, 1, 0]), (silu, [0, 1, 1, 0]), (kernel_4, [0, 0, 1, 0]), (relu, [0, 0, 0, 0])],
)
def test_exit_status(tmp_path, filling, statuses):
    path = saved(tmp_path / "model.onnx", filling)
    levels = [[], *(["--fail-on", level] for level in ("warning", "note", "never"))]
    assert [graphfix("lint", path, "--target", "ethos-n78", *level).status for level in levels] == statuses


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--select", "EN2"], ["EN202", "EN204"]),
        (["--select", "en202, conv-padding"], ["EN202", "EN204"]),
        (["--ignore", "EN101", "--ignore", "EN204"], ["EN202"]),
        (["--select", "EN202", "--ignore", "EN"], ["EN202"]),
        (["--select", "EN202", "--ignore", "conv-kernel"], []),
        (["--select", "ALL", "--ignore", "EN2"], ["EN101", "EN101"]),
        (["--suppress", "EN101=Softmax_1"], ["EN101", "EN202", "EN204"]),
        (["--suppress", "EN202=Softmax_1"], ["EN101", "EN101", "EN202", "EN204"]),
        (["--suppress", "ALL=Conv*", "--suppress", "ALL=Mul*"], ["EN101"]),
    ],
)
def test_choosing_findings(mixed, flags, expected):
    assert codes(mixed, *flags) == expected


def test_a_name_that_looks_like_a_pattern_can_be_suppressed():
    model = sandwich(softmax)
    model.graph.node[1].name = "blocks[0]=a,b"
    gf.save(model, "model.onnx")
    assert codes("model.onnx", "--suppress", "EN101=blocks[0]=a,b") == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--select", "conv-kernal"], "did you mean 'conv-kernel'"),
        (["--ignore", "XY9"], "no rule 'XY9'"),
        (["--suppress", "EN101"], "not RULE=NODE"),
        (["--target", "ethos-n87"], "choose from ethos-n78"),
        (["--skip", "lower-cnov"], "did you mean 'lower-conv'"),
        (["--update-baseline"], "needs --baseline"),
        (["-o", "report.txt"], "redirect the report"),
    ],
)
def test_a_wrong_flag_is_named(mixed, flags, message):
    result = graphfix("lint", mixed, *flags)
    assert result.status == 2
    assert message in result.err


def dynamic():
    net = Net()
    return net.model(net.Relu(net.input(1, 3, "height", "width"))).SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"", "not an ONNX model"),
        (sandwich(relu).SerializeToString()[:999], "cut short"),
        (sandwich(relu).SerializeToString().replace(b"Relu_1", b"Relu\xff1"), "not UTF-8"),
        (dynamic(), "--input-shape input0=1,3,224,224"),
        (None, "No such file"),
    ],
    ids=["lfs", "empty", "cut", "name", "dynamic", "missing"],
)
def test_a_file_that_cannot_be_checked_does_not_hide_the_others(mixed, content, message):
    if content is not None:
        Path("bad.onnx").write_bytes(content)
    result = graphfix("lint", "bad.onnx", mixed, "--fail-on", "never")
    assert result.status == 2
    assert "bad.onnx" in result.err
    assert message in result.err
    assert "1 error, 1 warning, 2 notes in 1 file" in result.out


def test_a_folder_is_searched_but_for_hidden_and_fixed_files(tmp_path):
    for name in ("a.onnx", "deep/모델 b.ONNX", ".venv/c.onnx", "a.fixed.onnx"):
        saved(tmp_path / name, softmax)
    assert [f["file"] for f in graphfix("lint", ".", "a.onnx", "--format", "json").json] == [
        "a.onnx",
        "deep/모델 b.ONNX",
    ]
    Path("empty").mkdir()
    assert "no .onnx file" in graphfix("lint", "empty").err


def test_a_crash_is_not_mistaken_for_findings(mixed, monkeypatch, capsys):
    from graphfix.cli import main

    monkeypatch.setattr("graphfix.driver.lint.diagnose", lambda *_: 1 / 0)
    assert main(["lint", str(mixed)]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("needs_folding", [False, True])
def test_a_real_process_imports_nothing_heavy_and_survives_a_closed_pipe(mixed, models, needs_folding):
    script = "import sys; from graphfix.cli import main; main(); print(*sys.modules, file=sys.stderr)"
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", script, "lint", models / "shapes_detector.onnx" if needs_folding else mixed]
    (only_line,) = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True).stderr.splitlines()
    os.close(writer)
    imported = set(only_line.split())
    assert "graphfix.linting.diagnose" in imported
    assert not imported & {"torch", "tvm", "scipy", "sympy", "networkx", "PIL", "jinja2"}
    assert bool(imported & {"onnxsim", "onnxruntime"}) == needs_folding
