import json
import shlex
from pathlib import Path

import pytest
from support.fake_tvmc import NPU_FUNCTION, compiling_to, script


def test_archive_is_delivered_and_the_part_is_always_named(project):
    code, out, _ = project.run("--tvmc", compiling_to(project.folder, NPU_FUNCTION, "__nop"), "--tops", 4)
    assert (code, "1 Ethos-N function" in out) == (0, True)
    assert "npu.tar" in json.loads((project.build / "manifest.json").read_text())["files"]
    assert (project.folder / "arguments.txt").read_text().split() == shlex.split(
        "NONE compile npu.tflite -o npu.tar --target ethos-n,llvm "
        "--target-ethos-n-variant n78 --target-ethos-n-tops 4 --target-ethos-n-ple_ratio 2"
    )


@pytest.mark.parametrize(
    ("chosen", "command_stream", "found", "warns"),
    [
        ("23.02", (3, 1), "22.11 or 23.02", False),
        ("23.02", (8, 0), "25.03", False),
        ("25.03", (3, 1), "22.11 or 23.02", True),
        ("23.02", (6, 0), "23.08", True),
        ("23.02", None, None, True),
    ],
)
def test_the_driver_in_the_result_is_reported(chosen, command_stream, found, warns, project):
    tvmc = compiling_to(project.folder, NPU_FUNCTION, command_stream=command_stream)
    code, out, _ = project.run("--tvmc", tvmc, "--driver", chosen)
    report = json.loads((project.build / "report.json").read_text())
    assert (code, report["compiles"][0]["driver"]) == (0, found)
    assert f"driver stack {found or 'of an unknown release'}" in " ".join(out.split())
    assert any("graphfix selftest" in warning for warning in report["warnings"]) == warns


def test_aarch64_host_cross_compiles(project):
    assert project.run("--tvmc", compiling_to(project.folder, NPU_FUNCTION), "--host", "aarch64")[0] == 0
    assert "--target-llvm-mtriple aarch64-linux-gnu" in (project.folder / "arguments.txt").read_text()


@pytest.mark.parametrize("spelling", ["{}/my tvmc", "'./my tvmc'", "sh 'my tvmc'"])
def test_command_may_come_from_the_environment_and_be_relative(spelling, project, monkeypatch):
    compiling_to(project.folder, NPU_FUNCTION, name="my tvmc")
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("GRAPHFIX_TVMC", spelling.format(project.folder))
    assert project.run()[0] == 0
    assert (project.build / "npu.tar").is_file()


def test_command_never_reaches_a_shell(project):
    tvmc = script(project.folder, 'echo "$1" >&2; exit 1')
    assert ": $HOME;*; the finished files" in project.compile_failure("--tvmc", f"{tvmc} '$HOME;*'")


def test_without_tvmc_the_step_is_skipped_and_the_printed_command_works(project):
    code, out, _ = project.run()
    assert (code, "did not run" in out, (project.build / "npu.tar").exists()) == (0, True, False)
    (words,) = (shlex.split(line) for line in out.splitlines() if "tvmc compile" in line)
    assert words[:3] == ["TOPHUB_LOCATION=NONE", "tvmc", "compile"]
    assert Path(words[3]).samefile(project.build / "npu.tflite")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("kill -SEGV $$", "tvmc crashed with SIGSEGV"),
        ("exit 139", "tvmc crashed with SIGSEGV"),
        (r"printf 'Traceback\nValueError: no \377 codegen\n' >&2; exit 1", "exit code 1: ValueError: no"),
        (r"printf '  what(): no type\nStack trace:\n  [bt] (0) a\n  [bt] (1) b\n\n' >&2; exit 134", "what(): no type"),
        ("exit 0", "npu.tar is missing"),
        ('echo rubbish > "$4"', "holds no compiled graph"),
    ],
)
def test_failing_tvmc_leaves_the_earlier_build(body, words, project):
    project.run()
    assert words in project.compile_failure("--tvmc", script(project.folder, body), "--silu", "clip")


def test_hanging_tvmc_is_stopped_with_its_children(project):
    tvmc = script(project.folder, f"sleep 60 &\necho $! > {shlex.quote(str(project.folder))}/pid\nwait")
    assert "did not finish within 0.5 s" in project.compile_failure("--tvmc", tvmc, "--tvmc-timeout", 0.5)
    status = Path("/proc", (project.folder / "pid").read_text().strip(), "stat")
    assert not status.exists() or status.read_text().split()[2] in "RZX"  # Dying or dead, not asleep.


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        ([NPU_FUNCTION, "fused_nn_conv2d"], "1 NPU functions and 1 CPU kernels (fused_nn_conv2d)"),
        (["fused_nn_conv2d"], "0 NPU functions"),
        ([NPU_FUNCTION, NPU_FUNCTION + "1"], "2 NPU functions"),
    ],
)
def test_offload_that_differs_from_the_plan_fails(functions, words, project):
    assert words in project.compile_failure("--tvmc", compiling_to(project.folder, *functions))


@pytest.mark.parametrize(
    ("command", "words"), [("./absent", "does not exist"), ("'open", "cannot read"), (" ", "empty")]
)
def test_bad_command_fails_before_the_model_is_read(command, words, project):
    assert words in project.failure("--tvmc", command, model="absent.onnx")
