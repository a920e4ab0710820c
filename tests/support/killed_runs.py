"""Run as a script: repeats a command, and kills it one step later each time, until it finishes.

    python -m support.killed_runs FOLDER LEFTOVERS SIGNAL WORD...

A step is a call that changes something in FOLDER. What each kill left is moved to LEFTOVERS/STEP.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import graphfix.driver.pipeline  # noqa: F401 (Loaded once, for all the runs.)
from graphfix.cli import main

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")


def is_killed_at(last_step, folder, work, number=signal.SIGKILL):
    """Does the work in a child process. False if it ends well before that step."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL, 130), status
        return status != 0
    steps, status = itertools.count(), 2

    def on_event(event, arguments):
        is_change = event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and str(arguments[0]).startswith(str(folder)) and next(steps) == last_step:
            signal.raise_signal(number)

    try:
        sys.addaudithook(on_event)
        status = work() or 0
    finally:
        os._exit(status)


if __name__ == "__main__":
    folder, leftovers, name, *words = sys.argv[1:]
    start = shutil.copytree(folder, Path(leftovers).with_name("start"))
    Path(leftovers).mkdir()
    for step in itertools.count():
        if not is_killed_at(step, folder, lambda: main(words), signal.Signals[name]):
            break
        Path(folder).rename(Path(leftovers, str(step)))
        shutil.copytree(start, folder)
