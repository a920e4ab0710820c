"""Settings of the whole process, which the library must leave to the program that uses it."""

import ctypes
import faulthandler
import gc
import os
import platform
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
_STANDARD_ERROR = 2
_CHATTER = re.compile(rb'(INFO: Created TensorFlow Lite |WARNING: failed to run ".*, skip\.\.\. ).*\n')
"""LiteRT announces its delegate, and onnxsim each node that it puts off to its next round. Neither has a switch."""


def _keep_freed_memory() -> None:
    """glibc gives each large block back to the kernel, and faulting it in again takes up to a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in (_M_TRIM_THRESHOLD, 2**30), (_M_TOP_PAD, 2**26), (_M_MMAP_MAX, 0):
            ctypes.CDLL(None).mallopt(setting, value)


@contextmanager
def tuned_for_fitting(jobs: int | None) -> Iterator[None]:
    """To be entered once NumPy and SciPy are loaded, since it limits only the libraries that are."""
    from threadpoolctl import threadpool_limits

    from graphfix.ir.cores import using_jobs

    _keep_freed_memory()
    # The matrices here are small, and BLAS threads that spin for each other stall on a busy machine.
    with threadpool_limits(1, "blas"), using_jobs(jobs), ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(50_000)  # Graphs are many objects, which live long.
        yield


@contextmanager
def stop_signals_as_ctrl_c() -> Iterator[None]:
    """So that compilers are stopped and temporary files removed. One that is ignored, as under nohup, stays so."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as stack:
        for number in (getattr(signal, name) for name in names if hasattr(signal, name)):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@contextmanager
def native_chatter_dropped() -> Iterator[None]:
    """Hold back what C++ libraries write to standard error, and pass on all but their chatter at the end."""
    if sys.__stderr__ is None:
        yield
        return
    own = sys.stderr
    with tempfile.TemporaryFile() as held, ExitStack() as stack:
        real = stack.enter_context(
            os.fdopen(os.dup(_STANDARD_ERROR), "w", 1, sys.__stderr__.encoding, "backslashreplace")
        )
        if own is sys.__stderr__:  # Python's own messages, and its report of a crash, still appear at once.
            stack.enter_context(redirect_stderr(real))
            faulthandler.enable(real)
            stack.callback(faulthandler.disable)
        os.dup2(held.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(real.fileno(), _STANDARD_ERROR)
            held.seek(0)
            real.write(_CHATTER.sub(b"", held.read()).decode(errors="replace"))


class _HiddenFromOnnxsim:
    """onnxsim takes seconds to import these, for features that folding never uses. Other code may still import them."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        onnxsim = getattr(sys.modules.get("onnxsim"), "__spec__", None)
        if name in ("torch", "sympy") and getattr(onnxsim, "_initializing", False):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextmanager
def quick_onnxsim_import() -> Iterator[None]:
    finder = _HiddenFromOnnxsim()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
