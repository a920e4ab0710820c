"""A build replaces an earlier one whole, and loses nothing else."""

import json
from unittest import mock

import pytest
from support.fake_tvmc import NPU_FUNCTION, compiling_to
from support.project import files_in


def test_files_of_the_earlier_build_go_and_those_of_the_user_stay(project):
    project.run("--tvmc", compiling_to(project.folder, NPU_FUNCTION))
    (project.build / "notes").mkdir()
    (project.build / "notes" / "mine.txt").write_text("keep")
    assert project.run()[0] == 0
    assert not (project.build / "npu.tar").exists()
    assert (project.build / "notes" / "mine.txt").read_text() == "keep"
    assert list(project.folder.glob(".*")) == []


def test_archive_compiled_by_hand_cannot_pass_for_the_new_model(project):
    project.run()
    (project.build / "npu.tar").write_text("by hand")
    project.run("--silu", "clip")
    assert [(path.name, path.read_text()) for path in project.build.glob("npu.tar*")] == [
        ("npu.tar.previous", "by hand")
    ]


@pytest.mark.parametrize(
    ("name", "words"), [("model.onnx", "not from an earlier build"), ("manifest.json", "manifest")]
)
def test_file_of_the_user_in_the_way(name, words, project):
    project.build.mkdir()
    (project.build / name).write_text("{}")
    assert words in project.failure()


def test_input_inside_the_earlier_build(project):
    project.run()
    assert "is an input" in project.failure(model=project.build / "model.onnx")


def test_output_that_is_a_file_or_the_current_folder(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    assert "is a file" in project.failure("-o", project.model)
    assert "current folder" in project.failure("-o", ".")


def test_build_of_a_newer_format_is_not_replaced(project):
    project.run()
    path = project.build / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert "format version 2" in project.failure()


@pytest.mark.parametrize(("trouble", "code"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)])
def test_run_that_stops_while_writing(trouble, code, project):
    project.run()
    before = files_in(project.folder)
    with mock.patch("graphfix.artifact.writer.write_samples", side_effect=trouble):
        assert project.run("--silu", "clip")[0] == code
    assert files_in(project.folder) == before
