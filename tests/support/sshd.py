"""A real sshd of the tests' own, on 127.0.0.1, with keys and settings that touch none of the user's."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.c_library import call

_SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey "{folder}/host"
AuthorizedKeysFile "{folder}/user.pub"
PidFile none
StrictModes no
UseDNS no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
PermitUserRC no
SetEnv "HOME={folder}"
"""
_CLIENT = """\
Host *
    HostName 127.0.0.1
    Port {port}
    IdentityFile "{folder}/user"
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile "{folder}/known"
    GlobalKnownHostsFile none
    StrictHostKeyChecking accept-new
    BatchMode yes
"""


@dataclass(frozen=True)
class Sshd:
    folder: Path
    pid: int

    @property
    def flags(self):
        """For `graphfix board`. Every host name leads here."""
        return [f"{getpass.getuser()}@board", "--ssh", shlex.join(["ssh", "-F", str(self.folder / "client")])]

    def descendants(self):
        parents = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
        found = [self.pid]
        for pid in found:
            found += [child for child, parent in parents.items() if parent == pid]
        return found[1:]


def wait_until(is_so, seconds=30):
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def working_in(folder):
    """The processes whose current folder is in this one, even if it has been removed."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] * str(path.readlink()).startswith(str(folder))
    return found


@contextlib.contextmanager
def own_sshd(folder):
    if not ((program := shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")) and shutil.which("ssh")):
        pytest.skip("needs OpenSSH's ssh and sshd")
    for key in ("host", "user"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name, text in (("server", _SERVER), ("client", _CLIENT)):
        (folder / name).write_text(text.format(port=port, folder=folder))
    (folder / ".bashrc").write_text("printf 'Welcome to the board'\n")
    if os.geteuid() == 0:  # As its service does. Only root's sshd needs it.
        Path("/run/sshd").mkdir(exist_ok=True)
    command = [program, "-f", folder / "server"]
    if problem := subprocess.run([*command, "-t"], capture_output=True, text=True, check=False).stderr:
        pytest.skip(f"sshd cannot start here: {problem}")
    with (folder / "log").open("w") as log, subprocess.Popen([*command, "-D", "-e"], stderr=log) as server:
        try:
            wait_until(lambda: "Server listening" in (folder / "log").read_text())
            yield Sshd(folder, server.pid)
        finally:
            server.terminate()
