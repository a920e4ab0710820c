"""The back end for the Ethos-U NPUs: Arm's Vela."""

from __future__ import annotations

import csv
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from graphfix.backends.base import Compilation, Toolchain
from graphfix.backends.child_process import command_line, run_child
from graphfix.backends.ethos_n import EthosNBackend
from graphfix.backends.tflite.backend import TfliteBackend
from graphfix.errors import GraphfixError
from graphfix.quantize.forms import Int8Forms

if TYPE_CHECKING:
    from graphfix.backends.tflite.graph import Graph


@dataclass(frozen=True)
class VelaBackend(TfliteBackend):
    """`settings` are Vela's options."""

    name = "vela"
    traits = EthosNBackend.traits
    forms: Int8Forms = Int8Forms(deconvs_by_channel=True)  # noqa: RUF009

    def safe_forms(self, graph: Graph) -> Graph:
        """Vela needs no QUANTIZE after an input, but it schedules YOLO11n 5% slower on the U85 without."""
        from graphfix.backends.ethos_n.safe_forms import with_qparams_stated, with_unread_parts_as_outputs

        return with_qparams_stated(with_unread_parts_as_outputs(graph))

    def compile(self, file: Path, destination: Path, tools: Toolchain) -> Compilation:
        """Fails unless every operator went to the NPU, as planned."""
        result = f"{file.stem}_vela.tflite"
        flags = [word for key, value in self.settings.items() for word in (f"--{key}", value)]
        if find_spec("ethosu") is None:
            command = command_line(["vela", str(destination / file.name), *flags, "--output-dir", str(destination)])
            detail = "this step did not run: Vela is not installed; it is the extra `vela`"
            return Compilation(result, "skipped", detail, command)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            words = [sys.executable, "-P", "-m", "ethosu.vela", file.name, *flags, "--output-dir", folder]
            if on_cpu := cpu_operators(run_child("Vela", words, file.parent, tools.timeout)):
                raise GraphfixError(f"Vela left {on_cpu} operators of {file.name} on the CPU, but the plan was none")
            (summary,) = csv.DictReader(next(Path(folder).glob("*_summary_*.csv")).read_text("utf-8").splitlines())
            Path(folder, result).rename(file.with_name(result))
        return _compiled(result, summary)


def _compiled(result: str, summary: Mapping[str, str]) -> Compilation:
    cycles = round(float(summary["cycles_total"]))
    estimates, detail = {"cycles": cycles}, f"no CPU operator; Vela estimates {cycles / 1e6:.2f} M cycles"
    for key, text in summary.items():
        if key.endswith("_memory_used") and (kib := float(text)):
            area = key.removesuffix("_memory_used")
            estimates[f"{area}_bytes"] = round(1024 * kib)
            detail += f", {kib:,.0f} KiB of {area.replace('_', ' ')}"
    return Compilation(result, "compiled", detail, estimates=estimates)


def cpu_operators(output: str) -> int:
    """Vela exits 0 when it falls back to the CPU, so only its summary tells."""
    found = re.search(r"^CPU operators = (\d+)", output, re.MULTILINE)
    if found is None:
        raise GraphfixError("Vela exited 0, but did not say how many operators it left on the CPU")
    return int(found[1])
