"""Computes the inferences of tests/deploy/programs/remote_driver.cpp, by simulating the graph that was compiled."""

import contextlib
import socketserver
import struct
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from graphfix.backends.ethos_n.support_library import SupportLibrary
from support.boards import on_the_npu
from support.c_library import call

SOURCE = Path(__file__).parents[1] / "deploy" / "programs" / "remote_driver.cpp"
_COMPLETED, _ERROR = b"\2", b"\3"
_networks = {}


@contextlib.contextmanager
def remembering_compiles():
    compile_it = SupportLibrary.compile

    def remember(library, graph, *more, **options):
        compiled = compile_it(library, graph, *more, **options)
        _networks[compiled.content] = graph, compiled
        return compiled

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SupportLibrary, "compile", remember)
        yield


def driver_library(sdk, folder, compiler):
    """A folder like Arm's own."""
    (folder / "lib").mkdir(parents=True)
    (folder / "include").symlink_to(sdk.absolute() / "include")
    library = folder / "lib" / "libEthosNDriver.so"
    call(compiler, "-std=c++17", "-shared", "-fPIC", f"-I{sdk / 'include'}", SOURCE, "-o", library, "-ldl")
    return folder


def capabilities(version=7, stream=(8, 0, 8, 0), kib=2048, engines=8, ogs=4, igs=2, lanes=2):
    return np.array([version, 108, *stream, 1024 * kib, engines, ogs, igs, *[0] * 16, lanes], np.uint32).tobytes()


class RemoteNpu:
    def __init__(self, folder):
        self.folder, self.compute = folder, lambda graph, inputs: on_the_npu(graph)(inputs)
        """It may return None, for an inference that fails."""
        self.seconds, self.count, self.most_at_once, self._running = 0, 0, 0, 0
        self._counting, self._computing = threading.Lock(), threading.Lock()

    def serve(self, stream, output):
        def sized():
            return stream.read(*struct.unpack("<Q", stream.read(8)))

        graph, compiled = _networks[sized()]
        given = {port: np.frombuffer(sized(), np.int8) for port in compiled.input_ports}
        with self._counting:
            self.count, self._running = self.count + 1, self._running + 1
            self.most_at_once = max(self.most_at_once, self._running)
        time.sleep(self.seconds)
        with self._computing:
            results = self.compute(graph, [given[at].reshape(each.shape) for at, each in enumerate(graph.inputs)])
        with self._counting:
            self._running -= 1
        content = results and b"".join(results[port].tobytes() for port in compiled.output_ports)
        output.write(_COMPLETED + content if content else _ERROR)


@contextlib.contextmanager
def remote_npu():
    """The program must have the NPU's `folder` in STAND_IN."""
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        npu = RemoteNpu(Path(folder))

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError, struct.error):  # The program was stopped.
                    npu.serve(self.rfile, self.wfile)

        with socketserver.ThreadingUnixStreamServer(f"{folder}/npu", Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield npu
            finally:
                server.shutdown()
