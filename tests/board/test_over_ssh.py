"""`graphfix board` against a real sshd, with the desktop runner. test_with_a_driver.py has the NPU's part."""

import os
import shlex
import shutil
import signal
import subprocess
import threading

import pytest
from support.board_output import scores_in, the_error
from support.commands import graphfix
from support.sshd import wait_until, working_in


def test_the_whole_command_with_a_boards_sdk(sshd, there, emulator, demo_build, models, tmp_path, monkeypatch):
    """As Yocto's script does, CXX names a cross compiler with flags, and no other is on the path."""
    (compilers := tmp_path / "sdk").mkdir()
    for name in ("gcc", "g++"):
        script = f'#!/bin/sh\necho "$1" >>{compilers}/log\nexec aarch64-linux-gnu-{name} "$@" -O1\n'
        (compilers / f"aarch64-poky-linux-{name}").write_text(script)
        (compilers / f"aarch64-poky-linux-{name}").chmod(0o755)
    monkeypatch.setenv("CXX", f"{compilers}/aarch64-poky-linux-g++ -mcpu=cortex-a76")
    flags = "--no-npu", "--launcher", emulator, "--folder", there, "--frames", 2, "--frame-size", "64x48"
    data = "--data", models / "shapes" / "val", "--limit", 4, "--source", models / "shapes_detector.onnx"
    before = sorted(demo_build.iterdir())
    result = graphfix("board", demo_build, *sshd.flags, *flags, *data)
    assert result.status == 0, result.err
    assert "Board        aarch64" in result.out and "NO NPU was used" in result.out and "passed" in result.out
    source, simulation, board = scores_in(result.out, "box AP")
    assert source > 50 and board == pytest.approx(simulation, abs=0.3)
    median, percentile, most = scores_in(result.out, "npu")
    assert 0 < median <= percentile <= most and "64x48 NV12 frames of 16 images" in result.out
    assert (compilers / "log").read_text().count("-mcpu=cortex-a76") > 10
    assert sorted(demo_build.iterdir()) == before


def once_it_runs(there, action):
    def wait():
        wait_until(lambda: any(map(is_the_program, working_in(there))), 300)
        action()

    threading.Thread(target=wait, daemon=True).start()


def is_the_program(pid):
    return subprocess.run(["grep", "-qx", "gf_board", f"/proc/{pid}/comm"], check=False).returncode == 0


def test_a_dropped_connection(sshd, there, desktop, demo_build):
    def drop():
        for pid in set(sshd.descendants()) - set(working_in(there)):
            os.kill(pid, signal.SIGKILL)

    once_it_runs(there, drop)
    result = graphfix("board", demo_build, *sshd.flags, *desktop, "--folder", there, "--frames", 100_000)
    assert f"lost the connection to {sshd.flags[0]}" in the_error(result)


def test_ctrl_c(sshd, there, desktop, demo_build):
    once_it_runs(there, lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    result = graphfix("board", demo_build, *sshd.flags, *desktop, "--folder", there, "--frames", 100_000)
    assert (result.status, result.err.splitlines()[-1]) == (130, "graphfix: interrupted")
    assert not working_in(there) and not any(there.iterdir())


def test_a_silent_connection_ends_the_program(sshd, there, desktop, demo_build, monkeypatch):
    """As when the cable is pulled, of which the board hears nothing."""
    monkeypatch.setattr("graphfix.board.ssh.PATIENCE", 1)
    monkeypatch.setattr("graphfix.board.ssh.SshLink._show_life", lambda link: None)
    monkeypatch.setattr("graphfix.board.measuring.Timing.measured", lambda *_: wait_for_the_end(there))
    with pytest.raises(pytest.fail.Exception, match="it ended"):
        graphfix("board", demo_build, *sshd.flags, *desktop, "--folder", there)


def wait_for_the_end(there):
    wait_until(lambda: not working_in(there) and not any(there.iterdir()))
    pytest.fail("it ended")


def through(sshd, script, tmp_path):
    """Flags with which the board runs `script` in place of its plain shell."""
    wrapper = tmp_path / "ssh"
    wrapper.write_text(f"#!/bin/sh\nexec {sshd.flags[2]} -T -- {sshd.flags[0]} {shlex.quote(script)}\n")
    wrapper.chmod(0o755)
    return [sshd.flags[0], "--ssh", wrapper]


@pytest.mark.parametrize(("mount", "words"), [("size=64k", "disk is full"), ("noexec", "runs no program from that")])
def test_a_disk_that_will_not_do(mount, words, sshd, there, desktop, demo_build, tmp_path):
    inside = f"mount -t tmpfs -o {mount} none {shlex.quote(str(there))} && sh; s=$?; ls {shlex.quote(str(there))}"
    script = shlex.join(["unshare", "-rm", "sh", "-c", f"{inside} >{tmp_path}/left; exit $s"])
    if subprocess.run(script, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode:
        pytest.skip("needs `unshare -rm`, to mount a small disk")
    error = the_error(graphfix("board", demo_build, *through(sshd, script, tmp_path), *desktop, "--folder", there))
    assert words in error and "--folder" in error and (tmp_path / "left").read_text() == ""


def test_it_needs_only_a_few_tools(sshd, there, desktop, demo_build, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    for name in ("sh", "dd", "wc", "mkdir", "rm", "chmod", "uname"):
        (tools / name).symlink_to(shutil.which("busybox") or shutil.which(name))
    result = graphfix("board", demo_build, *through(sshd, f"PATH={tools} sh", tmp_path), *desktop, "--folder", there)
    assert result.status == 0 and "1280x720 NV12 frames of the build's sample" in result.out, result.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--folder", "no such; place"], "no such; place"),
        (["--launcher", "absent-tool `touch there`"], "absent-tool"),
        (["--launcher", "sh -c 'kill -SEGV $$'"], "ended by SIGSEGV"),
        (["--launcher", "sh -c 'kill -ALRM $$'"], "heard nothing from this computer"),
    ],
)
def test_what_the_board_refuses_is_named(flags, words, sshd, there, desktop, demo_build):
    assert words in the_error(graphfix("board", demo_build, *sshd.flags, *desktop, "--folder", there, *flags))


def test_a_refused_login_comes_before_the_compile(sshd, demo_build, demo_project, monkeypatch):
    monkeypatch.delattr("graphfix.driver.board_day.make_program")
    flags = "nobody-of-that-name@board", *sshd.flags[1:], "--no-npu", "--host", "native"
    error = the_error(graphfix("board", demo_build, *flags))
    assert "cannot connect to nobody-of-that-name@board" in error and "Permission denied" in error


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "give one of"),
        (["board", "--bundle", "b"], "give one of"),
        (["--", "-oProxyCommand=touch"], "is no host name"),
        (["a;b"], "is no host name"),
        (["board", "--ssh", "absent-ssh"], "there is no absent-ssh"),
        (["--bundle", "b"], "has no npu.tar; run `graphfix compile`"),
        (["--bundle", "b", "--frames", 0], "--frames must be"),
        (["--bundle", "b", "--frame-size", "641x480"], "even sides"),
        (["--bundle", "b", "--timeout", "nan"], "--timeout must be"),
        (["--bundle", "b", "--launcher", "'"], "--launcher"),
        (["--bundle", "b", "--data", "absent"], "no file or folder absent"),
        (["--bundle", "b", "-o", "notes.txt"], "is no board profile"),
        (["--results", "."], "it has no bundle.json"),
    ],
)
def test_bad_flags_are_refused_at_once(flags, words, demo_build, tmp_path, in_scratch_folder):
    (tmp_path / "notes.txt").write_text("mine")
    assert words in the_error(graphfix("board", "--ssh", "false", demo_build, *flags))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
