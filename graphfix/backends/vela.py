"""Compiles a TFLite stage with Arm's Vela, and reads back what it left on the CPU."""

from __future__ import annotations

import csv
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from graphfix.backends.base import Compilation
from graphfix.backends.child_process import run_child
from graphfix.errors import GraphfixError


def compile_stage(settings: Mapping[str, str], timeout: float, source: Path, destination: Path) -> Compilation:
    """Writes NAME_vela.tflite beside `source`. Fails unless every operator went to the NPU, as planned."""
    result, flags = (
        f"{source.stem}_vela.tflite",
        [word for key, value in settings.items() for word in (f"--{key}", value)],
    )
    if find_spec("ethosu") is None:
        command = shlex.join(["vela", str(destination / source.name), *flags, "--output-dir", str(destination)])
        return Compilation(
            result, "skipped", "this step did not run: Vela is not installed; it is the extra `vela`", command
        )
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        command_line = [sys.executable, "-P", "-m", "ethosu.vela", source.name, *flags, "--output-dir", folder]
        on_cpu = cpu_operators(run_child("Vela", command_line, source.parent, timeout))
        if on_cpu:
            raise GraphfixError(f"Vela left {on_cpu} operators of {source.name} on the CPU, but the plan was none")
        (summary,) = csv.DictReader(next(Path(folder).glob("*_summary_*.csv")).read_text("utf-8").splitlines())
        Path(folder, result).rename(source.with_name(result))
    areas = {
        key.removesuffix("_memory_used"): float(kib) for key, kib in summary.items() if key.endswith("_memory_used")
    }
    memory = {f"{area}_bytes": round(1024 * kib) for area, kib in areas.items() if kib}
    cycles = round(float(summary["cycles_total"]))
    used = "".join(f", {kib:,.0f} KiB of {area.replace('_', ' ')}" for area, kib in areas.items() if kib)
    detail = f"no CPU operator; Vela estimates {cycles / 1e6:.2f} M cycles{used}"
    return Compilation(result, "compiled", detail, estimates={"cycles": cycles, **memory})


def cpu_operators(output: str) -> int:
    """Vela exits 0 when it falls back to the CPU, so only its summary tells."""
    found = re.search(r"^CPU operators = (\d+)", output, re.MULTILINE)
    if found is None:
        raise GraphfixError("Vela exited 0, but did not say how many operators it left on the CPU")
    return int(found[1])
