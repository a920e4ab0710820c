"""A program that follows a release's manual keeps working."""

import json
import shutil
import sys
import types
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path

import onnx
import pytest
from support import surface
from support.builds import build
from support.commands import graphfix, relu, sandwich, silu

import graphfix as gf
from graphfix.config.options import ResolvedOptions

RELEASES = [Path(__file__).with_name(name) for name in ("059acab", "d487a1f")]
each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


def stored(folder, stem):
    return json.loads((folder / f"{stem}.json").read_bytes())


def assert_takes_the_same_calls(before, now):
    positional = [each for each in before if each[1].startswith("POSITIONAL")]
    assert now[: len(positional)] == positional
    assert all(each in now for each in before)
    assert all(default != "required" for name, kind, default in now if [name, kind, default] not in before)


TAKEN_OTHERWISE = {
    # An option that is left open is None, as the changelog says, and resolves to its former default.
    # Attention's is new, and the changelog gives the step.
    ("graphfix:Options", "()"): [
        [name, kind, "'conv'" if (name, default) == ("attention", "'auto'") else default]
        for name, kind, default in surface.parameters(ResolvedOptions.__init__)
    ],
}


@each_release
def test_a_target_takes_each_keyword_that_it_took(folder):
    base = gf.base_target("ethos-u55")
    for name, *_ in stored(folder, "names")["graphfix:Target"]["()"][1:]:
        target = gf.Target(**{"name": "mine", "description": "", "rules": [], name: getattr(base, name)})
        assert getattr(target, name) == getattr(base, name) or name == "compiler_options"
    assert gf.Target(name="", description="", rules=[], compiler="vela", compiler_options={"a": "b"}).backend.settings


@each_release
def test_each_name_keeps_the_members_and_parameters_that_the_manual_showed(folder):
    for path, members in stored(folder, "names").items():
        now = surface.describe(path)
        for member, parameters in members.items():
            assert member in now, path
            if parameters is not None and (path, member) != ("graphfix:Target", "()"):
                assert_takes_the_same_calls(parameters, TAKEN_OTHERWISE.get((path, member), now[member]))


@each_release
def test_what_was_exported_still_is(folder):
    exported = [path for path in stored(folder, "names") if path.partition(":")[0].count(".") < 2]
    assert set(exported) <= set(surface.exported_paths())


@each_release
def test_each_flag_takes_what_it_took(folder):
    flags, earlier = surface.flags(), stored(folder, "flags")
    for key, before in earlier.items():
        command, name = key.split()
        now = flags[command][name]
        assert (now["nargs"], now["repeats"]) == (before["nargs"], before["repeats"]), key
        assert before["required"] or not now["required"], key
        assert now["choices"] is None or set(before["choices"]) <= set(now["choices"]), key
    for command in {key.split()[0] for key in earlier}:
        assert all(f"{command} {name}" in earlier for name, flag in flags[command].items() if flag["required"])


@each_release
def test_targets_rules_and_passes_keep_their_names(folder):
    words = stored(folder, "words")
    assert [gf.base_target(name).name for name in words["targets"]] == words["targets"]
    rules = [line.split()[:2] for line in graphfix("rule").out.splitlines()]
    assert [rule for rule in words["rules"] if rule not in rules] == []
    assert {getattr(gf.passes, kind).name: kind for kind in words["passes"].values()} == words["passes"]


def run_as_module(path, monkeypatch):
    module = types.ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    exec(compile(path.read_text("utf-8"), path, "exec"), vars(module))
    return module


def manual_pages():
    for page in sorted(page for folder in RELEASES for page in (folder / "manual").iterdir()):
        marks = [pytest.mark.torch] if "import torch" in page.read_text("utf-8") else []
        yield pytest.param(page, id=f"{page.parts[-3]}-{page.stem}", marks=marks)


@pytest.mark.parametrize("page", list(manual_pages()))
def test_the_python_in_its_manual_runs(page, tmp_path, monkeypatch, models, request):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(models, "models")
    if "open_build" in page.read_text("utf-8"):
        shutil.copytree(request.getfixturevalue("demo_build"), "build")
    for name, test in vars(run_as_module(page, monkeypatch)).items():
        if name.startswith("test_"):
            test()


@pytest.mark.parametrize(("folder", "status"), list(zip(RELEASES, ("skipped", "compiled"), strict=True)))
def test_its_example_plug_in_builds(folder, status, tmp_path, monkeypatch):
    run_as_module(folder / "plug_in.txt", monkeypatch)
    entry = EntryPoint("acme-lite", "sample:acme_lite", "graphfix.targets")
    monkeypatch.setattr("graphfix.config.plugins.offered", lambda group: [entry] if group == "targets" else [])
    built = build(sandwich(silu), tmp_path, target="acme-lite")
    assert ([step.status for step in built.report.compiles], len(built.tflites())) == ([status], 1)
    assert built.error() < 0.2


def test_built_in_targets_still_tell_their_compiler():
    described = [
        (target.compiler, dict(target.compiler_options), target.deconv_scales, target.float16_opset, target.accelerator)
        for target in map(gf.base_target, ("ethos-n78", "ethos-u65", "jetson-tx2"))
    ]
    assert described == [
        ("tvm-ethos-n", {"variant": "n78", "tops": "8", "ple_ratio": "2"}, "tensor", None, "NPU"),
        ("vela", {"accelerator-config": "ethos-u65-256"}, "channel", None, "NPU"),
        ("trtexec", {}, "tensor", 11, "GPU"),
    ]


def from_scratch(base, **fields):
    return gf.Target(name="mine", description="", rules=base.rules, prepare=base.prepare, passes=base.passes, **fields)


@pytest.mark.parametrize("make", [from_scratch, replace])
def test_a_target_names_its_compiler_and_its_options(make, tmp_path):
    options = {"variant": "n78", "tops": "4"}
    target = make(gf.base_target("ethos-u55"), compiler="tvm-ethos-n", compiler_options=options)
    (step,) = build(sandwich(relu), tmp_path, target=target, host="aarch64").report.compiles
    assert "tvmc compile" in step.command
    assert "--target-ethos-n-tops 4 --target-llvm-mtriple aarch64" in step.command


@pytest.mark.parametrize("make", [from_scratch, replace])
def test_a_target_asks_for_float16(make, tmp_path):
    built = build(sandwich(relu), tmp_path, target=make(gf.base_target("jetson-tx2"), compiler=None, float16_opset=12))
    model = built.onnx("gpu")
    assert (model.opset_import[0].version, model.graph.initializer[0].data_type) == (12, onnx.TensorProto.FLOAT16)
    assert [(step.status, step.command) for step in built.report.compiles] == [("skipped", None)]


def test_tvmc_serves_a_target_that_was_made_without_it(tmp_path):
    with pytest.raises(gf.GraphfixError, match="'no-such-tvmc' does not exist"):
        build(sandwich(relu), tmp_path, target=replace(gf.base_target("ethos-n78"), name="mine"), tvmc="no-such-tvmc")
