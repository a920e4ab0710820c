"""What is not fit to ship is not delivered in silence, and what is says where it came from."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from support.builds import build
from support.commands import graphfix
from support.direct_forms import compiler_of_a_client, fake_sdk
from support.earlier_builds import as_earlier
from support.fake_tvmc import NPU_FUNCTION, compiling_to, compiling_whole, whole_archive
from support.graphs import Net, random_feeds
from support.miscompiled_nets import CASES, FIRST_RELEASE
from support.project import files_in

from graphfix.backends.ethos_n.tvm_module import read_module

pytestmark = [
    pytest.mark.usefixtures("in_scratch_folder"),
    pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler"),
]
STREAMS = {"23.02": (3, 1), "24.10": (7, 0), "25.03": (8, 0)}


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def small(folder, seed=0, count=24, **options):
    net = Net(seed)
    model = net.model(net.conv(net.Relu(net.conv(net.input(1, 3, 8, 8), 16, 3)), 16))
    return build(model, folder, random_feeds(model, count), **options)


def compiled(built, release="23.02"):
    tvmc = compiling_whole(built.graphs()[0], built.folder.parent, STREAMS[release])
    return graphfix("compile", built.folder, "--tvmc", tvmc)


@pytest.mark.parametrize("release", [lambda folder: folder, as_earlier], ids=["now", "earlier"])
def test_a_collapsed_build_is_deployed_only_by_force(release, models, tmp_path):
    flags = ["--calib", models / "shapes" / "calib", "--calib-count", 8, "--silu", "plain", "--scale", 1]
    assert graphfix("run", models / "shapes_detector.onnx", *flags).status == 1
    release(Path("build"))
    refused = graphfix("deploy", "build")
    assert (refused.status, "COLLAPSED" in refused.err, Path("library").exists()) == (2, True, False)
    forced = graphfix("deploy", "build", "--force")
    assert (forced.status, "warning: the build has COLLAPSED" in forced.err) == (0, True)
    result = graphfix("compile", "build", "--tvmc", compiling_to(tmp_path, NPU_FUNCTION))
    assert (result.status, "warning: the build has COLLAPSED" in result.err) == (0, True)
    assert "graphfix deploy" not in Path("build/report.json").read_text("utf-8")
    Path("build/report.json").unlink()
    assert graphfix("deploy", "build").status == 2


def test_only_a_build_that_is_not_ok_draws_a_warning(tmp_path):
    good, unmeasured = small(tmp_path / "good"), small(tmp_path / "few", count=8)
    assert (compiled(good).err, graphfix("deploy", good.folder).err) == ("", "")
    for result in (compiled(unmeasured), graphfix("deploy", unmeasured.folder)):
        assert (result.status, "the build is unmeasured" in result.err) == (0, True)
    degraded = manifest_of(good.folder) | {"status": "degraded"}
    (good.folder / "manifest.json").write_text(json.dumps(degraded))
    assert "lost much accuracy" in graphfix("deploy", good.folder).err


@pytest.fixture
def miscompiled(tmp_path):
    """Gives an earlier build that holds a form as the first release wrote it."""

    def make(name, **options):
        built = build(CASES[name].model(), tmp_path, **options)
        shutil.copyfile(FIRST_RELEASE / f"{name}.tflite", as_earlier(built.folder) / "npu.tflite")
        return built

    return make


@pytest.mark.parametrize("release", STREAMS)
@pytest.mark.parametrize("name", ["move", "concat_across_a_concat"])
def test_a_known_form_is_refused_for_the_driver_that_gets_it_wrong(name, release, miscompiled):
    built = miscompiled(name)
    is_wrong, before = (release == "23.02") == (CASES[name].driver == "23.02"), files_in(built.folder)
    result = compiled(built, release)
    assert (result.status, "can miscompile" in result.err) == (2 * is_wrong, is_wrong), result.err
    if is_wrong:
        assert files_in(built.folder) == before
        whole_archive(built.graphs()[0], built.folder / "npu.tar", STREAMS[release])
    assert graphfix("deploy", built.folder, "--force").status == 2 * is_wrong
    assert graphfix("infer", built.folder).status == 0


def test_with_no_compiled_stage_it_goes_by_the_driver_that_it_was_built_for(miscompiled, tmp_path, monkeypatch):
    assert graphfix("deploy", miscompiled("move").folder).status == 0
    folder = miscompiled("move", driver="25.03").folder
    assert [graphfix("deploy", folder, *flags).status for flags in ([], ["--force"])] == [2, 0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", compiler_of_a_client(tmp_path, "exit 1"))
    assert "can miscompile" in graphfix("compile", folder, "--sdk", fake_sdk(tmp_path / "sdk")).err


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("other", [{"seed": 1}, {"tops": 4}], ids=str)
def test_another_builds_archive_is_refused(other, is_compiled, tmp_path):
    ours, theirs = small(tmp_path / "ours"), small(tmp_path / "theirs", **other)
    for built in [theirs, ours][: 1 + is_compiled]:
        assert compiled(built).status == 0
    shutil.copyfile(theirs.folder / "npu.tar", ours.folder / "npu.tar")
    result = graphfix("deploy", ours.folder)
    assert (result.status, "by its checksum" in result.err, Path("library").exists()) == (2, True, False)


def test_an_earlier_build_knows_its_archive_by_its_bare_network(tmp_path):
    built = small(tmp_path)
    archive = whole_archive(built.graphs()[0], as_earlier(built.folder) / "npu.tar")
    manifest = manifest_of(built.folder)
    manifest["files"] += ["npu.tar", "npu.ethosn"]
    (built.folder / "manifest.json").write_text(json.dumps(manifest))
    for more, status in ((b"", 0), (b"other", 2)):
        (built.folder / "npu.ethosn").write_bytes(read_module(archive, built.graphs()[0]).network_bytes + more)
        assert graphfix("deploy", built.folder).status == status


def test_an_archive_that_was_compiled_by_hand_draws_a_warning(tmp_path):
    built = small(tmp_path)
    whole_archive(built.graphs()[0], built.folder / "npu.tar")
    result = graphfix("deploy", built.folder)
    assert (result.status, "compiled by hand" in result.err) == (0, True)


@pytest.mark.parametrize("command", ["deploy", "compile", "infer", "selftest", "compare"])
def test_no_command_takes_another_builds_stage(command, tmp_path):
    ours, theirs = small(tmp_path / "ours"), small(tmp_path / "theirs", seed=1)
    shutil.copyfile(theirs.folder / "npu.tflite", ours.folder / "npu.tflite")
    more = {"compile": ["--tvmc", compiling_to(tmp_path, NPU_FUNCTION)], "compare": [ours.folder / "npu_expected.npz"]}
    result = graphfix(command, ours.folder, *more.get(command, []))
    assert (result.status, "by its checksum" in result.err) == (2, True)


def test_the_manifest_and_the_library_name_the_release_that_compiled_them(runtime, tmp_path):
    built = small(tmp_path, driver="23.02")
    assert manifest_of(built.folder)["compiled_by"] is None
    compiled(built, "25.03")
    manifest = manifest_of(built.folder)
    assert manifest["compiled_by"] == {"name": "tvmc 0.18.0", "driver": "25.03"}
    assert "driver 25.03, by the rules of 23.02" in (built.folder / "report.html").read_text("utf-8")
    assert "compiled by driver stack 25.03" in graphfix("deploy", built.folder).out
    digest = hashlib.sha256((built.folder / "manifest.json").read_bytes()).hexdigest()
    origin = {"source_sha256": manifest["source"]["sha256"], "build_sha256": digest, "driver": "25.03"}
    assert origin.items() <= json.loads(Path("library/graphfix-library.json").read_bytes()).items()
    library = runtime.open(tmp_path / "library")
    assert list(map(library.text, ("source_sha256", "build_sha256", "driver_release"))) == list(origin.values())
