from pathlib import Path

import pytest
from support.commands import graphfix, saved, silu, softmax

from graphfix.cli import make_parser, option_flags
from graphfix.cli.defaults import parse_with_settings

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SETTINGS = Path("graphfix.toml")
STRICT = '# 설정\n[lint]\nfail-on = "warning"\n'


def parsed(*words):
    return parse_with_settings(*make_parser(), words)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("graphfix.toml", STRICT.encode()),
        ("graphfix.toml", STRICT.encode("utf-8-sig")),
        ("graphfix.toml", STRICT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("graphfix.toml", b"fail_on='warning'"),
        ("graphfix.toml", b'version = 1\nlint.fail-on = "warning"'),
        ("graphfix.toml", b'\t"lint" = { "fail-on" = "warning" }  # strict'),
        ("graphfix.toml", b'fail-on = "never"\n' + STRICT.encode()),
        ("graphfix.toml", b'[tool.graphfix]\nfail-on = "warning"'),
        ("pyproject.toml", b'[project]\nname = "x"\n[tool.graphfix.lint]\nfail-on = "warning"'),
        ("pyproject.toml", b'\xef\xbb\xbf[tool]\r\ngraphfix.fail-on = "warning"\r\n'),
    ],
)
def test_toml_as_people_save_it(name, content):
    Path(name).write_bytes(content)
    assert parsed("lint", "m.onnx").fail_on == "warning"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (STRICT.encode("utf-16"), "save it again as UTF-8"),
        (STRICT.encode("cp949"), "save it again as UTF-8"),
        ("target = “ethos-n78”".encode(), "line 1"),
        (rb'calib = "C:\Users\me"', "not valid TOML"),
        (b'targte = "ethos-n78"', "unknown key 'targte'; did you mean 'target'?"),
        (b'Target = "ethos-n78"', "did you mean 'target'?"),
        (b"[lint]\nignor = []", "unknown key 'ignor' in [lint]; did you mean 'ignore'?"),
        (b"[run]\nignore = []", "`graphfix run` has no such flag"),
        (b"[lnit]", "did you mean 'lint'?"),
        (b"[graphfix]\ntops = 4", "no heading"),
        (b"ple-ratio = 2\nple_ratio = 4", "the same key"),
        (b'tops = "many"', "tops: 'many' is not a whole number"),
        (b'silu = "relu"', "not one of auto, fit, fine, clip, plain, keep"),
        (b'bgr = "false"', "without quotes"),
        (b"tops = true", "takes a value"),
        (b'output = "out"', "put it in a table"),
        (b"version = 2", "version 2"),
    ],
)
def test_a_mistake_is_named_by_any_command(content, message):
    SETTINGS.write_bytes(content)
    result = graphfix("targets")
    assert result.status == 2
    assert "graphfix.toml" in result.err
    assert message in result.err


def test_settings_give_the_same_options_as_flags():
    flags = "--driver 25.03 --tops 4 --sram 1M --cut a,b --mean .5 .25 1 --scale 1/255 --bgr --input-shape x=1,3,8,8"
    passes = ["--passes", "default,lower-conv(kernel_sizes=[1, 3])"]
    expected = option_flags.options_from(parsed("run", "m.onnx", *flags.split(), *passes))
    SETTINGS.write_text(
        'driver = 25.03\ntops = 4\nsram = "1M"\ncut = ["a", "b"]\nmean = [0.5, 0.25, 1]\nscale = "1/255"\nbgr = true\n'
        'input-shape.x = [1, 3, 8, 8]\npasses = ["default", "lower-conv(kernel_sizes=[1, 3])"]'
    )
    assert option_flags.options_from(parsed("run", "m.onnx")) == expected
    assert parsed("lint", "m.onnx").driver == parsed("rewrite", "m.onnx").driver == "25.03"


def test_flags_win():
    SETTINGS.write_text('tops = 4\nfix = true\nskip = ["fold-pad"]\nignore = ["EN101"]\nformat = "json"')
    args = parsed("lint", "m.onnx", "--tops", "8", "--no-fix", "--skip", "lower-conv", "--format", "text")
    assert (args.tops, args.fix, args.skip, args.format, args.ignore) == (8, False, ["lower-conv"], "text", ["EN101"])
    path = saved(Path("m.onnx"), softmax)
    assert [graphfix("lint", path, "--no-fix", *flags).status for flags in ([], ["--select", "EN101"])] == [0, 1]


def test_nodes_are_suppressed_by_a_table():
    SETTINGS.write_text('[lint.suppress]\nEN101 = ["Softmax_1", "Mul_*"]')
    findings = graphfix("lint", saved(Path("m.onnx"), softmax, silu, softmax), "--format", "json").json
    assert [finding["node"] for finding in findings] == ["Softmax_6"]


def test_the_nearest_file_is_used_and_paths_start_from_it(tmp_path, monkeypatch):
    SETTINGS.write_text('tops = 2\ncalib = "images"\n[run]\noutput = "out"')
    Path("pyproject.toml").write_text("[tool.graphfix]\ntops = 1")
    Path("inner").mkdir()
    Path("inner/pyproject.toml").write_text("[tool.ruff]")
    monkeypatch.chdir("inner")
    args = parsed("run", "m.onnx")
    assert (args.tops, Path(args.calib), Path(args.output)) == (2, tmp_path / "images", tmp_path / "out")
    assert parsed("run", "m.onnx", "--config", "../pyproject.toml").tops == 1
    assert parsed("run", "m.onnx", "--no-config").tops is None
    assert "no [tool.graphfix]" in graphfix("targets", "--config", "pyproject.toml").err


def test_a_shared_key_takes_the_same_values_in_every_command():
    from graphfix.cli.defaults import _ONLY_IN_TABLES, _flags

    meanings = {}
    for parser in make_parser()[1].values():
        for name, action in _flags(parser).items():
            meanings.setdefault(name, set()).add((action.nargs == 0, tuple(action.choices or ())))
    assert {name for name, kinds in meanings.items() if len(kinds) > 1} <= set(_ONLY_IN_TABLES)
