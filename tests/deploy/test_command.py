"""`graphfix deploy`, and the folder that it writes."""

import itertools
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.builds import build
from support.commands import graphfix
from support.graphs import Net
from support.killed_runs import is_killed_at
from support.project import files_in

from graphfix.deploy.folder import INDEX, write_project
from graphfix.errors import GraphfixError

RELEASED = Path(__file__).resolve().parents[1] / "promises" / "059acab" / "build"
TEXTS = ['"); abort(); //', "a\\", "??/\n#error", "*/ %s %n", "名前 \x017", "${X} {{ 7 }}"]


def test_a_build_of_the_first_release(runtime, tmp_path):
    result = graphfix("deploy", RELEASED, "-o", tmp_path / "library", "--name", "old", "--force")
    assert (result.status, "gf_old.h" in result.out, "desktop runner ONLY" in result.out) == (0, True, True)
    assert [path.name for path in (tmp_path / "library" / "include").iterdir()] == ["gf_old.h"]
    found = runtime.open(tmp_path / "library").run(dict(np.load(RELEASED / "sample_input.npz"))).outputs()
    for name, values in np.load(RELEASED / "expected_output.npz").items():
        np.testing.assert_allclose(found[name], values, atol=1e-6)


def test_names_stay_text(runtime, tmp_path):
    net = Net()
    model = net.model(net.Softmax(net.conv(net.input(1, 3, 4, 4, name=TEXTS[0]), 6)))
    model.graph.node[-1].name = model.graph.node[-1].output[0] = model.graph.output[0].name = "".join(TEXTS)
    onnx.helper.set_model_props(model, {"names": json.dumps(TEXTS)})
    onnx.save(model, path := tmp_path / '3 "é"; $(x).onnx')
    built = build(model, tmp_path, path=path)
    assert "gf_3_e_x.h" in graphfix("deploy", built.folder, "-o", tmp_path / "library").out
    library = runtime.open(tmp_path / "library")
    assert list(library.run(built.samples[0]).outputs()) == ["".join(TEXTS)]
    assert [library.class_name(index).decode() for index in range(6)] == TEXTS


@pytest.mark.parametrize(
    ("spoil", "flags", "words"),
    [
        (lambda build: (build / "manifest.json").unlink(), [], "not a graphfix build"),
        (lambda build: (build / "npu.tflite").write_bytes(b"TFL3"), [], "npu.tflite"),
        (lambda build: (build / "sample_input.npz").unlink(), [], "sample_input.npz"),
        (lambda build: (build / "npu.tar").write_bytes(b"tar"), [], "npu.tar is damaged"),
        (lambda build: None, ["--name", "a-b"], "--name takes"),
        (lambda build: None, ["--decoder", "mine:decode"], "cannot have the decoder 'mine:decode'"),
        (lambda build: None, ["--decoder", "heatmaps"], "do not bear out the decoder heatmaps"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(spoil, flags, words, tmp_path):
    spoil(folder := Path(shutil.copytree(RELEASED, tmp_path / "build")))
    result = graphfix("deploy", folder, "-o", tmp_path / "library", "--force", *flags)
    assert (result.status, words in result.err, "Traceback" in result.err) == (2, True, False), result.err
    assert [path.name for path in tmp_path.iterdir()] == ["build"]


def test_a_jetson_build_is_refused(tmp_path):
    net = Net()
    built = build(net.model(net.conv(net.input(1, 3, 4, 4), 6)), tmp_path, target="jetson-tx2")
    assert "is built for jetson-tx2" in graphfix("deploy", built.folder, "-o", tmp_path / "library").err


FIRST = {"CMakeLists.txt": b"1", "a.gfm": b"1", "include/a.h": b"1"}
SECOND = {"CMakeLists.txt": b"2", "b.gfm": b"2", "include/b.h": b"2"}


@pytest.fixture
def earlier(tmp_path):
    write_project(tmp_path, lambda: FIRST)
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "mine").write_bytes(b"mine")
    return tmp_path


def test_deploying_again_replaces_the_project_and_keeps_the_rest(earlier):
    write_project(earlier, lambda: SECOND)
    assert {name: each for name, each in files_in(earlier).items() if name != INDEX} == SECOND | {"build/mine": b"mine"}


@pytest.mark.parametrize("name", ["CMakeLists.txt", "include/mine.h", "b.gfm", INDEX])
def test_what_a_user_changed_or_added_is_never_lost(name, earlier):
    (earlier / name).write_bytes(b"mine")
    before = files_in(earlier)
    with pytest.raises(GraphfixError, match=name):
        write_project(earlier, lambda: SECOND)
    assert files_in(earlier) == before


def test_an_interrupted_replacement_is_undone(earlier, monkeypatch):
    before, rename = files_in(earlier), Path.rename

    def interrupted(source, target):
        if target == earlier / "b.gfm":
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_project(earlier, lambda: SECOND)
    assert files_in(earlier) == before


@pytest.mark.parametrize("exists", ["empty", "with a project"])
def test_a_deploy_that_was_killed_at_any_step_can_be_run_again(exists, tmp_path):
    for step in itertools.count():
        (folder := tmp_path / str(step)).mkdir()
        if exists == "with a project":
            write_project(folder, lambda: FIRST)
            (folder / "mine").write_bytes(b"mine")
        if not is_killed_at(step, folder, partial(write_project, folder, lambda: SECOND)):
            break
        write_project(folder, lambda: SECOND)
        assert {name: each for name, each in files_in(folder).items() if name not in (INDEX, "mine")} == SECOND
        assert (folder / "mine").exists() == (exists == "with a project")
    assert step > 8


def test_another_folder_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    assert "not an empty folder" in graphfix("deploy", RELEASED, "-o", tmp_path, "--force").err
