"""The exceptions that graphfix raises on purpose."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class GraphfixError(Exception):
    """A failure that the user can act on. The message names the cause and stands alone."""


class TooMuchLost(GraphfixError):
    """The build lost more accuracy than `max_drop` allows, and was not written."""


class OldCheckpoint(GraphfixError):
    """Its message ends with the command that upgrades it, less the arguments of the run."""

    def __init__(self, path: object) -> None:
        super().__init__(
            f"{path} is a checkpoint of version 1. If it is another run's, move it away. To upgrade it, give the flags "
            "of its `graphfix run` to this script in a clone of graphfix: python tools/upgrade_checkpoint.py"
        )


@contextmanager
def attempt_to(action: str) -> Iterator[None]:
    """Turns the system's refusal into a message."""
    try:
        yield
    except OSError as error:
        raise GraphfixError(f"cannot {action}: {error.strerror or error}") from error


def read_file(path: str | os.PathLike[str]) -> bytes:
    with attempt_to(f"read {path}"):
        return Path(path).read_bytes()
