"""Runs a compiler as a child process, since compilers crash and hang, and spells commands for this system."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from graphfix.data.full_disk import DiskFull, tells_of_no_room
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError, attempt_to

_NATIVE_TRACE = re.compile(r"^Stack trace:\n(?:[ \t].*\n?)*", re.MULTILINE)
"""TVM prints this after the cause when it aborts."""


def run_child(
    label: str,
    command: Sequence[str],
    folder: Path,
    timeout: float,
    variables: Mapping[str, str] | None = None,
    cause: re.Pattern[str] | None = None,
) -> str:
    """Its standard output. A failure is one error, with the first match of `cause` or the child's last words."""
    with scratch_folder() as temporary:
        # Without the first, TVM tries to download tuning logs.
        environment = os.environ | {"TOPHUB_LOCATION": "NONE", "TMPDIR": str(temporary), **(variables or {})}
        with attempt_to(f"start {label} ({command[0]})"):
            child = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,
            )
        with child:
            try:
                with _dying_with_this_process(child.pid):
                    output, errors = child.communicate(timeout=timeout)
            except BaseException as error:
                _kill_with_its_children(child.pid)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise GraphfixError(f"{label} did not finish within {timeout:g} s") from None
                raise
        if child.returncode and tells_of_no_room(errors):
            raise DiskFull(temporary, folder)
        if child.returncode:
            how = _ending(child.returncode)
            last_words = _NATIVE_TRACE.sub("", errors.strip() or output).strip().rpartition("\n")[2].strip()[:400]
            if found := cause and cause.search(errors):
                last_words = " ".join(found[0].split())[:400]
            raise GraphfixError(f"{label} {how}" + (f": {last_words}" if last_words else ""))
    return output


@contextlib.contextmanager
def _dying_with_this_process(group: int) -> Iterator[None]:
    """SIGKILL runs no handler here, but it closes a pipe. A shell waits for that, and then kills the group."""
    if sys.platform == "win32":
        yield
        return
    guard = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{group}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(guard, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.kill()


def _kill_with_its_children(pid: int) -> None:
    """The command is often a wrapper script."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)


def _ending(status: int) -> str:
    names = {int(each): each.name for each in signal.Signals}
    number = -status if status < 0 else status - 128  # A shell adds 128 to the signal that ended its command.
    return f"crashed with {names[number]}" if number in names else f"failed with exit code {status}"


def command_line(words: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    """As the user would type it in this system's shell."""
    settings = [f"{name}={value}" for name, value in (environment or {}).items()]
    if sys.platform == "win32":
        return " && ".join([*(f'set "{setting}"' for setting in settings), subprocess.list2cmdline(words)])
    return posix_command_line([*settings, *words])


def posix_command_line(words: Sequence[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """Control characters are spelled out, in the shell's own way, so that they cannot act on the terminal."""
    if word.isprintable():
        return shlex.quote(word)
    spelled = (
        each if each.isprintable() and each not in "\\'" else "".join(f"\\{byte:03o}" for byte in os.fsencode(each))
        for each in word
    )
    return f"$'{''.join(spelled)}'"


def command_words(line: str) -> list[str]:
    """On Windows, a backslash is part of a path."""
    return shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)
