"""What graphfix asks of the program on a board, and how that answers.

A request is a line of words, which starts with its id, its verb and the size of the bytes that follow. An empty line
only shows that the other end is still there. A reply is a line with a mark, that id and a JSON object, and then as many
bytes as that says. Other lines are the chatter of a login or of a driver.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol

from graphfix.errors import GraphfixError

MARK = "@graphfix"
PROGRAM, MODEL_FILE = "gf_board", "model.gfm"
_MOST_BYTES = 2**31


@dataclass(frozen=True)
class Request:
    verb: str
    words: Sequence[object] = ()
    payload: bytes = b""
    is_the_only_one: bool = False
    """Of its verb. Its reply can then be found without its words."""

    @property
    def id(self) -> str:
        return self.verb if self.is_the_only_one else hashlib.sha256(self._body()).hexdigest()[:24]

    def __bytes__(self) -> bytes:
        return f"{self.id} ".encode() + self._body()

    def _body(self) -> bytes:
        return " ".join(map(str, [self.verb, len(self.payload), *self.words])).encode() + b"\n" + self.payload


@dataclass(frozen=True)
class Reply:
    id: str
    fields: dict[str, Any]
    payload: bytes


class Link(Protocol):
    """The way to a board's program."""

    @property
    def folder(self) -> Path:
        """On this computer, for files that last as long as the board's answers do."""

    def expect(self, requests: Sequence[Request]) -> None:
        """Says which will be asked next, for a link on which each trip is slow."""

    def ask(self, request: Request) -> Reply: ...


def counted(numbers: Sequence[object]) -> list[object]:
    return [len(numbers), *numbers]


def read_reply(stream: IO[bytes]) -> Reply | None:
    """None if the stream ends before one is whole."""
    while (line := stream.readline(_MOST_BYTES)).endswith(b"\n"):
        if line.startswith(f"{MARK} ".encode()):
            try:
                _, name, text = line.decode(errors="replace").split(" ", 2)
                fields = json.loads(text)
                if not 0 <= (size := fields.pop("bytes", 0)) < _MOST_BYTES:
                    raise ValueError(f"it claims {size} bytes")
            except (AttributeError, TypeError, ValueError) as error:
                raise GraphfixError(f"an answer of the board is damaged: {error}") from error
            payload = stream.read(size)
            return Reply(name, fields, payload) if len(payload) == size else None
    return None
