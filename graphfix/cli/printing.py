"""Prints to the standard streams, whatever state they are in and whatever a name holds."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO, cast

from graphfix.config.messages import printable
from graphfix.errors import GraphfixError


def say(line: str) -> None:
    print(printable(line))


def tell(line: str) -> None:
    """On standard error. That nobody reads it is no reason to stop."""
    try:
        print("graphfix:", "\n".join(map(printable, line.split("\n"))), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def warn(text: str) -> None:
    tell(f"warning: {printable(text)}")


class NobodyReads(Exception):
    """As with `| head`, which calls for no message."""


class _CheckedOutput:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._checked(self._stream.write, text)

    def flush(self) -> None:
        self._checked(self._stream.flush)

    def _checked(self, action: Callable[..., Any], *arguments: str) -> Any:
        try:
            return action(*arguments)
        except OSError as error:
            _discard(self._stream)
            if isinstance(error, BrokenPipeError):
                raise NobodyReads from error
            raise GraphfixError(f"cannot write to standard output: {error.strerror}") from error


@contextmanager
def checked_output() -> Iterator[None]:
    for number, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:  # It was closed. The next file to be opened must not take its number.
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)
            setattr(sys, name, os.fdopen(number, "w"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Node names can be in any script, and pipes cannot.
    with redirect_stdout(cast(TextIO, _CheckedOutput(sys.stdout))):
        try:
            yield
        finally:
            sys.stdout.flush()


def _discard(stream: TextIO) -> None:
    """Python flushes once more as it exits."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
