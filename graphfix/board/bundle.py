"""A folder that is carried to a board with no network: the program, its requests, and then its replies."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from graphfix.artifact.new_folder import new_folder
from graphfix.backends.cpu.hosts import machine_of
from graphfix.board.failures import failure_on_the_board
from graphfix.board.program import ProgramOptions
from graphfix.board.protocol import PROGRAM, Reply, Request, read_reply
from graphfix.config.json_file import Format, restored
from graphfix.errors import GraphfixError, attempt_to
from graphfix.ir.files import write_whole

INDEX = "bundle.json"
_FORMAT = Format("graphfix-bundle", "the index of a folder that `graphfix board --bundle` wrote")
_RUN = """\
#!/bin/sh
# Answers the requests of `graphfix board`, and leaves the replies in results/.
cd "$(dirname "$0")" && mkdir -p results && rm -f results/ended || exit 2
chmod +x {program} 2>/dev/null
for requests in requests_*; do
    {command} <"$requests" >"results/replies_${{requests#requests_}}" 2>results/log
    status=$?
    [ "$status" = 0 ] || break
done
cat results/log >&2
echo "$status $(uname -m)" >results/ended || exit 2
echo "Now copy results/ back into this folder on your computer."
exit "$status"
"""


class AnotherTrip(Exception):
    """The folder has new requests, and must go to the board again."""


@dataclass(frozen=True)
class Bundle:
    build: str
    """A checksum of the build's stages."""
    machine: str
    timed_on: str
    has_data: bool


@contextmanager
def new_bundle(
    output: Path, bundle: Bundle, files: Callable[[], Mapping[str, bytes]], options: ProgramOptions
) -> Iterator[Callable[[Request], None]]:
    """Yields the function that adds a request."""
    assert bundle.machine == machine_of(options.host)
    with new_folder(output, "bundle", INDEX) as folder, (folder / "requests_1").open("wb") as requests:
        script = _RUN.format(program=PROGRAM, command=options.command(0)).encode(errors="surrogateescape")
        for name, content in {**files(), "run.sh": script, INDEX: _FORMAT.text(asdict(bundle)).encode()}.items():
            (folder / name).write_bytes(content)
        for name in (PROGRAM, "run.sh"):
            (folder / name).chmod(0o755)

        def add(request: Request) -> None:
            requests.write(bytes(request))

        yield add


class FolderLink:
    """Answers from the replies that came back."""

    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise GraphfixError(f"{folder} is not a folder that `graphfix board --bundle` wrote: it has no {INDEX}")
        self.folder, self.bundle = folder, _FORMAT.read(folder / INDEX, lambda content: restored(Bundle, content))
        self._places: dict[str, tuple[Path, int]] = {}
        with attempt_to(f"read the results in {folder}"):
            self._check_ending(folder / "results")
            for path in (folder / "results").glob("replies_*"):
                with path.open("rb") as file:
                    start = 0
                    while reply := read_reply(file):
                        self._places[reply.id] = path, start
                        start = file.tell()

    def expect(self, requests: Sequence[Request]) -> None:
        if not (missing := [request for request in requests if request.id not in self._places]):
            return
        content = b"".join(map(bytes, missing))
        paths = (self.folder / f"requests_{number}" for number in count(2))
        write_whole(next(path for path in paths if not path.exists() or path.read_bytes() == content), content)
        raise AnotherTrip

    def ask(self, request: Request) -> Reply:
        if request.id not in self._places:
            remedy = "give the --data, --limit and image flags that --bundle had" * (request.verb == "results")
            raise GraphfixError(f"the results in {self.folder} lack an answer; {remedy or 'copy them back again'}")
        path, start = self._places[request.id]
        with attempt_to(f"read {path}"), path.open("rb") as file:
            file.seek(start)
            reply = read_reply(file)
        assert reply
        return reply

    def _check_ending(self, results: Path) -> None:
        words = (results / "ended").read_text(errors="replace").split() if (results / "ended").exists() else []
        if len(words) != 2 or not words[0].isdecimal():
            script = shlex.quote(f"{self.folder.resolve().name}/run.sh")
            raise GraphfixError(
                f"{self.folder} has no finished results; on the board, run `sh {script}`, and copy results/ back"
            )
        if status := int(words[0]):
            log = (results / "log").read_text(errors="replace")
            raise failure_on_the_board(status, log, words[1], self.bundle.machine, "copy the bundle elsewhere")
