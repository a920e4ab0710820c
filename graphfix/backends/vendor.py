"""Hands each accelerator stage to the target's own compiler."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from graphfix.backends import tensorrt as trtexec
from graphfix.backends import vela
from graphfix.backends.base import Compilation
from graphfix.backends.ethos_n import tvmc
from graphfix.config.options import Options
from graphfix.targets.base import Target

Vendor = Callable[[Path, Path], Compilation]
"""Takes a stage's file in the staging folder, and the folder that it will move to, for a command to name."""


def find_vendor(target: Target, options: Options) -> Vendor:
    """Fails now, not after calibration, if the user names a compiler that is not there."""
    settings, timeout = target.compiler_options, options.tvmc_timeout
    match target.compiler:
        case "tvm-ethos-n":
            command = tvmc.find_tvmc(options.tvmc)
            return partial(tvmc.compile_stage, command, settings, options.host, options.driver, timeout)
        case "vela":
            return partial(vela.compile_stage, settings, timeout)
        case "trtexec":
            return partial(trtexec.compile_stage, timeout)
    return lambda source, _: Compilation(source.name, "skipped", "this target names no compiler that graphfix drives")
