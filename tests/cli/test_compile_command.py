import json
import shlex
import shutil
from pathlib import Path

from support.builds import save_samples
from support.fake_tvmc import NPU_FUNCTION, compiling_to, script
from support.graphs import random_feeds
from support.project import files_in, tiny_classifier


def test_the_command_in_a_failure_finishes_the_build(project):
    project.run()
    message = project.compile_failure("--tvmc", script(project.folder, "exit 1"), "--silu", "clip")
    kept = (project.build / "uncompiled" / "npu.tflite").read_bytes()
    compiling_to(project.folder, NPU_FUNCTION)
    assert project.command(*shlex.split(message.rpartition("again: graphfix ")[2]))[0] == 0
    assert (project.build / "npu.tflite").read_bytes() == kept
    assert "npu.tar" in json.loads((project.build / "manifest.json").read_text())["files"]
    assert not (project.build / "uncompiled").exists()


def test_the_reports_say_when_a_stage_is_compiled(project):
    save_samples(project.calib, random_feeds(tiny_classifier(), 16))
    _, out, _ = project.run()
    page = (project.build / "report.html").read_text()
    assert "not compiled for the NPU" in page and "0 of 1" in page and 'class="verdict ok"' not in page
    assert "graphfix compile" in " ".join(out.split())
    assert project.command("compile", project.build, "--tvmc", compiling_to(project.folder, NPU_FUNCTION))[0] == 0
    page, report = ((project.build / name).read_text() for name in ("report.html", "report.json"))
    assert "not compiled" not in page and "1 of 1" in page and 'class="verdict ok"' in page
    assert json.loads(report)["compiles"][0]["status"] == "compiled"
    assert "graphfix board" in json.loads(report)["suggestions"][-1]


def test_a_build_is_compiled_for_the_boards_cpu(project):
    assert "for a board's rtvm, build with --host aarch64" in project.run()[1]
    command = "compile", project.build, "--tvmc", compiling_to(project.folder, NPU_FUNCTION)
    for flags in (["--host", "aarch64"], []):  # The build remembers it.
        assert "for aarch64" in project.command(*command, *flags)[1]
        assert "--target-llvm-mtriple aarch64" in (project.folder / "arguments.txt").read_text()


def test_a_compile_that_fails_or_has_no_compiler_changes_nothing(project):
    project.run()
    before = files_in(project.build)
    for flags, words in [(["--tvmc", script(project.folder, "exit 3")], "exit code 3"), ([], "no --tvmc")]:
        code, _, err = project.command("compile", project.build, *flags)
        assert (code, words in err, files_in(project.build)) == (2, True, before)


def test_a_build_of_the_first_release_compiles(project):
    shutil.copytree(Path(__file__).parents[1] / "promises" / "059acab" / "build", project.build)
    assert project.command("compile", project.build, "--tvmc", compiling_to(project.folder, NPU_FUNCTION))[0] == 0
    assert project.command("infer", project.build)[0] == 0
    assert (project.build / "npu.tar").is_file()
