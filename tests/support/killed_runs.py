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
from support.builds import without_cpu_libraries

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")


def _run(folder, last_step, number, words):
    steps = itertools.count()

    def on_event(event, arguments):
        is_change = event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and str(arguments[0]).startswith(str(folder)) and next(steps) == last_step:
            signal.raise_signal(number)

    sys.addaudithook(on_event)
    with without_cpu_libraries():
        os._exit(main(words))


if __name__ == "__main__":
    folder, leftovers, name, *words = sys.argv[1:]
    start = shutil.copytree(folder, Path(leftovers).with_name("start"))
    Path(leftovers).mkdir()
    for step in itertools.count():
        if not (child := os.fork()):
            _run(folder, step, signal.Signals[name], words)
        if not (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            break
        assert status in (-signal.SIGKILL, 130), status
        Path(folder).rename(Path(leftovers, str(step)))
        shutil.copytree(start, folder)
