from pathlib import Path

import onnx
import pytest
from support.commands import graphfix, kernel_4, sandwich, saved, silu, softmax
from support.graphs import Net

import graphfix as gf


def test_exact_fixes_go_to_a_new_file_and_converge():
    path = saved(Path("model.v2.onnx"), kernel_4, silu, Net.batch_norm, softmax)
    before, fixed = path.read_bytes(), Path("model.v2.fixed.onnx")
    result = graphfix("lint", path, "--fix", "--format", "json")
    assert (result.status, len(result.json), path.read_bytes()) == (1, 5, before)
    assert [finding.severity for finding in gf.lint(fixed)] == ["warning", "error"]
    gf.testing.assert_same_outputs(path, fixed)
    assert "no exact pass applies" in graphfix("lint", fixed, "--fix", "-o", "again.onnx").err


def test_an_ignored_finding_is_not_fixed():
    graphfix("lint", saved(Path("model.onnx"), kernel_4, Net.batch_norm), "--fix", "--ignore", "EN2")
    assert {finding.fix for finding in gf.lint("model.fixed.onnx")} == {"lower-conv"}


@pytest.mark.parametrize("output", ["model.onnx", "link.onnx", "weights.bin"])
def test_no_input_is_overwritten(output):
    onnx.save(sandwich(kernel_4), "model.onnx", save_as_external_data=True, location="weights.bin")
    Path("link.onnx").symlink_to("model.onnx")
    before = Path(output).read_bytes()
    result = graphfix("lint", "model.onnx", "--fix", "-o", output)
    assert (result.status, Path(output).read_bytes()) == (2, before)
    assert "is an input" in result.err
