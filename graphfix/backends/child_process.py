"""Runs a compiler as a child process, since compilers crash and hang."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from graphfix.errors import GraphfixError

_NATIVE_TRACE = re.compile(r"^Stack trace:\n(?:[ \t].*\n?)*", re.MULTILINE)
"""TVM prints this after the cause when it aborts."""


def run_child(label: str, command: Sequence[str], folder: Path, timeout: float) -> str:
    """Its standard output. Any failure is one error that ends with the child's last words."""
    environment = os.environ | {"TOPHUB_LOCATION": "NONE"}  # Or TVM tries to download tuning logs.
    try:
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
    except OSError as error:
        raise GraphfixError(f"cannot start {label} ({command[0]}): {error.strerror}") from error
    with child:
        try:
            output, errors = child.communicate(timeout=timeout)
        except BaseException as error:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # The whole group: the command is often a wrapper script.
            if isinstance(error, subprocess.TimeoutExpired):
                raise GraphfixError(f"{label} did not finish within {timeout:g} s") from error
            raise
    if child.returncode:
        number = -child.returncode if child.returncode < 0 else child.returncode - 128
        crashed = number in signal.valid_signals() and number < signal.SIGRTMIN
        how = f"crashed with {signal.Signals(number).name}" if crashed else f"failed with exit code {child.returncode}"
        last_words = _NATIVE_TRACE.sub("", errors.strip() or output).strip().rpartition("\n")[2].strip()[:400]
        raise GraphfixError(f"{label} {how}" + (f": {last_words}" if last_words else ""))
    return output
