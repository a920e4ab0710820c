import shlex
from pathlib import Path

import pytest
from support.builds import save_samples
from support.commands import graphfix, kernel_4, saved, silu
from support.graphs import Net, random_feeds

import graphfix as gf
from graphfix.cli import make_parser

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize("command", make_parser()[1])
def test_help_has_an_example_that_parses(command):
    result = graphfix(command, "--help")
    example = shlex.split(make_parser()[1][command].epilog.partition(":")[2].strip().splitlines()[0])
    assert result.status == 0
    assert "\nexample" in result.out
    assert example[:2] == ["graphfix", command]
    make_parser()[0].parse_args(example[1:])


def test_rule_explains_by_code_or_name():
    text = graphfix("rule", "EN202").out
    assert text == graphfix("rule", "conv-kernel").out
    assert "1, 2, 3, 5, 7 or 9" in text
    assert "lower-conv" in text
    assert "GF201" in graphfix("rule").out
    assert graphfix("rule", "EN999").status == 2


def test_passes_lists_the_order_that_the_flags_give():
    lines = graphfix("passes", "--passes", "lower-conv,fold-pad,fold-affine", "--skip", "fold-pad").out.splitlines()
    assert [line.split()[:2] for line in lines if line.split()[0] != "-"] == [["1", "lower-conv"], ["2", "fold-affine"]]
    assert "Option: `multiple: int" in graphfix("passes", "align-channels").out


def test_rewrite_writes_a_float_model_that_lint_accepts():
    path = saved(Path("model.onnx"), silu, kernel_4)
    calib = save_samples(Path("calib.npz"), random_feeds(gf.load(path), 6))
    result = graphfix("rewrite", path, "--calib", calib)
    assert result.status == 0
    assert "silu-to-leaky-relu x1: approximate, agreement 0.9" in result.out
    assert "QuantizeLinear" not in gf.testing.op_types("model.rewritten.onnx")
    assert gf.lint("model.rewritten.onnx") == []
    assert graphfix("rewrite", path, "--calib", calib, "-o", calib).status == 2


def test_rewrite_warns_only_when_it_needed_data():
    path = saved(Path("model.onnx"), silu, kernel_4)
    assert "generated" in graphfix("rewrite", path, "--calib-count", 4).err
    assert "generated" not in graphfix("rewrite", path, "--skip", "silu-to-leaky-relu,equalize-channels").err
    gf.testing.assert_same_outputs(path, "model.rewritten.onnx")


def test_dump_after_saves_each_step():
    path = saved(Path("model.onnx"), Net.batch_norm, kernel_4)
    graphfix("rewrite", path, "-o", "out.onnx", "--passes", "fold-pad,fold-affine,lower-conv", "--dump-after", "all")
    first, second = sorted(Path().glob("out_after_*"))
    assert (first.name, second.name) == ("out_after_02_fold-affine.onnx", "out_after_03_lower-conv.onnx")
    assert ({finding.fix for finding in gf.lint(first)}, gf.lint(second)) == ({"lower-conv"}, [])
    assert "does not run" in graphfix("rewrite", path, "--dump-after", "static-gates").err


@pytest.mark.parametrize("name", ["out.png", "out.npy"])
def test_arrays_are_not_saved_under_another_type_of_name(name, demo_build, tmp_path):
    for words in (["infer", demo_build], ["compare", demo_build, demo_build / "npu_expected.npz"]):
        result = graphfix(*words, "-o", tmp_path / name)
        assert (result.status, "takes an .npz file" in result.err, (tmp_path / name).exists()) == (2, True, False)
