"""Turns the way in which a board's program ended into one message."""

import re
import signal

from graphfix.board.protocol import PROGRAM
from graphfix.data.full_disk import tells_of_no_room
from graphfix.errors import GraphfixError

_MISSING = re.compile(r"[Ee]rror (?:while )?loading shared librar(?:ies:|y) (\S+?):")
_OTHER_VERSION = re.compile(r"version .(?:GLIBC|CXXABI)\S* not found|symbol lookup error|Error relocating")
_CANNOT_EXECUTE, _NOT_FOUND = 126, 127


def failure_on_the_board(status: int, log: str, machine: str, wanted: str, elsewhere: str) -> GraphfixError:
    """`log` is its standard error. `machine` is the board's CPU, and `wanted` the one that it was compiled for.

    `elsewhere` says how to work in another folder.
    """
    return GraphfixError(_cause(status, log, machine, wanted, elsewhere))


def last_words(log: str) -> str:
    return log.strip().rpartition("\n")[2].strip()[:1000]


def _cause(status: int, log: str, machine: str, wanted: str, elsewhere: str) -> str:
    words = last_words(log)
    if tells_of_no_room(log):
        return f"the board's disk is full; make room there, or {elsewhere}"
    if missing := _MISSING.search(log):
        return (
            f"the board has no {missing[1]} where its loader looks; install it, or name its folder with "
            "--launcher 'env LD_LIBRARY_PATH=FOLDER'"
        )
    if _OTHER_VERSION.search(log):
        return f"the board's libraries are not those that were linked; use the compiler of the board's SDK ({words})"
    if words.startswith("error: "):
        return f"on the board, {words.removeprefix('error: ')}"
    if machine != wanted and PROGRAM in log and "Permission denied" not in log:
        return f"the board's CPU is {machine}, and the program is for {wanted}; see --host"
    if status == _CANNOT_EXECUTE:
        return f"the board runs no program from that place; {elsewhere} ({words})"
    if status == _NOT_FOUND and PROGRAM in words:
        return "the board lacks the loader that the program was linked for; use the compiler of the board's SDK"
    if status - 128 == signal.SIGALRM:
        return "the board heard nothing from this computer for too long, and stopped"
    if status - 128 in set(signal.Signals):
        return f"on the board, the program was ended by {signal.Signals(status - 128).name}"
    return f"on the board, {words}" if words else f"on the board, the program ended early, with exit code {status}"
