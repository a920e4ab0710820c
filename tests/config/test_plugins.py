import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.builds import build
from support.commands import graphfix, relu, sandwich, saved

import graphfix as gf
from graphfix.artifact.manifest import Manifest
from graphfix.config import plugins

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "graphfix-acme"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has installed the example."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, folder / "source")
    flags = ["--quiet", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    plugins._installed.cache_clear()
    yield
    plugins._installed.cache_clear()


def leaky(slope):
    return lambda net, x: net.LeakyRelu(x, alpha=slope)


def test_the_commands_list_what_it_adds():
    assert "acme-lite        Acme Lite" in graphfix("targets").out
    assert " - leaky-to-relu" in graphfix("passes").out
    assert "at most 512" in graphfix("rule", "AC102", "--target", "acme-lite").out
    assert graphfix("rule", "AC102").status == 2


def test_its_pass_runs_by_name():
    path = saved(Path("model.onnx"), leaky(0.25))
    assert "too steep" in graphfix("rewrite", path, "--passes", "leaky-to-relu").out
    graphfix("rewrite", path, "--passes", "leaky-to-relu(steepest=0.5)")
    assert gf.testing.op_types("model.rewritten.onnx") == ["Conv", "Relu", "Conv"]


def test_its_rules_drive_lint():
    model = sandwich(leaky(0.1), leaky(0.5), lambda net, x: net.conv(x, 528), size=8)
    findings = gf.lint(model, target="acme-lite")
    assert [(f.code, f.severity, f.fix) for f in findings] == [
        ("AC101", "warning", "leaky-to-relu"),
        ("AC101", "error", None),
        ("AC102", "error", None),
    ]
    assert "leaky-to-relu declined: a slope of 0.5" in findings[1].message
    assert gf.lint(model) == []


def test_its_target_builds(tmp_path):
    built = build(sandwich(leaky(0.01), leaky(0.5)), tmp_path, target="acme-lite")
    assert (built.cpu_ops, len(built.tflites())) == (["LeakyRelu"], 2)
    assert built.error() < 0.1
    assert [(step.file, step.status) for step in built.report.compiles] == [
        (f"{n}.acme", "compiled") for n in ("npu", "npu_1")
    ]
    assert (built.folder / "npu.acme").read_bytes()[16:] == built.tflites()[0]
    assert built.manifest["backend"] == {"name": "acme", "settings": {"cores": "2"}}
    assert type(Manifest.read(built.folder).find_backend()).__name__ == "AcmeBackend"


def test_a_broken_plug_in_harms_only_those_who_ask_for_it(tmp_path, monkeypatch):
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[graphfix.passes]\nodd = json:loads\n[graphfix.targets]\ngone = nowhere:x\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    path = saved(Path("model.onnx"), relu)
    assert [graphfix(*words).status for words in (["lint", path], ["passes"], ["targets"])] == [0, 0, 0]
    assert "nowhere:x cannot be loaded" in graphfix("lint", path, "--target", "gone").err
    assert "must be a subclass of graphfix.Pass" in graphfix("lint", path, "--passes", "odd").err
