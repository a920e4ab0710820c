"""One connection to a board through the user's own ssh. All goes through its standard input and output."""

import re
import secrets
import shlex
import shutil
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphfix.backends.child_process import command_words
from graphfix.backends.cpu.hosts import machine_of
from graphfix.board.failures import failure_on_the_board, last_words
from graphfix.board.program import ProgramOptions
from graphfix.board.protocol import MARK, MODEL_FILE, PROGRAM, Reply, Request, read_reply
from graphfix.data.scratch import scratch_folder
from graphfix.errors import GraphfixError, attempt_to

PATIENCE = 60
"""The seconds of silence after which the board takes the connection for lost, and cleans up."""
_PIECE = 2**19
_SIGNS_OF_LIFE, _CLOSING_SECONDS, _SSH_FAILED = 12, 10, 255
_NOT_IN_A_HOST = re.compile(r"""^-|^$|[\s\x00-\x1f\x7f'`"$\\;&<>|(){}]""")
"""A ProxyCommand gives the name to a shell, and only OpenSSH 9.6 and later refuse these."""

# It is one command, so the shell has read it all before anything else is sent. Nothing is sent after a piece until it
# is answered, so dd cannot read too far. BusyBox often has no `head -c` and no `iflag`, and its wc reads every byte.
_SCRIPT = """{{
say() {{ printf '\\n{mark} %s {{"machine": "%s"}}\\n' "$1" "$(uname -m)"; }}
take() {{
    : >"$1" || exit 1
    while say ready && read -r size && [ "$size" -gt 0 ]; do
        had=-1 && : >piece && say ready || exit 1
        while has=$(($(wc -c <piece))) && [ "$has" -lt "$size" ]; do
            [ "$has" -gt "$had" ] && had=$has && append piece count=1 || exit 1
        done
        append "$1" if=piece || exit 1
    done
    [ "$size" = 0 ]
}}
append() {{ words=$(dd bs=262144 "$2" 2>&1 >>"$1") || {{ echo "$words" >&2; false; }}; }}
cd {parent} || exit 1
folder=$PWD/{name}
say ready && read -r size && mkdir -m 700 "$folder" || exit 1
trap 'cd / && rm -rf "$folder"' EXIT
trap 'exit 1' HUP INT TERM PIPE
cd "$folder" && take {program} && take {model} && chmod +x {program} && say ready && {command}
exit
}}
"""


def ssh_command(board: str, ssh: str | None) -> list[str]:
    if _NOT_IN_A_HOST.search(board):
        raise GraphfixError(f"{board!r} is no host name; give [user@]host, and any options with --ssh")
    try:
        words = command_words(ssh or "") or ["ssh"]
    except ValueError as error:
        raise GraphfixError(f"cannot read the command in --ssh: {error}") from error
    if not shutil.which(words[0]):
        raise GraphfixError(f"there is no {words[0]}; install OpenSSH's client, or use --bundle")
    # The login shell may be any, so it is given one plain word.
    return [*words, "-T", "-o", "ServerAliveInterval=15", "--", board, "sh"]


class SshLink:
    def __init__(self, board: str, process: subprocess.Popen[bytes], folder: Path, host: str) -> None:
        assert process.stdin and process.stdout
        self.folder, self._board, self._process, self._wanted = folder, board, process, machine_of(host)
        self._input, self._output, self._machine = process.stdin, process.stdout, ""
        self._sending, self._closed = threading.Lock(), threading.Event()

    def greet(self, script: str) -> None:
        self._machine = str(self._exchange(script.encode(errors="surrogateescape")).fields["machine"])

    def start(self, files: Mapping[str, bytes]) -> None:
        self._exchange(b"\n")
        for content in (files[PROGRAM], files[MODEL_FILE]):
            for start in range(0, len(content), _PIECE):
                self._exchange(b"%d\n" % len(piece := content[start : start + _PIECE]))
                self._exchange(piece)
            self._exchange(b"0\n")
        threading.Thread(target=self._show_life, daemon=True).start()

    def expect(self, requests: Sequence[Request]) -> None:
        pass

    def ask(self, request: Request) -> Reply:
        return self._exchange(bytes(request))

    def close(self) -> None:
        """The end of its input makes the board stop and clean up, which ssh waits for."""
        self._closed.set()
        closing = threading.Thread(target=self._end_input, daemon=True)  # It blocks if the board reads no more.
        closing.start()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_CLOSING_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()
            self._output.close()

    def _end_input(self) -> None:
        with self._sending, suppress(OSError):
            self._input.close()

    def _send(self, content: bytes) -> None:
        with self._sending, suppress(OSError, ValueError):  # The end of the output then tells of it.
            self._input.write(content)
            self._input.flush()

    def _show_life(self) -> None:
        while not self._closed.wait(PATIENCE / _SIGNS_OF_LIFE):
            self._send(b"\n")

    def _exchange(self, content: bytes) -> Reply:
        self._send(content)
        if reply := read_reply(self._output):
            return reply
        self.close()
        status, log = self._process.returncode, (self.folder / "log").read_text(errors="replace")
        if status != _SSH_FAILED and status >= 0:
            raise failure_on_the_board(
                status, log, self._machine or self._wanted, self._wanted, "choose another --folder"
            )
        what = "lost the connection to" if self._machine else "cannot connect to"
        raise GraphfixError(f"{what} {self._board}" + (f": {words}" if (words := last_words(log)) else ""))


@contextmanager
def connected(board: str, ssh: str | None, parent: str | None, options: ProgramOptions) -> Iterator[SshLink]:
    """`parent` is the board's folder to work in. ssh keeps the terminal, to ask for a password."""
    command = ssh_command(board, ssh)
    script = _SCRIPT.format(
        mark=MARK,
        parent=shlex.quote(parent if parent.startswith("/") else f"./{parent}") if parent else '"${TMPDIR:-/tmp}"',
        name=f"graphfix-{secrets.token_hex(6)}",
        program=PROGRAM,
        model=MODEL_FILE,
        command=options.command(PATIENCE),
    )
    with scratch_folder() as folder:
        with attempt_to(f"start {command[0]}"), (folder / "log").open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        link = SshLink(board, process, folder, options.host)
        try:
            link.greet(script)
            yield link
        finally:
            link.close()
