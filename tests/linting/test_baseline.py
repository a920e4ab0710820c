import json
from pathlib import Path

import pytest
from support.commands import graphfix, kernel_4, relu, saved, softmax

BASELINE = Path("baseline.json")


def lint(*words):
    return graphfix("lint", *words, "--baseline", BASELINE)


def accepted():
    return [(entry["file"], entry["node"]) for entry in json.loads(BASELINE.read_text("utf-8"))["findings"]]


def test_only_new_findings_fail():
    path = saved(Path("model.onnx"), softmax)
    assert lint(path, "--update-baseline").status == 0
    assert (lint(path).status, lint(path).out) == (0, "No findings in 1 file; 1 more in the baseline\n")
    saved(path, softmax, softmax)
    result = lint(path, "--format", "json")
    assert (result.status, [finding["node"] for finding in result.json]) == (1, ["Softmax_3"])
    assert lint(saved(Path("other.onnx"), softmax)).status == 1


def test_a_finding_that_became_graver_is_new():
    path = saved(Path("model.onnx"), kernel_4)
    lint(path, "--update-baseline")
    assert lint(path, "--skip", "lower-conv").status == 1


def test_it_holds_from_any_folder_and_as_editors_save_it(tmp_path, monkeypatch):
    lint(saved(Path("nets/모델.onnx"), softmax), "--update-baseline")
    BASELINE.write_text(BASELINE.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    monkeypatch.chdir("nets")
    for name in ("./모델.onnx", tmp_path / "nets/모델.onnx"):
        assert graphfix("lint", name, "--baseline", "../baseline.json").status == 0


def test_updating_drops_what_is_mended_and_keeps_other_files():
    first, second = saved(Path("a.onnx"), softmax), saved(Path("b.onnx"), softmax)
    lint(first, second, "--update-baseline")
    assert accepted() == [("a.onnx", "Softmax_1"), ("b.onnx", "Softmax_1")]
    assert lint(saved(first, relu), "missing.onnx", "--update-baseline").status == 2
    assert len(accepted()) == 2
    lint(first, "--update-baseline")
    assert accepted() == [("b.onnx", "Softmax_1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<<<<<<< HEAD", "not JSON"),
        ("[]", "not a baseline"),
        ('{"version": 2, "entries": {}}', "has version 2"),
        ('{"version": 1, "findings": [{"file": 3}]}', "finding 1 needs"),
    ],
)
def test_another_file_is_refused_and_kept(content, message):
    BASELINE.write_text(content)
    result = lint(saved(Path("model.onnx"), softmax), "--update-baseline")
    assert (result.status, BASELINE.read_text()) == (2, content)
    assert message in result.err


def test_a_missing_baseline_is_not_an_empty_one():
    assert "make it with --update-baseline" in lint(saved(Path("model.onnx"), relu)).err
